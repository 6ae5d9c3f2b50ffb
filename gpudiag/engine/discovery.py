"""List each API's devices. This runs in workers, because even listing can crash or hang."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpudiag.backends.listing import Listing
from gpudiag.engine.evaluate import abnormal_outcome, returned
from gpudiag.engine.identity import identify
from gpudiag.engine.listing_probe import PREFIX, probe
from gpudiag.engine.request import Request
from gpudiag.engine.results import to_result
from gpudiag.host import icds, pci
from gpudiag.host.tree import Tree
from gpudiag.model.device import Api, Backend, Device
from gpudiag.model.result import Blame, Finding, How, Result, SkipReason, Status
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Step
from gpudiag.probe.inventory import NVML, Inventory
from gpudiag.probe.outcome import Outcome, blocked, failed
from gpudiag.workers.pool import WorkerPool
from gpudiag.workers.supervisor import Attempt

_STEP = Step(probe)


@dataclass(frozen=True)
class _ListingFailure:
    outcome: Outcome
    attempt: Attempt | None
    seconds: float = 0.0


class Discovery:
    def __init__(self, request: Request, pool: WorkerPool, node: str) -> None:
        self._names = [*map(str, request.backends), NVML] if request.lists_devices else []
        self._request, self._pool, self._node = request, pool, node
        self._listings: dict[str, Listing] = {}
        self._failures: dict[str, _ListingFailure] = {}

    async def run(self, meanwhile: Callable[[], None]) -> None:
        async def once_all_are_asked() -> None:
            meanwhile()

        await asyncio.gather(*map(self._ask, self._names), once_all_are_asked())

    def _bench(self, name: str, icd: str | None = None) -> Bench:
        folder, few = self._pool.new_folder(), not self._request.needs_streams
        return Bench(check=PREFIX + name, seed=0, scratch=folder, icd=icd, few_queues=few)

    async def _ask(self, name: str) -> None:
        started = time.monotonic()
        attempt, worker = await self._pool.submit(_STEP, self._bench(name))
        outcome, detail = abnormal_outcome(_STEP, attempt), attempt.ending.detail
        if not outcome:
            self._listings[name] = returned(_STEP, attempt)
        elif outcome.skip_reason is SkipReason.NOT_APPLICABLE:
            self._listings[name] = Listing(note=outcome.summary, error=detail or None)
        else:
            self._listings[name] = Listing(note=outcome.summary, error=detail)
            self._failures[name] = _ListingFailure(outcome, attempt, time.monotonic() - started)
        if name in (Backend.CUDA, NVML) and worker and not outcome:
            self._pool.keep_spare(name, worker, attempt)
        else:
            self._pool.release_soon(worker, attempt)
        died = attempt.ending.how in (How.SIGNAL, How.EXITED, How.TIMEOUT)
        if name == Backend.OPENCL and died and outcome and outcome.status is Status.FAIL:
            await self._ask_each_icd()

    async def _ask_each_icd(self) -> None:
        """List each OpenCL driver alone: loaded together, one that crashes hides the others."""
        registered = list({icd.library: icd for icd in icds.registered(os.environ)}.values())
        if len(registered) < 2:
            return
        benches = [self._bench(Backend.OPENCL, icd.library or os.devnull) for icd in registered]
        attempts = await asyncio.gather(*(self._pool.run_once(_STEP, bench) for bench in benches))
        devices: list[Device] = []
        findings = []
        for icd, attempt in zip(registered, attempts, strict=True):
            if not (outcome := abnormal_outcome(_STEP, attempt)):
                for device in returned(_STEP, attempt).devices:
                    alone = replace(device, icd=icd.library, icd_index=device.index)
                    devices.append(replace(alone, id=f"{Backend.OPENCL}:{len(devices)}"))
            elif outcome.status is Status.FAIL:
                message = (
                    f"The OpenCL driver {icd.library} fails on loading: {attempt.ending}. "
                    "That breaks every OpenCL program, whichever device it uses."
                )
                action = f"Reinstall that driver, or remove it from {icd.named_by}."
                mark = os.path.basename(icd.library)
                findings.append(
                    Finding("icd-crash", Blame.SETUP, message, action, mark, icd.named_by)
                )
        whole = self._failures[Backend.OPENCL]
        if findings:
            self._failures[Backend.OPENCL] = whole = replace(whole, outcome=failed(*findings))
        self._listings[Backend.OPENCL] = Listing(note=whole.outcome.summary, devices=tuple(devices))

    def results(self, stopped: str) -> list[Result]:
        """Return a result for each API whose listing failed. An absent API is not a failure."""
        running = {bench.check: ending for bench, ending in self._pool.whereabouts()}
        for name in self._names:
            if name not in self._listings:
                ending = running.get(PREFIX + name)
                attempt = Attempt(ending) if ending else None
                self._listings[name] = Listing(note=stopped)
                self._failures[name] = _ListingFailure(blocked(stopped), attempt)
        return [self._result(name) for name in self._names if name in self._failures]

    def _result(self, name: str) -> Result:
        found = self._failures[name]
        outcome = found.outcome
        # A hang may be the GPU's, whichever API met it, unless one driver alone was to blame.
        hung = found.attempt and found.attempt.ending.hung and not self._listings[name].devices
        wanted = name == Backend.CUDA or name in self._request.asked_for
        if outcome.status is Status.FAIL and self.devices() and not (wanted or hung):
            outcome = replace(outcome, status=Status.WARN)
        return to_result(
            PREFIX + name,
            outcome,
            node=self._node,
            attempt=found.attempt,
            seconds=found.seconds,
            rerun="gpudiag devices",
        )

    def may_hide(self, name: str) -> bool:
        """Whether the unlisted device `name` may be a broken GPU rather than a typing mistake."""
        cuda = self._listings.get(Backend.CUDA)
        if self._failures or not cuda or cuda.devices:
            return bool(self._failures)
        has_nvidia = cuda.error or any(c.vendor == pci.NVIDIA for c in pci.cards(Tree(os.environ)))
        return bool(
            has_nvidia
            and re.fullmatch(r"(?i)cuda:\d+|gpu\d+|(gpu-|mig-|anon-)?[0-9a-f-]{8,}", name)
        )

    def _answers(self) -> dict[str, Listing]:
        return {name: self._listings[name] for name in self._names if name in self._listings}

    def apis(self) -> list[Api]:
        return [Api(name, each.version, each.note) for name, each in self._answers().items()]

    def devices(self) -> list[Device]:
        listings = self._answers().values()
        devices = [replace(d, node=self._node) for listing in listings for d in listing.devices]
        return identify(devices, [load for listing in listings for load in listing.loads])

    def inventory(self, chosen: list[Device]) -> Inventory:
        request, physical = self._request, {device.physical_id for device in chosen}
        return Inventory(
            tuple(replace(d, chosen=d.physical_id in physical) for d in self.devices()),
            self._answers(),
            request.asked_for,
            gpu_required=not (request.allow_cpu or (request.devices and chosen))
            or bool(request.expect_gpus),
        )
