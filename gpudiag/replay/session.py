"""The parent's hold on the worker that runs a user's kernel, and on the next when it dies."""

from collections.abc import Callable
from dataclasses import replace

from gpudiag.engine.evaluate import abnormal_outcome
from gpudiag.model.codec import decode, encode
from gpudiag.model.device import Backend, Device
from gpudiag.model.result import How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Step
from gpudiag.probe.outcome import Outcome
from gpudiag.replay.case import BadCase
from gpudiag.replay.protocol import RUNNING, LaunchRequest, LaunchResult
from gpudiag.workers.pool import WorkerPool
from gpudiag.workers.supervisor import Attempt, Worker

_HARDWARE = ("ECC_UNCORRECTABLE", "NVLINK_UNCORRECTABLE")


class ProbeFailed(Exception):
    """Something other than the user's kernel went wrong."""

    def __init__(self, outcome: Outcome, attempt: Attempt) -> None:
        self.outcome, self.attempt = outcome, attempt


class ReplaySession:
    def __init__(self, pool: WorkerPool, device: Device) -> None:
        self.pool, self.device = pool, device
        self.faults = 0
        # One folder for all its workers, so that each finds the kernel in the driver's cache.
        self.bench = Bench(
            check="kernel",
            seed=0,
            scratch=pool.new_folder(),
            devices=(device,),
            icd=device.icd,
            few_queues=True,
        )
        self._worker: Worker | None = None
        self._last: Attempt | None = None

    async def ask(self, probe: Callable[[Bench], LaunchResult], ask: LaunchRequest) -> LaunchResult:
        step = Step(probe, may_crash_at=RUNNING)
        if self.device.backend is Backend.CUDA:
            self._worker = self._worker or self.pool.take_spare(Backend.CUDA)
        bench = replace(self.bench, payload=encode(ask))
        attempt, self._worker = await self.pool.submit(step, bench, self._worker)
        self._last, ending = attempt, attempt.ending
        if ending.how is How.RETURNED:
            seen = decode(LaunchResult, attempt.value)
            if seen.rejected:
                raise BadCase(seen.rejected)
            if seen.timed_out:
                await self.close(kill=True)
            return seen
        await self.close(kill=True)
        ours = Step(probe) if ending.detail.endswith(_HARDWARE) else step
        if outcome := abnormal_outcome(ours, attempt):
            raise ProbeFailed(outcome, attempt)
        if ending.hung or ending.detail == "CUDA_ERROR_LAUNCH_TIMEOUT":
            return LaunchResult(timed_out=True)
        self.faults += 1
        return LaunchResult(fault=ending.detail)

    async def close(self, *, kill: bool = False) -> None:
        worker, self._worker = self._worker, None
        if worker and self._last:
            if kill:
                worker.kill()
            await self.pool.release_soon(worker, self._last)
