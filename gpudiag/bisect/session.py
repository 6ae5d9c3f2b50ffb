"""The real runs of a bisection: their budget, their time limits and their progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpudiag.bisect import plan, runs
from gpudiag.bisect.experiment import Experiment
from gpudiag.bisect.investigation import Investigation
from gpudiag.bisect.places import GoodPlace
from gpudiag.bisect.runs import Run, Setup, TrialResult
from gpudiag.bisect.search import Kept
from gpudiag.engine.interruption import Interruption

_SLOWDOWN, _SHORTEST_LIMIT_S = 10, 60.0  # empty caches and blocking launches make a run slower


class _Stopped(Exception):
    """The message says why the bisection ends early."""


@dataclass(frozen=True)
class BisectSettings:
    failing: Setup
    good: GoodPlace | None
    repeat: int
    budget: float
    timeout: float | None


class Bisection:
    def __init__(
        self,
        settings: BisectSettings,
        scratch: Path,
        interruption: Interruption,
        show: Callable[[str, int, float], None],
    ) -> None:
        """`show` gets the change, the run's number and the seconds left, before each run."""
        self.settings, self._scratch, self._show = settings, scratch, show
        self._interruption, self._deadline = interruption, time.monotonic() + settings.budget
        self._longest = 0.0  # of the unchanged runs that ended
        self.investigation = Investigation(settings.repeat)
        self.failure: Run | None = None  # the first, which the others are compared with
        self.runs, self.stopped, self.fails_enough = 0, "", False

    def run(self) -> None:
        """Raises OSError if the command cannot be started."""
        try:
            self.fails_enough = self.investigation.measure(self._as_it_is)
            if self.failure and self.fails_enough:
                failing, good = self.settings.failing, self.settings.good
                planned = plan.experiments(failing, self.failure, good, self._scratch)
                self.investigation.run(planned, self._trial)
        except _Stopped as why:
            self.stopped = str(why)

    def _keep_going(self) -> None:
        if self._interruption.signal:
            raise _Stopped(f"The search was stopped by {self._interruption.signal.name}.")
        if time.monotonic() > self._deadline:
            raise _Stopped(f"The budget of {self.settings.budget:g} s ran out.")

    def _once(self, setup: Setup) -> Run:
        self._keep_going()
        self.runs += 1
        self._show(self.investigation.rows[-1].change, self.runs, self._deadline - time.monotonic())
        usual = _SLOWDOWN * self._longest or self.settings.budget / _SLOWDOWN
        limit = self.settings.timeout or max(_SHORTEST_LIMIT_S, usual)
        return runs.once(setup, self._scratch / "run", limit, self._keep_going)

    def _as_it_is(self) -> TrialResult:
        run = self._once(self.settings.failing)
        if run.code is not None:
            self._longest = max(self._longest, run.seconds)
        if run.code != 0 and not self.failure:
            self.failure = run
        return run.against(self.failure) if self.failure else TrialResult.SUCCESS

    def _trial(self, experiment: Experiment, kept: Kept) -> TrialResult:
        assert self.failure
        try:
            setup = experiment.setup([experiment.suspects[number] for number in kept])
            return self._once(setup).against(self.failure)
        except OSError:  # as when another PATH does not have the program
            return TrialResult.OTHER_FAILURE
