"""Keeping the boxes whose score passes a threshold, in four launches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudiag.backends.protocol import Argument, Buffer

THRESHOLD = np.float32(0.5)
POISON = 0xA5
SCRATCH = ("flags", "places", "sums", "starts", "kept")


@dataclass(frozen=True)
class Phase:
    kernel: str
    blocks: int
    arguments: tuple[Argument, ...]
    writes: tuple[str, ...]


def reference(count: int, width: int, block: int, seed: int) -> dict[str, NDArray[Any]]:
    """Seeded boxes, and what each buffer must hold after the last phase."""
    boxes = np.random.default_rng(seed).random((count, width), np.float32)
    blocks = max(1, -(-count // block))  # CUDA refuses an empty grid
    flags = (boxes[:, 1] > THRESHOLD).astype(np.int32)
    by_block = np.pad(flags, (0, blocks * block - count)).reshape(blocks, block)
    sums = by_block.sum(axis=1, dtype=np.int32)
    return {
        "boxes": boxes.ravel(),
        "flags": flags,
        "places": (by_block.cumsum(axis=1, dtype=np.int32) - by_block).ravel()[:count],
        "sums": sums,
        "starts": np.concatenate(([0], sums.cumsum())).astype(np.int32),
        "kept": boxes[flags == 1].ravel(),
    }


def phases(count: int, width: int, block: int, buffers: Mapping[str, Buffer]) -> Iterator[Phase]:
    blocks, n, w = max(1, -(-count // block)), np.int32(count), np.int32(width)
    boxes, flags, places, sums, starts, kept = (buffers[name] for name in ("boxes", *SCRATCH))
    yield Phase("flag", blocks, (boxes, n, w, THRESHOLD, flags), ("flags",))
    yield Phase("scan_blocks", blocks, (flags, n, places, sums), ("places", "sums"))
    yield Phase("scan_sums", blocks // block + 1, (sums, np.int32(blocks), starts), ("starts",))
    yield Phase("scatter", blocks, (boxes, n, w, flags, places, starts, kept), ("kept",))


def poisoned(content: bytes, nbytes: int) -> bytes:
    return content.ljust(nbytes, bytes([POISON]))


def first_difference(found: bytes, wanted: bytes) -> int | None:
    """Return the index of the first 4-byte element that differs, or None."""
    if found == wanted:
        return None
    return int(np.argmax(np.frombuffer(found, np.uint32) != np.frombuffer(wanted, np.uint32)))
