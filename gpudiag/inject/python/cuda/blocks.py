"""Where a buffer can lie: in a block between unmapped addresses, or in a cell of a slab."""

from __future__ import annotations

import bisect
import ctypes
from collections import deque

from ....launch.record import Guard
from ...events import Allocation, Place
from . import driver

GUARD = 1 << 30  # of unmapped addresses on each side
CELL_CANARY = 256
_DEVICE, _PINNED, _READ_WRITE = 1, 1, 3


class Block:
    """Memory from `start` to `end`, and the buffer that it holds, or last held."""

    __slots__ = (
        *("address", "allocated", "has_front", "end", "freed", "handle", "mapped", "queue"),
        *("reach", "reuse_from", "shared_with", "size", "start", "stream", "usual", "waste"),
    )

    def __init__(self, start: int, nbytes: int, handle: int = 0, reach: int = 0) -> None:
        self.start, self.end = start, start + nbytes
        self.handle = handle  # of its physical memory; 0 where it is not fenced
        self.reach = reach  # of the unmapped addresses
        self.mapped = not handle
        self.address, self.size = start, nbytes
        self.waste = 0  # bytes that count against the budget
        self.usual = False  # on the default stream alone, and with no gap to the fence
        self.stream: int | None = None  # None where work on any stream may use it
        self.shared_with: set[int] | None = None  # other streams
        self.queue: deque[Block] | None = None  # where it waits when it is free
        self.allocated: Place | None = None
        self.freed: Place | None = None
        self.reuse_from = 0  # by the count of allocations; 0 while it is in use
        self.has_front = False  # a canary before it

    def allocation(self, edge: Guard) -> Allocation:
        guard: Guard = "none" if not self.handle else edge if self.mapped else "freed"
        span = self.start - self.reach, self.end + self.reach
        freed = None if self.mapped else self.freed
        return Allocation(self.address, self.size, guard, span, self.allocated, freed)


class AddressSpace:
    """One device's virtual memory. Its context must be current."""

    def __init__(self, device: int) -> None:
        self._kind = driver.AllocationProperties(_PINNED, 0, _DEVICE, device)
        self.granule = driver.ask("cuMemGetAllocationGranularity", ctypes.byref(self._kind), 0)
        self.users = [device]  # peer access is not inherited by mapped memory

    def create(self, nbytes: int) -> Block:
        handle = driver.ask("cuMemCreate", nbytes, ctypes.byref(self._kind), 0)
        for reach in (GUARD, self.granule):  # address space may be limited, as by ulimit -v
            if base := driver.ask_or_none("cuMemAddressReserve", nbytes + 2 * reach, 0, 0, 0):
                return Block(base + reach, nbytes, handle, reach)
        driver.call("cuMemRelease", handle)
        raise driver.CudaError("cuMemAddressReserve", driver.OUT_OF_MEMORY)

    def map(self, block: Block) -> None:
        driver.call("cuMemMap", block.start, block.end - block.start, 0, block.handle, 0)
        block.mapped = True
        self.allow(block)

    def allow(self, block: Block) -> None:
        each = [driver.Access(_DEVICE, device, _READ_WRITE) for device in self.users]
        access = (driver.Access * len(each))(*each)
        driver.call("cuMemSetAccess", block.start, block.end - block.start, access, len(each))

    def unmap(self, block: Block) -> None:
        driver.call("cuMemUnmap", block.start, block.end - block.start)
        block.mapped = False

    def destroy(self, block: Block) -> None:
        if block.mapped:
            self.unmap(block)
        driver.call("cuMemRelease", block.handle)
        whole = block.end - block.start + 2 * block.reach
        driver.call("cuMemAddressFree", block.start - block.reach, whole)

    def cells(self, nbytes: int) -> list[Block]:
        count = max(4, min(256, self.granule // nbytes))
        slab = driver.ask("cuMemAlloc_v2", count * nbytes)
        return [Block(slab + number * nbytes, nbytes) for number in range(count)]


class Index:
    """Blocks by address."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self.blocks: dict[int, Block] = {}

    def add(self, block: Block) -> None:
        self.blocks[block.start - block.reach] = block
        bisect.insort(self._starts, block.start - block.reach)

    def remove(self, block: Block) -> None:
        del self._starts[bisect.bisect_left(self._starts, block.start - block.reach)]
        del self.blocks[block.start - block.reach]

    def find(self, address: int) -> Block | None:
        after = bisect.bisect_right(self._starts, address)
        for start in self._starts[after - 1 : after]:  # another thread may be removing some
            if (block := self.blocks.get(start)) and start <= address < block.end + block.reach:
                return block
        return None
