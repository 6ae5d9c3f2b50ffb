"""One run, from a request to its report."""

import asyncio
import contextlib
import os
import platform
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from gpudiag import __version__
from gpudiag.engine import choice, jobs
from gpudiag.engine.acceptance import accept
from gpudiag.engine.discovery import Discovery
from gpudiag.engine.gpu_count import judge_count
from gpudiag.engine.interruption import Interruption
from gpudiag.engine.progress import ProgressListener
from gpudiag.engine.request import Request
from gpudiag.engine.results import to_result
from gpudiag.engine.scheduler import Scheduler
from gpudiag.host import environment, folders, pci
from gpudiag.host.tree import Tree
from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.report import Node, Report, decide
from gpudiag.model.result import Result
from gpudiag.model.wording import counted
from gpudiag.probe.declaration import Scope
from gpudiag.workers.pool import WorkerPool


def run(request: Request, interruption: Interruption, progress: ProgressListener) -> Report:
    """Failures go into the report, except UnknownDevice and those of `select_checks`."""
    try:
        scratch = folders.make_scratch(os.environ)
    except folders.NoScratch as error:
        return _Run(request, Path(), progress).report([], [str(error)])
    try:
        return asyncio.run(_Run(request, scratch, progress).until_stopped(interruption))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _Run:
    def __init__(self, request: Request, scratch: Path, progress: ProgressListener) -> None:
        self._request, self._progress = request, progress
        self._started_at, self._started = datetime.now(timezone.utc), time.monotonic()
        self._node = request.node or platform.node()
        self._pool = WorkerPool(scratch, folders.own_cache(os.environ), request.hang_timeout)
        self._discovery = Discovery(request, self._pool, self._node)
        self._scheduler: Scheduler | None = None
        self._chosen: list[Device] = []
        self._unfound: list[str] = []

    async def until_stopped(self, interruption: Interruption) -> Report:
        loop, work = asyncio.get_running_loop(), asyncio.ensure_future(self._work())
        interruption.on_signal = lambda: loop.call_soon_threadsafe(work.cancel)
        if interruption.signal:
            work.cancel()
        if (deadline := self._request.deadline) is not None:
            loop.call_later(deadline, work.cancel)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await work
            if interruption.signal:
                stopped = f"stopped by {interruption.signal.name}"
            else:
                stopped = f"stopped at the deadline of {deadline:g} s" if work.cancelled() else ""
            results = self._results(stopped)
        finally:
            interruption.on_signal = None
            survivors = await self._pool.kill_all()
        gaps = [f"The run was {stopped}."] if stopped else list(self._gaps(results))
        if survivors:
            gaps.append(f"{counted(survivors, 'worker')} had not yet died of SIGKILL.")
        return self.report(results, gaps)

    async def _work(self) -> None:
        await self._discovery.run(meanwhile=self._select_checks)
        self._chosen = self._choose(self._discovery.devices())
        if self._request.review:
            self._request.review.start(self._discovery.devices())
        if task := self._request.task:
            candidates = self._chosen if self._request.devices else self._discovery.devices()
            device = task.choose(candidates)
            self._chosen = [device] if device else []
            if device:
                self._progress.started(f"{task.planned[0].partition('.')[0]} on {device.id}")
                task.show_step = self._progress.advanced
                await task.run(self._pool, device)
            await self._pool.shutdown()
            return
        planned = jobs.plan(self._request.checks, self._chosen)
        inventory, request = self._discovery.inventory(self._chosen), self._request
        self._scheduler = Scheduler(
            planned, request, inventory, self._pool, self._node, self._progress
        )
        await self._scheduler.run()
        await self._pool.shutdown()

    def _select_checks(self) -> None:
        if select := self._request.select_checks:
            self._request = replace(self._request, checks=select())

    def _choose(self, devices: Sequence[Device]) -> list[Device]:
        if not self._request.devices:
            return choice.by_default(devices)
        wanted = []
        for name in self._request.devices:
            try:
                wanted += choice.named(devices, name, self._discovery.apis())
            except choice.UnknownDevice as error:
                if not self._discovery.may_hide(name):
                    raise
                self._unfound.append(str(error))
        return [device for device in devices if device in wanted]

    def _results(self, stopped: str) -> list[Result]:
        results = self._discovery.results(stopped)
        if self._request.task and self._chosen:
            return results + self._request.task.results(self._node, self._chosen[0], stopped)
        if not self._scheduler:
            return results
        if (expected := self._request.expect_gpus) is not None:
            outcome = judge_count(self._discovery.devices(), pci.cards(Tree(os.environ)), expected)
            results.append(to_result("setup.gpu-count", outcome, node=self._node))
        return results + self._scheduler.results(stopped)

    def _gaps(self, results: Sequence[Result]) -> Iterator[str]:
        request = self._request
        yield from self._unfound
        if request.task and not self._chosen:
            yield request.task.without_device
        if not request.checks_devices:
            idle = request.checks and request.lists_devices and not any(r.judged for r in results)
            inventory = self._discovery.inventory(self._chosen)
            if idle and inventory.gpu_required and not inventory.gpus:
                yield "No GPU was found, and nothing was checked."
            return
        if not self._chosen:
            yield "No device was checked: no GPU was found."
        elif self._chosen[0].kind is DeviceKind.CPU and not (request.allow_cpu or request.devices):
            advice = "" if request.expect_gpus else " --allow-cpu accepts that."
            yield f"No GPU was found, so only the CPU was checked.{advice}"
        tried = [r for r in results if r.judged or r.unfinished]  # an unfinished result says why
        ran = {name for result in tried for name in (result.device, result.peer)}
        tested = {device.physical_id for device in self._chosen if device.id in ran}
        of_host = any(result.judged and not result.device for result in results)
        apis = {api for c in request.checks if c.scope is not Scope.HOST for api in c.backends}
        for device in self._chosen:
            if device.physical_id not in tested and (device.backend in apis or not of_host):
                yield f"No chosen check applies to {device.id}, so nothing was tested on it."

    def report(self, results: Sequence[Result], gaps: Sequence[str]) -> Report:
        apis = {
            api.name: {"version": api.version, "note": api.note} for api in self._discovery.apis()
        }
        facts = self._scheduler.facts if self._scheduler else {}
        described = {**environment.describe(os.environ), "apis": apis, **facts}
        described |= {"config": self._request.config} if self._request.config else {}
        results = [accept(result, self._request.accepted) for result in results]
        report = Report(
            tool_version=__version__,
            command=self._request.command,
            started_at=self._started_at.isoformat(timespec="seconds"),
            duration_s=round(time.monotonic() - self._started, 3),
            seed=self._request.seed,
            verdict=decide(results, gaps, strict=self._request.strict),
            gaps=tuple(gaps),
            nodes=(Node(self._node, described),),
            devices=tuple(replace(d, chosen=d in self._chosen) for d in self._discovery.devices()),
            results=tuple(results),
        )
        if not (self._request.review and self._scheduler):
            return report
        results += (accept(r, self._request.accepted) for r in self._request.review.results(report))
        verdict = decide(results, gaps, strict=self._request.strict)
        return replace(report, results=tuple(results), verdict=verdict)
