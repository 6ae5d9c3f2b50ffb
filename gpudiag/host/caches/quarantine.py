"""Moving a damaged entry out of its cache. Nothing is deleted or overwritten."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gpudiag.host.caches.scan import QUARANTINE, Damage


def quarantine(found: Iterable[Damage]) -> Iterator[Damage]:
    moved: dict[str, str] = {}
    for damage in found:
        try:
            if damage.entry not in moved:
                moved[damage.entry] = str(_move_aside(Path(damage.root), Path(damage.entry)))
            yield replace(damage, moved_to=moved[damage.entry])
        except OSError as error:
            yield replace(damage, why_not_moved=error.strerror)


def _move_aside(root: Path, entry: Path) -> Path:
    """Move an entry to a folder beside the cache, or inside it if the cache is a mount point."""
    if root not in entry.parents:  # it was named itself, or reached through a link
        root = entry.parent
    relative = entry.relative_to(root)
    try:
        return _move(entry, root.with_name(root.name + QUARANTINE) / relative)
    except (OSError, ValueError):
        return _move(entry, root / QUARANTINE / relative)


def _move(entry: Path, target: Path) -> Path:
    names = (target.with_name(f"{target.name}.{n}") if n else target for n in itertools.count())
    free = next(name for name in names if not os.path.lexists(name))
    free.parent.mkdir(parents=True, exist_ok=True)
    return entry.rename(free)
