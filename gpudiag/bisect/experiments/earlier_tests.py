"""Run pytest's failing test alone, and then after some of the tests that ran before it."""

import os
from collections.abc import Sequence
from dataclasses import replace

from gpudiag.bisect.experiment import Experiment, listed
from gpudiag.bisect.pytest_log import PytestLog
from gpudiag.bisect.runs import Setup
from gpudiag.model.result import Blame, Finding

_KEEP_THE_ORDER = {"dsession": "-n0", "randomly": "-pno:randomly"}
_ACTION = (
    "Look for what the earlier test leaves behind: a global, a cached kernel, a failed context, or "
    "a block of a memory pool that the later test reads before it writes."
)


class EarlierTests(Experiment):
    change = "the failing test alone"

    def __init__(self, failing: Setup, test: str, log: PytestLog) -> None:
        self._failing, self._test, self._log = failing, test, log
        self.suspects = log.before(test)

    def _argument(self, test: str) -> str:
        file, separator, rest = test.partition("::")
        path = os.path.relpath(os.path.join(self._log.root, file), self._failing.folder)
        return path + separator + rest

    def command(self, culprits: Sequence[str]) -> Sequence[str]:
        words = list(reversed(self._failing.command))
        for word in self._log.selection:
            if word in words:  # it may come from pytest's configuration
                words.remove(word)
        in_order = [_KEEP_THE_ORDER[plugin] for plugin in self._log.plugins]
        return [*reversed(words), *in_order, *map(self._argument, (*culprits, self._test))]

    def setup(self, kept: Sequence[str]) -> Setup:
        return replace(self._failing, command=tuple(self.command(kept)))

    def finding(self, culprits: Sequence[str]) -> Finding:
        message = f"{self._test} passes alone, and fails after {listed(culprits)}."
        traits = " ".join((*culprits, self._test))
        return Finding(
            "depends-on-test-order", Blame.CODE, message, _ACTION, traits, test=self._test
        )
