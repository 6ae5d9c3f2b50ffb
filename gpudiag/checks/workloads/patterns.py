"""The patterns of memory.cl and the hashes of hardware.h, worked out on the host."""

from typing import Any

import numpy as np

from gpudiag.checks.memory.errors import LOGGED, Errors, WrongWord

GOLDEN, SPREAD = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)
_VECTORS_AT_ONCE = 1 << 15  # so that the temporaries stay in the cache


def stir(x: Any) -> Any:
    x = x * GOLDEN
    return x ^ (x >> np.uint32(15))


def scramble(x: Any) -> Any:
    return stir(stir(x ^ (x >> np.uint32(16))))


def random_words(key: int, nbytes: int) -> Any:
    """Return the first `nbytes` of memory.cl's random pattern. Valid up to 64 GiB."""
    vectors = np.empty((nbytes // 16, 4), np.uint32)
    for start in range(0, len(vectors), _VECTORS_AT_ONCE):
        part = vectors[start : start + _VECTORS_AT_ONCE]
        indexes = np.arange(start, start + len(part), dtype=np.uint32)
        part[:, 0] = word = scramble(indexes + np.uint32(key))
        for lane in (1, 2, 3):
            part[:, lane] = word = stir(word + np.uint32(lane))
    return vectors.reshape(-1)


def differences(expected: Any, found: Any, *, inverted: bool = False) -> Errors:
    """With `inverted`, what is found should be the inverse of `expected`."""
    count, words, step = 0, list[WrongWord](), 4 * _VECTORS_AT_ONCE
    for start in range(0, len(expected), step):
        right, seen = expected[start : start + step], found[start : start + step]
        right = ~right if inverted else right
        places = np.flatnonzero(right != seen)
        count += len(places)
        for at in places[: LOGGED - len(words)].tolist():
            words.append(WrongWord(4 * (start + at), int(right[at]), int(seen[at])))
    return Errors(count, tuple(words))
