"""What a failure means and what to do about it, and the classes that failures fall into."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpudiag.knowledge import table
from gpudiag.model.codec import decode
from gpudiag.model.result import Blame
from gpudiag.model.strenum import StrEnum


class Role(StrEnum):
    """How much a log message says about the root cause of a failure."""

    SPECIFIC = "specific"
    VAGUE = "vague"  # says little, or is often a consequence
    WARNING = "warning"  # a real problem, which the program may survive
    HINT = "hint"  # healthy runs print it too, but it can explain a vague failure
    HARMLESS = "harmless"


@dataclass(frozen=True)
class FailureClass:
    title: str
    blame: Blame
    action: str
    checks: tuple[str, ...]  # check patterns; the machine is ruled out only if the first applies
    if_sound: str  # the conclusion when those checks pass
    confirmed_by: tuple[str, ...] = ()  # globs over the finding codes that confirm the class
    repro: str | None = None
    leads_to: tuple[str, ...] = ()  # the classes that are often its consequences
    in_a_check: Mapping[str, str] | None = None  # overrides, where gpudiag's own check meets it


@dataclass(frozen=True)
class Advice:
    failure_class: str
    means: str
    blame: Blame
    action: str
    role: Role = Role.SPECIFIC
    late: bool = False  # asynchronous: a later call reports it, not the faulty one
    grave: bool = False  # the GPU needs a reset or service


@functools.cache
def classes() -> dict[str, FailureClass]:
    return decode(dict[str, FailureClass], table("classes.toml"))


def advice_of(entry: Mapping[str, Any]) -> Advice:
    """Build the advice of a TOML entry, with defaults from its failure class."""
    usual = classes()[entry["class"]]
    return Advice(
        entry["class"],
        entry["means"],
        Blame(entry.get("blame", usual.blame)),
        entry.get("action", usual.action),
        Role(entry.get("role", Role.SPECIFIC)),
        entry.get("late", False),
        entry.get("grave", False),
    )
