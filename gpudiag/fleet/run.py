"""Drive one fleet run until every node has reported, the deadline passes, or a signal comes."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence

from gpudiag.engine.interruption import Interruption
from gpudiag.fleet.digest import Digest
from gpudiag.fleet.merge import Merger
from gpudiag.fleet.scheduler import Engine, NodeJob, SchedulerError, not_tested
from gpudiag.model.report import Verdict

ProgressCallback = Callable[[int, int, int], None]  # the nodes done, failed, and in all


class FleetRun:
    def __init__(self, engine: Engine, merger: Merger, progress: ProgressCallback) -> None:
        self._engine, self._merger, self._progress = engine, merger, progress
        self._outstanding: set[str] = set()
        self._total = self._failed = 0
        self._has_planned = False
        engine.planned, engine.arrived = self._planned, self._arrived

    def _planned(self, names: Sequence[str]) -> None:
        self._outstanding, self._total, self._has_planned = set(names), len(names), True
        self._show_progress()

    def _arrived(self, digest: Digest) -> None:
        name = digest.node.id
        self._outstanding.discard(name)
        self._engine.pending.pop(name, None)
        self._failed += digest.node.verdict is Verdict.FAIL
        self._merger.add_as_newest(digest)
        self._show_progress()

    def _show_progress(self) -> None:
        if self._has_planned:
            self._progress(self._total - len(self._outstanding), self._failed, self._total)

    async def _repeat_progress(self) -> None:
        """Progress in a log is rate-limited, so the latest count may not have been printed."""
        while True:
            await asyncio.sleep(1)
            self._show_progress()

    async def run(
        self, job: NodeJob, only: Sequence[str] | None, interruption: Interruption
    ) -> None:
        """Add a digest for every node to the merger, tested or not. Raises SchedulerError."""
        loop = asyncio.get_running_loop()
        work = asyncio.ensure_future(self._engine.run(job, only))
        stop = functools.cache(work.cancel)  # once: a second signal must not cut the clean-up short
        repeating = asyncio.ensure_future(self._repeat_progress())
        interruption.on_signal = lambda: loop.call_soon_threadsafe(stop)
        loop.call_later(0 if interruption.signal else job.seconds_left, stop)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await work
        finally:
            interruption.on_signal = None
            repeating.cancel()
        cause = interruption.signal.name if interruption.signal else "the deadline"
        if not self._has_planned:
            raise SchedulerError(f"The scheduler had not listed its nodes when {cause} came.")
        for name in sorted(self._outstanding):
            doing = self._engine.pending.get(name, "it had not answered")
            code = "cancelled" if interruption.signal else "deadline"
            self._arrived(not_tested(name, code, f"{doing} when {cause} came"))
