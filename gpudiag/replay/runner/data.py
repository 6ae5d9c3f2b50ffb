"""What the buffers hold before a launch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudiag.replay.case import Arg, Case, Fill

Array = NDArray[Any]
GARBAGE = 4  # the kinds that `garbage` gives
_CANARIES = (1, 2, 5, 11, 19, 29, 43, 59)  # none is the sum or product of two others


def initial(case: Case, number: int) -> Array:
    """export.py spells out the same."""
    arg = case.args[number]
    if arg.fill is Fill.RANDOM:
        rng = np.random.default_rng([case.seed, number])
        if arg.is_float:
            return rng.uniform(arg.low, arg.high, arg.count).astype(arg.dtype)
        return rng.integers(int(arg.low), int(arg.high), arg.count, arg.dtype, endpoint=True)
    if arg.fill is Fill.RANGE:
        return np.arange(arg.count).astype(arg.dtype)
    if arg.file:
        stored: Array = np.load(arg.file, mmap_mode="r")
        return stored.ravel("K")[: arg.count].astype(arg.dtype)
    return np.full(arg.count, arg.low, arg.dtype)


def garbage(arg: Arg, kind: int) -> Array:
    """Zeros, as fresh memory often is; small numbers; large ones; and negative ones."""
    if kind < 2:
        return np.full(arg.count, kind * 1.5 if arg.is_float else kind, arg.dtype)
    return np.full(arg.nbytes, 0x5A if kind == 2 else 0xC5, np.uint8).view(arg.dtype)


def canary(arg: Arg, number: int, kind: int) -> bytes:
    """Each buffer's own, so that a copy from beside one buffer to beside another shows.

    Integers of kinds 0 and 1 are small, so that a kernel which takes one for an index goes no
    further astray. No one kind will do: a kernel may happen to write the very value that is there.
    """
    own = _CANARIES[number % len(_CANARIES)]
    if arg.is_float:
        value: float = (own * 1.375, -math.sqrt(own + 0.3), 0.0)[kind]
    else:
        value = (own, 0, -60 - own)[kind]
    return np.array(value).astype(arg.dtype).tobytes()
