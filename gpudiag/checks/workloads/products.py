"""Sums of products, on the FP32 units or the tensor cores: the heaviest work that is still exact.

All factors are integers, and no partial sum reaches 2^23, so the order of summation, truncation
inside a tensor core and the use of FMA make no difference.
"""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudiag.checks.workloads.blocks import LANES
from gpudiag.checks.workloads.patterns import stir

MOST_ROUNDS = 2048  # for products that cancel; otherwise only 2 rounds stay exact
_WARPS = LANES // 32


@dataclass(frozen=True)
class Products:
    inputs: Any
    gains: Any  # what a round adds to each of a lane's 32 totals
    kind: Any  # the dtype of the totals
    operations: int  # per block and round

    def answers(self, rounds: int, laps: int) -> Any:
        digest = np.zeros(self.gains.shape[1], np.uint32)
        for lap in range(laps):
            for total in (lap + rounds * self.gains).astype(self.kind).view(np.uint32):
                digest = stir(digest ^ total)
        return digest


def _integers(rng: random.Random, most: int, *shape: int) -> Any:
    words = np.frombuffer(rng.randbytes(4 * int(np.prod(shape))), np.uint32).astype(np.int64)
    return (words % (2 * most + 1) - most).reshape(shape)


def outer(rng: random.Random, lanes: int = LANES) -> Products:
    """Inputs for `products` in units.cl. The second product cancels nearly all of the first."""
    a, b = _integers(rng, 1023, 4, lanes), _integers(rng, 2047, 8, lanes)
    inputs = np.concatenate([a, b, 1 - b]).astype(np.float32)
    return Products(inputs, np.repeat(a, 8, axis=0), np.float32, 2 * 64 * lanes)


def matrices(rng: random.Random, name: str, *, cancelling: bool) -> Products:
    """Inputs for tensor.cu. With `cancelling`, a fault that ignores the sign cancels out too."""
    both = _integers(rng, 126 if name == "int8" else 255, _WARPS, 6, 16, 16)
    if cancelling:
        both[:, 4:] = np.eye(16, dtype=np.int64) - both[:, 2:4]
    by_columns = both[:, 2:4] + both[:, 4:]
    totals = both[:, :2, None] @ by_columns[:, None].swapaxes(-1, -2)
    gains = totals.reshape(_WARPS, 32, 32).swapaxes(0, 1).reshape(32, LANES)
    if name == "bf16":  # the upper half of a float32
        inputs = (both.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    else:
        inputs = both.astype(np.int8 if name == "int8" else np.float16)
    kind = np.int32 if name == "int8" else np.float32
    return Products(inputs, gains, kind, 8 * 2 * 16**3 * _WARPS)
