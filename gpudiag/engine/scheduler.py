"""Run jobs on all devices in parallel: on each, those that measure come last, by themselves."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gpudiag.engine.context_slots import HOST, ContextSlots
from gpudiag.engine.evaluate import abnormal_outcome, evaluate
from gpudiag.engine.jobs import Job
from gpudiag.engine.progress import ProgressListener
from gpudiag.engine.request import Request
from gpudiag.engine.results import to_result
from gpudiag.engine.steps import run_in_company, run_steps
from gpudiag.engine.stuck_devices import StuckDevices
from gpudiag.model.device import Backend, Device
from gpudiag.model.result import Blame, Finding, How, Result, Status
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Isolation, Scope
from gpudiag.probe.inventory import NVML, Inventory
from gpudiag.probe.outcome import Outcome, blocked, not_applicable
from gpudiag.workers.pool import WorkerPool
from gpudiag.workers.supervisor import Attempt, Worker


@dataclass
class _Batch:
    """A shared worker, and the jobs that it has done."""

    worker: Worker | None = None
    last: Attempt | None = None
    done: list[Job] = field(default_factory=list)


def _grouped(jobs: Sequence[Job], key: Callable[[Job], object]) -> list[list[Job]]:
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return list(groups.values())


class Scheduler:
    def __init__(
        self,
        jobs: Sequence[Job],
        request: Request,
        inventory: Inventory,
        pool: WorkerPool,
        node: str,
        progress: ProgressListener,
    ) -> None:
        self._jobs, self._request, self._pool = jobs, request, pool
        self._node, self._progress = node, progress
        self._inventory = inventory
        self.facts: dict[str, object] = {}
        self._results: dict[Job, Result] = {}
        self._before: dict[Job, Attempt] = {}  # the first step of each AROUND check
        devices = {device for job in jobs for device in job.devices}
        self._slots, self._stuck = ContextSlots(devices), StuckDevices(devices)

    async def run(self) -> None:
        self._progress.planned(len(self._jobs))
        around, over_all, others = [], [], []
        for job in self._jobs:
            if reason := self._why_not(job):
                self._record(job, not_applicable(reason))
            elif job.check.isolation is Isolation.AROUND:
                around.append(job)
            elif job.check.scope is Scope.ALL:
                over_all.append(job)
            else:
                others.append(job)
        groups = _grouped(others, lambda job: job.devices[0].physical_id if job.devices else HOST)
        await self._run_before_steps(around)
        await asyncio.gather(*map(self._run_group, groups))
        for job in over_all:
            await self._run_apart(job)
        await self._run_after_steps()

    async def _run_before_steps(self, jobs: Sequence[Job]) -> None:
        for job in filter(self._begin, jobs):
            attempt = await self._run_around_step(job, 0)
            if outcome := abnormal_outcome(job.check.steps[0], attempt):
                self._record(job, outcome, attempt)
            else:
                self._before[job] = attempt

    async def _run_after_steps(self) -> None:
        for job in self._before:  # even on a device that was given up: its counters may say why
            started, after = time.monotonic(), await self._run_around_step(job, 1)
            self._record(job, *evaluate(job.check, [[self._before[job]], [after]]), started)

    def results(self, stopped: str) -> list[Result]:
        """Return a result for every job. `stopped` is the reason given for unfinished ones."""
        running = {(b.check, b.devices): ending for b, ending in self._pool.whereabouts()}
        for job, before in self._before.items():
            if job not in self._results:
                outcome, _ = evaluate(job.check, [[before], [before]])
                if outcome.status is Status.FAIL:  # the counters were already bad before the run
                    self._record(job, outcome, before)
        for job in self._jobs:
            if job not in self._results:
                ending = running.get((job.check.name, job.devices))
                self._record(job, blocked(stopped), Attempt(ending) if ending else None)
        return [self._results[job] for job in self._jobs]

    def _why_not(self, job: Job) -> str | None:
        check = job.check
        for device in job.devices:
            if device.backend not in check.backends:
                return f"for {' and '.join(backend.label for backend in check.backends)} only"
            if device.exclusive and check.processes > 1:
                return "needs several processes, and the GPU's compute mode allows one"
            if (contexts := check.processes * check.contexts) > self._slots.size(device):
                return f"needs {contexts} contexts at once, and too little memory is free"
        if 0 < len(job.devices) < check.fewest_devices and not self._has_a_partner(job):
            return "no other device of its platform is being checked"
        return None

    def _has_a_partner(self, job: Job) -> bool:
        return bool(job.check.narrow_down and self._request.options.partner)

    async def _run_group(self, jobs: Sequence[Job]) -> None:
        by_isolation = {each: [j for j in jobs if j.check.isolation is each] for each in Isolation}
        shared = _grouped(by_isolation[Isolation.SHARED], lambda job: job.devices)
        apart = _grouped(by_isolation[Isolation.ISOLATED], self._company_of)
        # The longest first, so that none of them is left to run by itself at the end.
        apart.sort(key=lambda company: -sum(len(job.check.steps) for job in company))
        if apart and all(map(self._slots.has_room, jobs[0].devices)):
            batches = [_Batch() for _ in shared]
            await asyncio.gather(
                *map(self._run_those_that_need_no_quiet, shared, batches),
                *map(self._run_company, apart),
            )
            # CUDA's come last, since they test whether any other process is on the GPU.
            for together, batch in reversed([*zip(shared, batches, strict=True)]):
                await self._run_by_themselves([j for j in together if j.check.quiet], batch)
        else:
            for together in shared:
                await self._run_by_themselves(together, _Batch())
            await asyncio.gather(*map(self._run_company, apart))
        for job in by_isolation[Isolation.ALONE]:
            await self._run_apart(job)

    def _company_of(self, job: Job) -> object:
        shares = job.check.company and all(map(self._slots.has_room, job.devices))
        return (job.check.company, job.devices) if shares else job

    async def _run_those_that_need_no_quiet(self, jobs: Sequence[Job], batch: _Batch) -> None:
        async with self._slots.hold(jobs[:1]):
            await self._run_together([job for job in jobs if not job.check.quiet], batch)

    async def _run_by_themselves(self, jobs: Sequence[Job], batch: _Batch) -> None:
        async with self._slots.hold(jobs, whole=True):
            await self._run_together(jobs, batch)
            if batch.worker and batch.last:
                await self._pool.release_soon(batch.worker, batch.last)

    async def _run_company(self, jobs: Sequence[Job]) -> None:
        if not jobs[1:]:
            await self._run_apart(jobs[0])
            return
        async with self._slots.hold(jobs):
            begun = {job.check.name: job for job in filter(self._begin, jobs)}
            checks, started = [job.check for job in begun.values()], time.monotonic()
            async for check, record in run_in_company(self._pool, checks, self._bench(jobs[0])):
                job = begun[check.name]
                self._record(job, *evaluate(check, record), started, jobs[: jobs.index(job)])
                started = time.monotonic()

    async def _run_around_step(self, job: Job, step: int) -> Attempt:
        """Run a step of an AROUND check. One worker, with no context, serves all devices."""
        spare = self._pool.take_spare(NVML)
        attempt, worker = await self._pool.submit(job.check.steps[step], self._bench(job), spare)
        if worker and attempt.ending.how in (How.RETURNED, How.RAISED):
            self._pool.keep_spare(NVML, worker, attempt)
        else:
            await self._pool.release(worker, attempt)
        return attempt

    async def _run_apart(self, job: Job) -> None:
        async with self._slots.hold([job], whole=job.check.isolation is Isolation.ALONE):
            if self._begin(job):
                started = time.monotonic()
                outcome, attempt = await self._in_fresh_processes(job)
                result = self._record(job, outcome, attempt, started)
                if result.status is Status.FAIL and not self._has_a_partner(job):
                    await self._narrow_down(job, outcome, attempt, started)

    async def _narrow_down(
        self, job: Job, outcome: Outcome, attempt: Attempt, started: float
    ) -> None:
        """The failure has been recorded, so a deadline that comes now cannot lose it."""

        async def rerun(groups: Sequence[tuple[Device, ...]]) -> list[Outcome]:
            runs = (self._in_fresh_processes(Job(job.check, group)) for group in groups)
            return [each for each, _ in await asyncio.gather(*runs)]

        if job.check.narrow_down and attempt.ending.how is not How.UNKILLABLE:
            outcome = await job.check.narrow_down(outcome, job.devices, rerun)
            self._results[job] = self._result_of(job, outcome, attempt, started)

    async def _in_fresh_processes(self, job: Job) -> tuple[Outcome, Attempt]:
        return evaluate(job.check, await run_steps(self._pool, job.check, self._bench(job)))

    async def _run_together(self, jobs: Sequence[Job], batch: _Batch) -> None:
        for job in filter(self._begin, jobs):
            started, worker = time.monotonic(), batch.worker
            if any(device.backend is Backend.CUDA for device in job.devices):
                worker = worker or self._pool.take_spare(Backend.CUDA)
            attempt, worker = await self._pool.submit(job.check.steps[0], self._bench(job), worker)
            batch.worker, batch.last = worker, attempt
            outcome, _ = evaluate(job.check, [[attempt]])
            # Record now, so that a deadline during the retry cannot lose the failure.
            suspects = [] if job.check.hardware else batch.done[:]  # none causes a hardware fault
            result = self._record(job, outcome, attempt, started, suspects)
            batch.done.append(job)
            harmless = not job.devices and attempt.ending.how is How.RETURNED
            if (result.status is Status.FAIL or result.unfinished) and not harmless:
                await self._pool.release(worker, attempt)
                if result.status is Status.FAIL and suspects and not self._stuck.why_given_up(job):
                    await self._try_alone(job, suspects)
                batch.worker, batch.done = None, []

    async def _try_alone(self, job: Job, before: Sequence[Job]) -> None:
        outcome, attempt = await self._in_fresh_processes(job)
        self._stuck.give_up_if_stuck(job, attempt)
        result = self._results[job]
        if outcome.status is Status.FAIL:
            self._results[job] = replace(result, rerun=job.rerun(self._request))
        elif outcome.status is Status.PASS:
            names = ", ".join(earlier.check.name for earlier in before)
            message = f"It fails only after {names}: alone, in a fresh process, it passed."
            action = (
                "Rerun it a few times. If it always fails, earlier work leaves bad state in the "
                "driver; if not, the fault is intermittent."
            )
            finding = Finding("fails-in-company", Blame.UNKNOWN, message, action)
            both = replace(outcome, findings=(finding,))
            added = to_result(result.check, both, node=self._node, devices=job.devices).findings
            self._results[job] = replace(result, findings=result.findings + added)

    def _bench(self, job: Job) -> Bench:
        is_shared = job.check.isolation is Isolation.SHARED
        all_queues = self._request.needs_streams if is_shared else job.check.streams
        return Bench(
            check=job.check.name,
            seed=self._request.seed,
            scratch=self._pool.new_folder(),
            devices=job.devices,
            options=self._request.options,
            inventory=Inventory() if job.devices else self._inventory,
            icd=job.devices[0].icd if job.devices else None,
            plugin=job.check.file,
            few_queues=not all_queues,
        )

    def _begin(self, job: Job) -> bool:
        if reason := self._stuck.why_given_up(job):
            self._record(job, blocked(reason))
            return False
        self._progress.started(str(job))
        return True

    def _result_of(
        self,
        job: Job,
        outcome: Outcome,
        attempt: Attempt | None,
        started: float | None,
        after: Sequence[Job] = (),
    ) -> Result:
        return to_result(
            job.check.name,
            outcome,
            node=self._node,
            devices=job.devices[:1] if job.check.scope is Scope.ALL else job.devices,
            attempt=attempt,
            seconds=time.monotonic() - started if started else 0.0,
            rerun=job.rerun(self._request, after),
        )

    def _record(
        self,
        job: Job,
        outcome: Outcome,
        attempt: Attempt | None = None,
        started: float | None = None,
        after: Sequence[Job] = (),
    ) -> Result:
        result = self._results[job] = self._result_of(job, outcome, attempt, started, after)
        self.facts.update(outcome.facts)
        if attempt:
            self._stuck.give_up_if_stuck(job, attempt)
        self._progress.finished(str(job), result)
        return result
