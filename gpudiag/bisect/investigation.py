"""The course of a bisection: measure the failure, then try experiments until one holds."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gpudiag.bisect.experiment import Experiment
from gpudiag.bisect.runs import Ending
from gpudiag.bisect.search import Kept, Search, Tally

_TRIES, _FAILURES_WANTED, _MOST_TRIES = 12, 3, 60


@dataclass
class Row:
    """A line of the table of experiments."""

    change: str
    tally: Tally = field(default_factory=Tally)
    note: str = ""


@dataclass(frozen=True)
class Lead:
    experiment: Experiment
    culprits: Sequence[str]
    having: Tally = field(default_factory=Tally)
    lacking: Tally = field(default_factory=Tally)


class Investigation:
    """Whatever its trials raise stops it, and leaves what is known so far in its attributes."""

    def __init__(self, least_repeats: int = 1) -> None:
        self._least_repeats, self._rate = least_repeats, Tally()
        self.rows = [Row("nothing")]
        self.lead: Lead | None = None
        self.is_confirmed = False

    def measure(self, as_it_is: Callable[[], Ending]) -> bool:
        """Run the command unchanged. Tell whether it failed often enough to experiment on."""
        tally = self.rows[0].tally
        while tally.failures < _FAILURES_WANTED:
            if tally.runs >= max(self._least_repeats, _MOST_TRIES if tally.failures else _TRIES):
                return False
            tally.add(as_it_is())
        self._rate = Tally(tally.failures, tally.runs)
        return True

    def run(
        self, experiments: Iterable[Experiment], trial: Callable[[Experiment, Kept], Ending]
    ) -> None:
        for experiment in experiments:
            self.rows.append(row := Row(experiment.change))
            search = Search(functools.partial(trial, experiment), self._rate, self._least_repeats)
            if (ending := search.without_any(row.tally)) is Ending.OTHER_FAILURE:
                row.note = "fails in another way"
                self.run(experiment.instead(), trial)
            elif ending is Ending.SUCCESS:
                self._follow(experiment, search, trial)
                row.note = "cures it" if self.is_confirmed else "not confirmed"
            if self.is_confirmed:
                return

    def _follow(
        self, experiment: Experiment, search: Search, trial: Callable[[Experiment, Kept], Ending]
    ) -> None:
        """Narrow the suspects down, then their parts, and confirm the finest that holds."""
        self.lead = Lead(experiment, experiment.suspects)
        if numbers := search.fewest(len(experiment.suspects)):
            self.lead = lead = Lead(experiment, [experiment.suspects[n] for n in numbers])
            if (finer := experiment.finer(lead.culprits)) and finer.suspects:
                within = Search(functools.partial(trial, finer), self._rate, self._least_repeats)
                if within.without_any(Tally()) is Ending.SUCCESS:
                    self._follow(finer, within, trial)
            if not self.is_confirmed:
                self.lead = lead
                self.is_confirmed = search.confirms(numbers, lead.having, lead.lacking)
        if not self.is_confirmed:
            self.lead = None
