"""Known bytes beside a buffer, which show a write where the fence cannot reach."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from ....launch.record import FRAMEWORK_ALIGNMENT
from ....standalone.buffers import UNTYPED_CANARY
from . import driver
from .blocks import Block

WIDTH = 256
_ON_ITS_WAY = bytes([0x3C])  # in a slot that its copy has not reached
_SLOTS = 1024
Hit = tuple[Block, int, int]  # and the offsets of the nearest and the farthest byte written


def after(block: Block) -> tuple[int, int]:
    """Return the address and length of the canary that is written when a buffer is allocated."""
    end = block.address + block.size
    return end, min(WIDTH, block.end - end)


def before(block: Block) -> tuple[int, int]:
    """This canary is written when one of the user's kernels is first given the buffer."""
    length = min(WIDTH, block.address - block.start)
    return block.address - length, length


def _value(block: Block) -> int:
    """It differs from block to block, so that no value which a kernel writes is always missed."""
    return UNTYPED_CANARY[block.start // FRAMEWORK_ALIGNMENT % len(UNTYPED_CANARY)]


def arm(stream: int, block: Block, side: Callable[[Block], tuple[int, int]]) -> None:
    address, length = side(block)
    if length:
        driver.call("cuMemsetD8Async", address, _value(block), length, stream)


def is_padding(hit: Hit) -> bool:
    """Without the fence, those bytes would belong to no other buffer."""
    block, _, farthest = hit
    return 0 <= farthest < -(-block.size // FRAMEWORK_ALIGNMENT) * FRAMEWORK_ALIGNMENT


class Audit:
    """Canaries are copied to the host in their stream's order, and looked at once there."""

    def __init__(self) -> None:
        self._pinned = [driver.PinnedMemory(_SLOTS * WIDTH)]
        self._free = [(self._pinned[0], at) for at in range(0, _SLOTS * WIDTH, WIDTH)]
        self._pending: list[tuple[tuple[driver.PinnedMemory, int], int, int, int, Block, Any]] = []

    def request(self, block: Block, stream: int) -> None:
        for address, length in (
            (after(block), before(block)) if block.has_front else (after(block),)
        ):
            if length:
                if not self._free:  # the GPU is far behind
                    self._pinned.append(more := driver.PinnedMemory(_SLOTS * WIDTH))
                    self._free += [(more, at) for at in range(0, _SLOTS * WIDTH, WIDTH)]
                pinned, at = slot = self._free.pop()
                pinned.data[at : at + length] = _ON_ITS_WAY * length
                driver.call("cuMemcpyDtoHAsync_v2", pinned.address + at, address, length, stream)
                held = block.address, block.size, block.allocated
                self._pending.append((slot, length, address - block.address, stream, block, held))

    def hits(self, *, all_arrived: bool = False) -> list[Hit]:
        hits, behind = [], set()
        pending, self._pending = self._pending, []
        for entry in pending:
            (pinned, at), length, offset, stream, block, held = entry
            expected = bytes([_value(block)]) + (b"" if all_arrived else _ON_ITS_WAY)
            found = _ON_ITS_WAY if stream in behind else pinned.data[at : at + length]
            if rest := found.lstrip(expected):
                ends = offset + length - len(rest), offset + len(found.rstrip(expected)) - 1
                nearest, farthest = ends[::-1] if offset < 0 else ends
                block = copy.copy(block)  # which may hold another buffer by now
                (block.address, block.size, block.allocated), block.mapped = held, True
                hits.append((block, nearest, farthest))
            elif _ON_ITS_WAY in found:
                behind.add(stream)
                self._pending.append(entry)
                continue
            self._free.append(entry[0])
        return hits

    @property
    def backlog(self) -> int:
        return len(self._pending)
