"""The exit code conventions of a shell, Nagios, node-problem-detector and Slurm."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import click

from gpudiag.model.report import Report, Verdict

SURELY_HUNG_S, MAYBE_HUNG_S = 10.0, 2.0
SIGNAL_BASE = 128  # a shell reports death by signal N as this plus N


@dataclass(frozen=True)
class Convention:
    warn: int
    fail: int
    incomplete: int  # also for a bug in gpudiag
    usage: int
    hung: int  # incomplete, because the driver did not answer
    format: str = "text"

    def code(self, report: Report) -> int:
        if report.verdict is Verdict.INCOMPLETE:
            return self.hung if _driver_hung(report) else self.incomplete
        return {Verdict.WARN: self.warn, Verdict.FAIL: self.fail}.get(report.verdict, 0)


CONVENTIONS = {
    "default": Convention(warn=0, fail=1, incomplete=3, usage=2, hung=3),
    "nagios": Convention(warn=1, fail=2, incomplete=3, usage=3, hung=3, format="nagios"),
    "npd": Convention(warn=0, fail=1, incomplete=2, usage=2, hung=2, format="npd"),
    "slurm": Convention(warn=0, fail=1, incomplete=0, usage=0, hung=1),
}
DEFAULT = CONVENTIONS["default"]


class BadInput(click.ClickException):
    """Wrong usage, where the usage line would not help."""

    exit_code = DEFAULT.usage


def _driver_hung(report: Report) -> bool:
    """Whether a driver call had long been pending when the deadline pre-empted --hang-timeout."""
    long = min(SURELY_HUNG_S, max(MAYBE_HUNG_S, report.duration_s / 2))
    endings = (result.ending for result in report.results if result.ending)
    return any(ending.call and (ending.silent_s or 0) >= long for ending in endings)


def _value(arguments: Sequence[str], option: str) -> str | None:
    words = [part for word in arguments for part in word.split("=", word.startswith("--"))]
    return next((b for a, b in reversed([*itertools.pairwise(words)]) if a == option), None)


def intended(arguments: Sequence[str]) -> Convention:
    """Find the convention of a command line that does not parse: a typo must not drain a node."""
    from gpudiag.cli import config

    name = _value(arguments, "--exit-codes")
    if name is None and list(arguments[:1]) == ["check"] and "--no-config" not in arguments:
        name = config.exit_codes(_value(arguments, "--config"))
    return CONVENTIONS.get(name or "", DEFAULT)
