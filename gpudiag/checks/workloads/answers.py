"""Host references for the kernels of units.cl. Array axes are (round, lane)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpudiag.checks.workloads.patterns import SPREAD, scramble, stir

U32, U64 = np.uint32, np.uint64
_WARP = 32
_ROUNDS_AT_ONCE = 2 * _WARP  # so that the temporaries stay in the cache
Answer = Callable[[Any, int], Any]


def _in_batches(answer: Answer) -> Answer:
    """For an answer that is a sum over the rounds."""

    @functools.wraps(answer)
    def summed(seeds: Any, rounds: int) -> Any:
        firsts = np.arange(0, rounds, _ROUNDS_AT_ONCE, dtype=U32)
        counts = np.minimum(rounds - firsts, _ROUNDS_AT_ONCE).tolist()
        return sum(map(answer, seeds + firsts[:, None] * SPREAD, counts))

    return summed


def _draw(seeds: Any, rounds: int) -> tuple[Any, Any, Any]:
    x = scramble(seeds + np.arange(rounds, dtype=U32)[:, None] * SPREAD)
    y = scramble(x + U32(1))
    return x, y, scramble(y + U32(2))


def _summed(results: Any) -> Any:
    return stir(results).sum(axis=0, dtype=U32)


def _popcount(x: Any) -> Any:
    for width, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F)):
        x = (x & U32(mask)) + (x >> U32(width) & U32(mask))
    return x * U32(0x01010101) >> U32(24)


@_in_batches
def integer(seeds: Any, rounds: int) -> Any:
    x, y, z = _draw(seeds, rounds)
    high = (x.astype(U64) * y >> U64(32)).astype(U32)
    leading_zeros = (32 - np.frexp((z >> (y & 31) | 1).astype(np.float64))[1]).astype(U32)
    r = (high ^ (x << (z & 31)) ^ (y >> (x & 31))) + x * z + np.minimum(y, z)
    r += x // (y >> (z & 31) | 1) + U32(37) * _popcount(x) + U32(4099) * leading_zeros
    return _summed(r ^ x)


def _scaled(x: Any, product: Any, addend: Any, exponent: Any, kind: Any) -> Any:
    """Compute in integers, so that the answer does not depend on the host's floating point."""
    whole = product * (1 - 2 * (x & 1).astype(product.dtype)) + addend
    limits = np.finfo(kind)
    power_of_two = (exponent.astype(product.dtype) + (limits.maxexp - 1) << limits.nmant).view(kind)
    return whole.astype(kind) * power_of_two


@_in_batches
def fp32(seeds: Any, rounds: int) -> Any:
    x, y, z = _draw(seeds, rounds)
    bits = 4 + (z & 15)
    product = ((x >> (32 - bits) | 1) * (y >> (9 + bits) | 1)).astype(np.int32)
    addend = (z >> 9).astype(np.int32) - (x >> 10).astype(np.int32)
    r = _scaled(x, product, addend, (y & 63).astype(np.int32) - 32, np.float32).view(U32)
    return _summed(r ^ x)


@_in_batches
def fp64(seeds: Any, rounds: int) -> Any:
    x, y, z = _draw(seeds, rounds)
    bits = (10 + (z & 31)).astype(U64)
    p, q, s = (high.astype(U64) << U64(32) | low for high, low in ((x, y), (y, z), (z, x)))
    product = ((p >> (U64(64) - bits) | U64(1)) * (q >> (U64(12) + bits) | U64(1))).astype(np.int64)
    addend = (s >> U64(12)).astype(np.int64) - (p >> U64(13)).astype(np.int64)
    r = _scaled(x, product, addend, (y & 511).astype(np.int32) - 256, np.float64).view(U64)
    return _summed(stir((r >> U64(32)).astype(U32) ^ x) + r.astype(U32))


def _cells(which: Any, values: Any) -> Any:
    cells = np.zeros(values.shape[1], U32)
    for number, operation in enumerate((np.add, np.subtract, np.bitwise_xor, np.maximum)):
        chosen = which & 3 == number
        operation.at(cells, which[chosen], values[chosen])
    return cells


def atomics(seeds: Any, rounds: int) -> Any:
    x, y, z = _draw(seeds, rounds)
    lanes = U32(len(seeds))
    return stir(_cells(x % lanes, y)) + _cells(x // lanes % lanes, z)


@_in_batches
def shuffle(seeds: Any, rounds: int) -> Any:
    x, y, z = (each.reshape(rounds, -1, _WARP) for each in _draw(seeds, rounds))
    lane, by = np.arange(_WARP), np.arange(rounds)[:, None, None] % _WARP
    warps = np.arange(0, x.size, _WARP).reshape(rounds, -1, 1)

    def taken(values: Any, source: Any) -> Any:
        """A lane whose source is outside the warp keeps its own value."""
        return values.take(warps + np.where((source >= 0) & (source < _WARP), source, lane))

    r = stir(taken(x, y & 31))
    for values, source in ((y, lane ^ by), (z, lane - by), (x, lane + by)):
        r = stir(r ^ taken(values, source))
    ballot = ((z & 1) << lane.astype(U32)).sum(axis=2, dtype=U32, keepdims=True)
    return _summed(r ^ ballot).reshape(-1)
