"""Whether two runs gave the same results, as far as a sound kernel promises."""

import math
from collections.abc import Mapping

import numpy as np

from gpudiag.replay.protocol import Mismatch
from gpudiag.replay.runner.data import Array

Results = Mapping[int, Array]


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _unequal(a: Array, b: Array, threads: int, inputs: Results, *, has_atomics: bool) -> Array:
    unequal: Array = (a != b) & ~((a != a) & (b != b))
    if not (has_atomics and unequal.any()):
        return unequal
    if a.dtype.kind in "fc":
        # Sums in another order. Errors grow with the root of the number of terms; and where terms
        # cancel, it is their size that counts, not the sum's.
        terms = math.sqrt(max(threads, *(len(each) for each in inputs.values())))
        scale = max(
            _largest(a), *(_largest(each) for each in inputs.values() if each.dtype.kind in "fc")
        )
        with np.errstate(all="ignore"):
            unequal &= ~(
                np.abs(a - b) <= min(0.05, 8 * terms * float(np.finfo(a.dtype).eps)) * scale
            )
    # Places handed out by an atomic counter: the same values, in any order.
    if np.array_equal(np.sort(a), np.sort(b), equal_nan=a.dtype.kind in "fc"):
        unequal[:] = False
    return unequal


def mismatch(
    a: Results, b: Results, threads: int, inputs: Results, *, has_atomics: bool
) -> Mismatch | None:
    for number, first in a.items():
        if first.tobytes() != b[number].tobytes():
            (places,) = _unequal(
                first, b[number], threads, inputs, has_atomics=has_atomics
            ).nonzero()
            if len(places):
                at = int(places[0])
                return Mismatch(number, len(places), at, (str(first[at]), str(b[number][at])))
    return None
