"""Find cache entries by their layout and inspect them for damage, without changing anything."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpudiag.host.caches import cuda_jit, cupy, pocl, pyopencl_binaries, triton
from gpudiag.host.caches.layout import Layout
from gpudiag.model.strenum import StrEnum

LAYOUTS = (pocl.LAYOUT, cuda_jit.LAYOUT, cupy.LAYOUT, pyopencl_binaries.LAYOUT, triton.LAYOUT)
QUARANTINE = ".gpudiag-quarantine"
FULL_BELOW = 16 << 20
_SETTLE_S = 0.2


@dataclass(frozen=True)
class Damage:
    cache: str
    root: str
    entry: str
    path: str
    problem: str
    heals: bool
    moved_to: str | None = None
    why_not_moved: str | None = None


class Obstacle(StrEnum):
    UNREADABLE = "unreadable"
    UNWRITABLE = "unwritable"
    DISK_FULL = "disk-full"


@dataclass(frozen=True)
class Hindrance:
    obstacle: Obstacle
    path: str


@dataclass
class Scan:
    entries: dict[str, int] = field(default_factory=dict)
    damage: list[Damage] = field(default_factory=list)
    hindrances: list[Hindrance] = field(default_factory=list)
    bitcode: list[tuple[Path, Path]] = field(
        default_factory=list
    )  # (root, entry), structurally intact
    out_of_time: bool = False
    roots_with_entries: set[Path] = field(default_factory=set)  # as they were given


def usual_places(environ: Mapping[str, str]) -> list[Path]:
    return [place for layout in LAYOUTS for place in layout.places(environ)]


def scan(roots: Sequence[Path], budget_s: float, alive: Callable[[], None]) -> Scan:
    """Scan the roots, each for an even share of the time left. `alive` is called at every step."""
    found, seen = Scan(), set[Path]()
    resolved = {given: _whole_entry(given) for given in roots}
    present, with_entries = list(filter(_may_exist, dict.fromkeys(resolved.values()))), set()
    end = time.monotonic() + budget_s
    suspects = []
    for done, root in enumerate(present):
        limit = time.monotonic() + (end - time.monotonic()) / (len(present) - done)
        found.hindrances += _hindrances(root)
        for path, layout in _walk(root, found):
            alive()
            if time.monotonic() > limit:
                found.out_of_time = True
                break
            if layout:
                with_entries.add(root)
            if layout and path not in seen:
                seen.add(path)
                found.entries[layout.name] = found.entries.get(layout.name, 0) + 1
                if _inspect(layout, root, path, found):
                    suspects.append((layout, root, path))
                elif layout is pocl.LAYOUT and os.path.isfile(path / pocl.PROGRAM):
                    found.bitcode.append((root, path))
    found.roots_with_entries = {given for given in roots if resolved[given] in with_entries}
    if suspects:  # look again: a program may have been in the middle of writing them
        time.sleep(_SETTLE_S)
    for layout, root, path in suspects:
        alive()
        found.damage += _inspect(layout, root, path, found)
    return found


def entries(root: Path) -> list[Path]:
    """Return the entries that lie inside `root`, of any cache."""
    real = _resolved(root)
    paths = (path for path, layout in _walk(real, Scan()) if layout)
    return [root / p.relative_to(real) for p in paths if p.is_relative_to(real)]


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _whole_entry(root: Path) -> Path:
    """Resolve `root`, widening a folder inside a PoCL entry to the whole entry."""
    root = _resolved(root)
    with contextlib.suppress(OSError):
        return next(filter(pocl.LAYOUT.is_entry, root.parents[:2]), root)
    return root


def _may_exist(root: Path) -> bool:
    try:
        root.stat()
    except PermissionError:
        return True
    except OSError:
        return False
    return True


def _hindrances(root: Path) -> Iterator[Hindrance]:
    if not os.access(root, os.R_OK):
        return  # the walk reports it
    disk = os.statvfs(root)
    out_of_space = disk.f_blocks and disk.f_bavail * disk.f_frsize < FULL_BELOW
    if not os.access(root, os.W_OK):
        yield Hindrance(Obstacle.UNWRITABLE, str(root))
    elif out_of_space or (disk.f_files and not disk.f_favail):
        yield Hindrance(Obstacle.DISK_FULL, str(root))


def _walk(root: Path, found: Scan) -> Iterator[tuple[Path, Layout | None]]:
    """Every path down to the entries, the newest first within a folder. Links are followed once."""
    pending, followed = [root], {root}
    while pending:
        path = pending.pop()
        if os.path.islink(path):
            if (path := _resolved(path)) in followed or root.is_relative_to(path):
                continue
            followed.add(path)
        try:
            layout = next((layout for layout in LAYOUTS if layout.is_entry(path)), None)
            yield path, layout
            if not layout and path.is_dir():
                with os.scandir(path) as listing:
                    children = [c for c in listing if QUARANTINE not in c.name]
                pending += [Path(child) for child in sorted(children, key=_modified)]
        except FileNotFoundError:
            continue  # its owner has just removed it
        except OSError:
            found.hindrances.append(Hindrance(Obstacle.UNREADABLE, str(path)))


def _modified(child: os.DirEntry[str]) -> float:
    try:
        return child.stat().st_mtime
    except OSError:
        return 0.0


def _inspect(layout: Layout, root: Path, entry: Path, found: Scan) -> list[Damage]:
    try:
        if entry.is_dir():
            os.listdir(entry)  # a glob would pass over an unreadable folder in silence
            if not os.access(entry, os.W_OK) and os.access(root, os.W_OK):
                _note(found, Hindrance(Obstacle.UNWRITABLE, str(entry)))
        damaged = list(layout.inspect(entry))
    except FileNotFoundError:
        return []
    except OSError as error:
        _note(found, Hindrance(Obstacle.UNREADABLE, str(error.filename or entry)))
        return []
    return [
        Damage(layout.name, str(root), str(entry), str(f.path), f.problem, f.heals) for f in damaged
    ]


def _note(found: Scan, hindrance: Hindrance) -> None:
    if hindrance not in found.hindrances[-1:]:
        found.hindrances.append(hindrance)
