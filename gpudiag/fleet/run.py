"""One run over a fleet: to its end, its deadline, or a signal."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence

from gpudiag.engine.interruption import Interruption
from gpudiag.fleet.digest import Digest
from gpudiag.fleet.merge import Merger
from gpudiag.fleet.scheduler import Engine, NoFleet, Order, not_tested
from gpudiag.model.report import Verdict

ProgressListener = Callable[
    [int, int, int], None
]  # nodes that are done, that have failed, and in all


class FleetRun:
    def __init__(self, engine: Engine, merger: Merger, progress: ProgressListener) -> None:
        self._engine, self._merger, self._progress = engine, merger, progress
        self._due: set[str] = set()
        self._total = self._failed = 0
        self._has_planned = False
        engine.planned, engine.arrived = self._planned, self._arrived

    def _planned(self, names: Sequence[str]) -> None:
        self._due, self._total, self._has_planned = set(names), len(names), True
        self._tell()

    def _arrived(self, digest: Digest) -> None:
        name = digest.node.id
        self._due.discard(name)
        self._engine.pending.pop(name, None)
        self._failed += digest.node.verdict is Verdict.FAIL
        self._merger.add_as_newest(digest)
        self._tell()

    def _tell(self, again_s: float = 0) -> None:
        if self._has_planned:
            self._progress(self._total - len(self._due), self._failed, self._total)
        if again_s:
            asyncio.get_running_loop().call_later(again_s, self._tell, again_s)

    async def run(
        self, order: Order, only: Sequence[str] | None, interruption: Interruption
    ) -> None:
        """Raises NoFleet."""
        loop, work = (
            asyncio.get_running_loop(),
            asyncio.ensure_future(self._engine.run(order, only)),
        )

        stop = functools.cache(work.cancel)  # once: a second signal must not cut the clean-up short

        self._tell(again_s=1)  # a log is told only now and then, and must catch up
        interruption.on_signal = lambda: loop.call_soon_threadsafe(stop)
        loop.call_later(0 if interruption.signal else order.seconds_left, stop)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await work
        finally:
            interruption.on_signal = None
        cause = interruption.signal.name if interruption.signal else "the deadline"
        if not self._has_planned:
            raise NoFleet(f"The scheduler had not listed its nodes when {cause} came.")
        for name in sorted(self._due):
            doing = self._engine.pending.get(name, "it had not answered")
            code = "cancelled" if interruption.signal else "deadline"
            self._arrived(not_tested(name, code, f"{doing} when {cause} came"))
