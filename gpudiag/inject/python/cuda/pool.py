"""One device's allocator.

A free block waits in a queue for its size and stream, since work that is still queued there may be
using it, and is not taken again until some other allocations have gone by.

`allocate` and `free` run for every tensor, so their usual path calls nothing and holds no lock:
whoever pops a block from its queue owns it.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable

from ..event_writer import EventWriter
from ..places import here
from . import canaries, driver
from .blocks import CELL_CANARY, AddressSpace, Block, Index

ALIGN = 16
_NO_TIMING = 2  # a flag of cuEventCreate
WAIT = 64  # allocations
_LARGEST_CELL = 1 << 20  # a larger buffer wastes little in a block, and always gets one
# To unmap and map again costs a hundred times the rest. So it is done at each free for this many
# allocations, and then once in as many.
_UNMAPPING = 1000
_MOST_SHAPES, _LONGEST_BACKLOG = 1 << 16, 512


class Pool:
    def __init__(self, device: int, context: int, events: EventWriter, index: Index) -> None:
        self.device, self.context, self._events, self._index = device, context, events, index
        self.on_hit: Callable[[canaries.Hit], None] = lambda hit: None
        self.lock = threading.RLock()
        with driver.within(context):
            self.space, self._audit = AddressSpace(device), canaries.Audit()
            free = _free_bytes()
        self._budget = (
            free // 8 if events.settings.budget is None else events.settings.budget
        )  # what is left of it
        self._reserve, self._watched = free // 16, events.settings.names_kernels
        self._queues: dict[tuple[int, int | None, bool], deque[Block]] = {}
        # By size: the queue on the default stream, and the offset, of those that leave no gap.
        self._usual: dict[int, tuple[deque[Block], int]] = {}
        self.live: dict[int, Block] = {}
        self.allocations = self.unfenced = self.live_bytes = self.peak_bytes = self.held_bytes = 0
        self._unmap_from = 0  # by the count of allocations

    def allocate(self, size: int, stream: int | None) -> int:
        """Raises CudaError."""
        self.allocations += 1
        try:
            queue, offset = self._usual[size]
            if stream != 0 or offset > self._budget or queue[0].reuse_from > self.allocations:
                raise LookupError
            block = queue.popleft()
            if not block.mapped:
                queue.appendleft(block)
                raise LookupError
            block.address, block.size, block.waste = block.start + offset, size, offset
            block.usual, block.allocated = True, here() if self._watched else None
        except LookupError:
            if stream and driver.is_capturing(stream):
                return self._for_a_graph(size)
            with self.lock, driver.within(self.context):
                block = self._allocate_slowly(size, stream)
        block.reuse_from, block.has_front = 0, False
        self.live[block.address] = block
        self._budget -= block.waste
        self.live_bytes += size
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes = self.live_bytes
        return block.address

    def _shape(self, size: int) -> tuple[int, int, bool]:
        """Return the block's size, the buffer's offset in it, and whether it is fenced."""
        granule, align = self.space.granule, self._events.settings.align or ALIGN
        count = -(-size // granule)
        step = max(1, 1 << count.bit_length() >> 4)  # so that sizes which vary can share blocks
        nbytes = -(-count // step) * step * granule
        if size <= _LARGEST_CELL and nbytes - size > self._budget:
            return max(512, 1 << (size + CELL_CANARY - 1).bit_length()), 0, False
        return (
            nbytes,
            0 if self._events.settings.edge == "start" else (nbytes - size) // align * align,
            True,
        )

    def _allocate_slowly(self, size: int, stream: int | None) -> Block:
        nbytes, offset, fenced = self._shape(size)
        queue = self._queues.setdefault((nbytes, stream, fenced), deque())
        block = self._reused(queue, hurry=not fenced) or self._created(queue, nbytes, fenced)
        if not block.mapped:
            self.space.map(block)
        has_gap = offset + size < nbytes
        block.address, block.size, block.stream = block.start + offset, size, stream
        block.waste, block.usual = nbytes - size if fenced else 0, stream == 0 and not has_gap
        block.allocated = here() if self._watched or has_gap else None
        self.unfenced += not fenced
        if block.usual and len(self._usual) < _MOST_SHAPES:
            self._usual[size] = queue, offset
        if has_gap:
            canaries.arm(stream or 0, block, canaries.after)
            if stream is None:
                driver.call("cuStreamSynchronize", 0)
        return block

    def _reused(self, queue: deque[Block], *, hurry: bool) -> Block | None:
        with contextlib.suppress(IndexError):
            crowded = self.held_bytes - self.live_bytes > 3 * self._reserve
            if hurry or crowded or queue[0].reuse_from <= self.allocations:
                return queue.popleft()
        return None

    def _created(self, queue: deque[Block], nbytes: int, fenced: bool) -> Block:
        # Libraries allocate for themselves too, and cannot ask the pool to give way.
        if _free_bytes() < nbytes + self._reserve and any(self._queues.values()):
            self.release_idle()
        first, *rest = [self.space.create(nbytes)] if fenced else self.space.cells(nbytes)
        for block in (first, *rest):
            block.queue = queue
            self._index.add(block)
        for block in rest:
            block.reuse_from = -1
        queue.extend(rest)
        self.held_bytes += nbytes if fenced else 0
        return first

    def _for_a_graph(self, size: int) -> int:
        """Allocate memory that is never freed, since a graph keeps its addresses."""
        self._events.coverage_gap("graph")
        self.unfenced += 1
        with driver.within(self.context):
            return driver.ask("cuMemAlloc_v2", size)

    def free(self, address: int) -> None:
        """Raises CudaError."""
        if block := self.live.pop(address, None):
            self.live_bytes -= block.size
            self._budget += block.waste
            block.freed = None
            if (block.usual and self.allocations < self._unmap_from) or self._free_slowly(block):
                block.reuse_from = self.allocations + WAIT
                block.queue.append(block)  # type: ignore[union-attr]

    def record_stream(self, address: int, stream: int) -> None:
        """Note that work on another stream uses the buffer too."""
        if (block := self.live.get(address)) and stream != block.stream:
            block.shared_with, block.usual = {*(block.shared_with or ()), stream}, False

    def _free_slowly(self, block: Block) -> bool:
        """Return False if the block can never be used again."""
        stream, others = block.stream or 0, block.shared_with or ()
        with self.lock, driver.within(self.context):
            if any(map(driver.is_capturing, (stream, *others))):
                return False
            if block.stream is None:
                driver.call("cuCtxSynchronize")
            for other in others:
                driver.call("cuStreamSynchronize", other)
            block.shared_with = None
            self._audit.request(block, stream)
            if block.has_front:  # so one of the user's kernels knows its address
                block.freed = here()
            if block.stream is None:
                driver.call("cuStreamSynchronize", 0)
            if block.handle and self.allocations >= self._unmap_from:
                self._unmap_from = self.allocations + (
                    _UNMAPPING if self.allocations > _UNMAPPING else 0
                )
                block.freed = here()
                if self._watched:  # then only copies can be under way, which soon end
                    driver.call("cuStreamSynchronize", stream)
                if not driver.attempt("cuStreamQuery", stream):
                    self.space.unmap(block)
            if stuck := self._audit.backlog > _LONGEST_BACKLOG:
                driver.call("cuCtxSynchronize")
            for hit in self._audit.hits(all_arrived=stuck):
                self.on_hit(hit)
        return True

    def unmap_now(self, block: Block) -> None:
        """Unmap a free block whose address a kernel is being given."""
        assert block.queue is not None
        with self.lock, driver.within(self.context), contextlib.suppress(ValueError):
            block.queue.remove(block)
            driver.call("cuCtxSynchronize")
            self.space.unmap(block)
            block.queue.append(block)

    def owns(self, block: Block) -> bool:
        return any(block.queue is queue for queue in list(self._queues.values()))

    def release_idle(self) -> None:
        with self.lock, driver.within(self.context):
            idle = []
            for (_, _, fenced), queue in list(self._queues.items()):
                with contextlib.suppress(IndexError):
                    while fenced:
                        idle.append(queue.popleft())
            driver.call("cuCtxSynchronize")
            for block in idle:
                self._index.remove(block)
                self.space.destroy(block)
                self.held_bytes -= block.end - block.start

    def open_to(self, device: int) -> None:
        if not driver.ask_or_none("cuDeviceCanAccessPeer", device, self.device):
            return
        with self.lock, driver.within(self.context):
            self.space.users.append(device)
            for block in list(self._index.blocks.values()):
                if block.handle and block.mapped and self.owns(block):
                    self.space.allow(block)

    def last_audit(self, patience_s: float) -> None:
        """A program may end while a kernel runs, so the wait is bounded."""
        limit = time.monotonic() + patience_s
        with self.lock, driver.within(self.context):
            event, query = driver.ask_or_none("cuEventCreate", _NO_TIMING), ("cuStreamQuery", 0)
            if event and not driver.attempt("cuCtxRecordEvent", self.context, event):
                query = "cuEventQuery", event  # of every stream, from driver 555 on
            while driver.attempt(*query) == driver.NOT_READY:
                if time.monotonic() > limit:
                    self._events.coverage_gap("still-running")
                    return
                time.sleep(0.001)
            driver.call("cuCtxSynchronize")
            for block in list(self.live.values()):
                self._audit.request(block, 0)
            driver.call("cuCtxSynchronize")
            for hit in self._audit.hits(all_arrived=True):
                self.on_hit(hit)


def _free_bytes() -> int:
    return driver.ask("cuMemGetInfo_v2", ctypes.byref(ctypes.c_uint64()))
