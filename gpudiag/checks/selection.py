"""Select checks by the patterns on the command line."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from gpudiag.model.wording import did_you_mean, first_of
from gpudiag.probe.declaration import Check
from gpudiag.probe.level import Level


class BadPattern(Exception):
    """A pattern would run nothing."""


def matching(catalogue: Sequence[Check], pattern: str) -> list[Check]:
    found = [c for c in catalogue if fnmatchcase(c.name, pattern) or fnmatchcase(c.family, pattern)]
    if not found:
        names = [name for check in catalogue for name in (check.name, check.family)]
        word = re.compile(rf"\b{re.escape(pattern)}\b", re.IGNORECASE)
        about_it = [check.name for check in catalogue if pattern and word.search(check.purpose)]
        hint = did_you_mean(pattern, names)
        if about_it and pattern.lower() not in names:
            hint = f" Did you mean {first_of(about_it, 3)}?"
        raise BadPattern(f"No check matches {pattern!r}.{hint} `gpudiag list` shows them all.")
    return found


def select(
    catalogue: Sequence[Check],
    patterns: Sequence[str],
    level: Level,
    *,
    provoke: bool,
    timed: bool = False,
) -> tuple[Check, ...]:
    """Return the selected checks in catalogue order. One named in full runs at any level."""
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = matching(catalogue, pattern)
        allowed = [check for check in found if provoke or not check.provokes]
        if not allowed:
            raise BadPattern(f"{pattern} faults the device on purpose, so it needs --provoke.")
        named = [c for c in allowed if c.name == pattern or (timed and c.timed)]
        due = named + [c for c in allowed if level.includes(c.level)]
        if not due:
            needed = min((check.level for check in allowed), key=list(Level).index)
            raise BadPattern(f"{pattern} has no check at level {level}; add --level {needed}.")
        chosen.update(check.name for check in due)
    return tuple(check for check in catalogue if check.name in chosen)
