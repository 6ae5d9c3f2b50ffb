"""The files that a build leaves in the drivers' private caches."""

from pathlib import Path

from gpudiag.probe.bench import Bench

NO_CACHE = "the driver keeps no kernel cache, or it is switched off"
Stamp = tuple[int, int, int]


def snapshot(bench: Bench) -> dict[Path, Stamp]:
    """Leaves out the bookkeeping that a hit may change: empty markers, indexes and locks."""
    stamps = {}
    for path in bench.caches.rglob("*"):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        if path.is_file() and status.st_size and path.name not in ("index", "marker", "lock"):
            stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
    return stamps
