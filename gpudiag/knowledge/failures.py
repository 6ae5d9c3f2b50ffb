"""Advice for a driver error or a worker's output, when one of gpudiag's own checks gets it."""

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
    """Return the error's usual advice, overridden by the `in_a_check` of its class.

    A class without `in_a_check` blames the program. A check is correct, so it blames the driver.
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
    """Find in a failed worker's output a known reason why its device can run no kernel."""
    return next((advice for advice in _table().obstacle if advice.output in output), None)
