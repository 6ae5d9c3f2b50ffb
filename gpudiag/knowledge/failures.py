"""What a driver's error or last words mean, when gpudiag's own correct programs meet them."""

import functools
from dataclasses import dataclass

from gpudiag.knowledge import error_codes, table
from gpudiag.knowledge.advice import Role, classes
from gpudiag.model.codec import decode
from gpudiag.model.result import Blame


@dataclass(frozen=True)
class CheckAdvice:
    code: str
    blame: Blame
    meaning: str
    action: str
    output: str = ""


@dataclass(frozen=True)
class _Table:
    unknown: CheckAdvice
    obstacle: tuple[CheckAdvice, ...]


@functools.cache
def _table() -> _Table:
    return decode(_Table, table("failures.toml"))


def for_error(name: str) -> CheckAdvice:
    """The vocabulary's advice, but for what its class says under `in_a_check`.

    Without that, the error would blame the program, and so here it blames the driver.
    """
    known = error_codes.errors().get(name)
    if not known or known.advice.role is not Role.SPECIFIC:
        return _table().unknown
    usual = known.advice
    if not (instead := classes()[usual.failure_class].in_a_check):
        return _table().unknown
    fields = {"blame": usual.blame.value, "meaning": usual.means, "action": usual.action}
    return decode(CheckAdvice, {**fields, **instead})


def obstacle_in(output: str) -> CheckAdvice | None:
    """The reason, in a failed worker's output, why no kernel can run on its device at all."""
    return next((advice for advice in _table().obstacle if advice.output in output), None)
