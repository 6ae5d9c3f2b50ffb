"""What the cache checks share: building a gemv, and listing the files that builds leave."""

from pathlib import Path

from gpudiag.probe.bench import Bench

NO_CACHE = "the driver keeps no kernel cache, or it is switched off"
Stamp = tuple[int, int, int]  # inode, modification time and size


def snapshot(bench: Bench) -> dict[Path, Stamp]:
    """Stamp each cached file, except those that a hit may change: markers, indexes and locks."""
    stamps = {}
    for path in bench.caches.rglob("*"):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        if path.is_file() and status.st_size and path.name not in ("index", "marker", "lock"):
            stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
    return stamps


def gemv_is_right(bench: Bench, bias: int = 0, *options: str) -> bool:
    """Build the gemv with this bias through the driver's cache, run it and verify the result."""
    from gpudiag.checks.workloads import gemv

    context, source = bench.context(), gemv.source(gemv.cached_file(bench.device.backend), bias)
    return gemv.run(context, context.build(source, *options), bench.rng()) == (1, bias)
