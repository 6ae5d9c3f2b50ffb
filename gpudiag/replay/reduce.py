"""Finding where a failure begins, with few failures on the way: each costs a process, and on
NVIDIA an Xid, where a run that passes costs a millisecond.
"""

import time
from collections.abc import Awaitable, Callable

_STEPS = 16


async def narrow(
    fails: Callable[[int], Awaitable[bool]],
    passing: int,
    failing: int,
    *,
    failures: int,
    seconds: float,
) -> tuple[int, int]:
    """Walks from `passing` towards `failing`, in ever finer steps. Returns the two, closer."""
    end = time.monotonic() + seconds
    while abs(failing - passing) > 1 and failures:
        stride = max(1, abs(failing - passing) // _STEPS) * (1 if failing > passing else -1)
        for value in range(passing + stride, failing, stride):
            if time.monotonic() > end:
                return passing, failing
            if await fails(value):
                failing, failures = value, failures - 1
                break
            passing = value
    return passing, failing
