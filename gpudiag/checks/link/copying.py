"""What the link checks share: timing copies, and reporting a corrupted one."""

import time
from collections.abc import Callable

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Stream
from gpudiag.checks.memory.errors import SHOWN, Errors
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.level import Level

VERIFIED_COPIES = {Level.GATE: 2, Level.STANDARD: 8, Level.DEEP: 64}
_BATCH_S = 0.015


def first_errors(level: Level, copy_and_verify: Callable[[], Errors]) -> Errors:
    """Return the errors of the first bad copy. Timed copies overlap, so these run separately."""
    tries = (copy_and_verify() for _ in range(VERIFIED_COPIES[level]))
    return next(filter(None, tries), Errors())


def best_rate(stream: Stream, copy: Callable[[], None], nbytes: int, batches: int = 3) -> float:
    """Return the best rate in bytes/s. Copies are queued back to back to hide host delays."""
    copy()  # the first may have to set something up
    stream.synchronize()
    best, count = 0.0, 1
    for _ in range(1 + batches):
        breadcrumbs.calling("a batch of copies")
        with breadcrumbs.quietly():
            started = time.perf_counter()
            for _ in range(count):
                copy()
            stream.synchronize()
        best = max(best, count * nbytes / (time.perf_counter() - started))
        count = min(64, 1 + int(_BATCH_S * best / nbytes))
    return best


def gbps(bytes_per_s: float) -> float:
    return round(bytes_per_s / 1e9, 2)


def corrupted(errors: Errors, way: str, action: str, blame: Blame = Blame.HARDWARE) -> Finding:
    shown = "; ".join(map(str, errors.words[:SHOWN]))
    message = f"A copy {way} arrived with {errors.how_many}. The first: {shown}."
    return Finding("corrupted-copy", blame, message, action, way.split()[0])
