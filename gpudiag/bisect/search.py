"""Find the fewest suspects that a failure needs, where the failure may be flaky.

One failure proves that a setup can fail, but only many successes show that it cannot. So the search
trusts failures, and its result is put to a test of its own, with new runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpudiag.bisect import chance
from gpudiag.bisect.runs import TrialResult

Kept = tuple[int, ...]  # the numbers of the suspects that are present, in order
Trial = Callable[[Kept], TrialResult]
_PAIRS_PER_REPEAT, _FEWEST_PAIRS = 12, 60


@dataclass
class FailureCount:
    failures: int = 0
    runs: int = 0

    def __str__(self) -> str:
        return f"{self.failures} of {self.runs}"

    def add(self, ending: TrialResult) -> TrialResult:
        self.failures += ending is TrialResult.SAME_FAILURE
        self.runs += 1
        return ending


class SuspectSearch:
    def __init__(self, trial: Trial, rate: FailureCount, least_repeats: int = 1) -> None:
        """`rate` counts the runs of setups that can fail, and is kept up to date."""
        self._trial, self._rate, self._least_repeats = trial, rate, least_repeats
        self.best: Kept = ()  # the fewest suspects that were seen to fail

    @property
    def _repeats(self) -> int:
        return max(self._least_repeats, chance.repeats(self._rate.failures, self._rate.runs))

    def without_any(self, tally: FailureCount) -> TrialResult:
        """Run with no suspect, until it fails or counts as sound."""
        for _ in range(self._repeats):
            if (ending := tally.add(self._trial(()))) is not TrialResult.SUCCESS:
                return ending
        return TrialResult.SUCCESS

    def _fails(self, kept: Sequence[int], care: int = 1) -> bool:
        kept = tuple(sorted(kept))
        for runs in range(1, care * self._repeats + 1):
            if (ending := self._trial(kept)) is TrialResult.SAME_FAILURE:
                self._rate.failures += 1
                self._rate.runs += runs
                self.best = min(self.best or kept, kept, key=len)
            if ending is not TrialResult.SUCCESS:
                return ending is TrialResult.SAME_FAILURE
        return False

    def fewest(self, count: int) -> Kept:
        """Return () if no part of the suspects was seen to fail."""
        guess = everything = tuple(range(count))
        while len(guess) > 1:  # as long as one suspect is enough, only one half need be tried
            half = len(guess) // 2
            guess = guess[:half] if self._fails(guess[:half]) else guess[half:]
        if guess == self.best or self._fails(guess, care=4):
            return guess
        if not self.best and not self._fails(everything, care=4):
            return ()
        self._fails(self._needed(self.best, ()), care=4)
        for suspect in self.best if len(self.best) > 1 else ():  # a miss can leave one too many
            if rest := [other for other in self.best if other != suspect]:
                self._fails(rest, care=2)
        return self.best

    def _needed(self, suspects: Kept, given: Kept) -> Kept:
        """Zeller's delta debugging: where neither half fails alone, each holds a part."""
        if len(suspects) == 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        for half in (first, second):
            if self._fails(given + half, care=2):
                return self._needed(half, given)
        of_the_first = self._needed(first, given + second)
        return of_the_first + self._needed(second, given + of_the_first)

    def confirms(self, culprits: Kept, having: FailureCount, lacking: FailureCount) -> bool:
        """Switch between the culprits and none, until the difference is beyond chance."""
        for pairs in range(1, max(_FEWEST_PAIRS, _PAIRS_PER_REPEAT * self._repeats) + 1):
            having.add(self._trial(culprits))
            if lacking.add(self._trial(())) is not TrialResult.SUCCESS:
                return False
            is_beyond_chance = chance.odds(having.failures, pairs) >= chance.ODDS_NEEDED
            if is_beyond_chance and pairs >= self._least_repeats:
                return True
            if not having.failures and pairs >= 8 * self._repeats:
                return False
        return False
