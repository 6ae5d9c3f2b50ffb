"""The process's fenced memory, which all its frameworks share, and the report of a fault in it."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import uuid
from dataclasses import replace

from ...events import Fault, FenceStarted, LaunchRecord, PaddingWrite, Place
from .. import fence
from ..event_writer import EventWriter
from . import callbacks, canaries, cupti, driver
from .blocks import Block, Index
from .pool import Pool
from .watcher import LaunchWatcher

_CAN_MAP, _MEMORY_TYPE = 102, 2
_LAST_WAIT_S = 5.0


class Memory:
    def __init__(self, events: EventWriter) -> None:
        self.events, self.faulted = events, False
        self.pools: dict[int, Pool | None] = {}  # None for a device that cannot be fenced
        self._uuids: dict[int, str] = {}
        self._index, self._lock = Index(), threading.RLock()
        self._watcher: LaunchWatcher | None = None
        self._started = self._is_over = False
        callbacks.shield(Lease.__del__)
        fence.at_the_end.append(self._finish)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """A forked child may free its parent's buffers, and cannot use the driver."""
        for pool in filter(None, self.pools.values()):
            pool.live.clear()
            pool.lock = threading.RLock()
        self.pools, self._watcher = {}, None

    def start(self) -> None:
        """Start watching launches when the framework starts CUDA: until then a program may fork."""
        self.events.uses_cuda = True
        with self._lock:
            if self.events.settings.names_kernels and not self._started:
                self._started = True
                try:
                    self._watcher = LaunchWatcher(self)
                except cupti.NoCupti as why:
                    self.events.coverage_gap(*why.args)
                except OSError:  # there is no driver, as the program will find
                    return

    @staticmethod
    def can_fence(device: int) -> bool:
        driver.call("cuInit", 0)
        return bool(driver.ask("cuDeviceGetAttribute", _CAN_MAP, device))

    def pool(self, device: int) -> Pool | None:
        """Raises CudaError."""
        with self._lock:
            if device not in self.pools:
                self.start()
                self.pools[device] = self._new_pool(device) if self.can_fence(device) else None
                if not self.pools[device]:
                    self.events.coverage_gap("no-mapping")
            return self.pools[device]

    def _new_pool(self, device: int) -> Pool:
        context = driver.ask("cuDevicePrimaryCtxRetain", device)
        pool, name = Pool(device, context, self.events, self._index), (ctypes.c_char * 16)()
        driver.call("cuDeviceGetUuid", name, device)
        self._uuids[device] = str(uuid.UUID(bytes=name.raw))
        pool.on_hit = self.hit
        for other in filter(None, self.pools.values()):
            other.open_to(device)
            pool.open_to(other.device)
        self.events.write(FenceStarted())
        return pool

    def allocate(self, device: int, size: int, stream: int | None) -> Lease | None:
        """Return None where the framework is to use its own allocator, and raise its own error."""
        try:
            pool = self.pool(device) if size and not self._is_over else None
            return Lease(self, pool, pool.allocate(size, stream)) if pool else None
        except driver.CudaError as error:
            if error.code == driver.OUT_OF_MEMORY:
                self.events.coverage_gap("out-of-memory")
            else:
                self.on_own_error(error)
            return None

    def free(self, pool: Pool, address: int) -> None:
        if not self._is_over:
            try:
                pool.free(address)
            except driver.CudaError as error:
                self.on_own_error(error)

    def find(self, address: int, ask_the_driver: bool) -> Block | None:
        block = self._index.find(address)
        if block or not ask_the_driver:
            return block
        kind, size = ctypes.c_uint(), ctypes.c_uint64()
        if driver.attempt("cuPointerGetAttribute", ctypes.byref(kind), _MEMORY_TYPE, address):
            return None
        start = driver.ask_or_none("cuMemGetAddressRange_v2", ctypes.byref(size), address)
        return Block(start, size.value) if start else None

    def unmap_now(self, block: Block) -> None:
        if block.handle and block.mapped:
            for pool in filter(None, list(self.pools.values())):
                if pool.owns(block):
                    pool.unmap_now(block)

    def _count(self) -> None:
        pools = [pool for pool in self.pools.values() if pool]
        self.events.counts["allocations"] = sum(pool.allocations for pool in pools)
        self.events.counts["unfenced"] = sum(pool.unfenced for pool in pools)
        self.events.counts["launches"] = self._watcher.launches if self._watcher else 0

    def _first_fault(self, fault: Fault) -> None:
        self.faulted, edge = True, self.events.settings.edge
        fenced = tuple(b.allocation(edge) for b in list(self._index.blocks.values()) if b.handle)
        device = self._uuids.get(driver.ask_or_none("cuCtxGetDevice") or 0)
        self._count()
        self.events.fault(replace(fault, fenced=fenced, device=device))

    def sticky_error(
        self,
        code: int,
        place: Place | None = None,
        record: LaunchRecord | None = None,
        in_graph: bool = False,
    ) -> None:
        if not self.faulted:
            if self._watcher and not (place or record or in_graph):
                place, record = self._watcher.suspect()
            self._first_fault(Fault("error", driver.error_name(code), record, place, in_graph))

    def hit(
        self, hit: canaries.Hit, place: Place | None = None, record: LaunchRecord | None = None
    ) -> None:
        if self.faulted:
            return
        block, offset, _ = hit
        culprit = block.allocation(self.events.settings.edge)
        # The user's kernels are caught with their launch, so this was a library's or a copy.
        padding = not record and canaries.is_padding(hit)
        if padding and self._watcher:
            if self.events.is_new(("padding", block.allocated)):
                self.events.write(PaddingWrite(culprit, offset))
            return
        self._first_fault(Fault("canary", "", record, place, False, culprit, offset, padding))
        if not self._is_over:
            self.events.stop("a kernel has written outside a buffer")

    def on_own_error(self, error: Exception) -> None:
        """One of the agent's own calls may be the first to hear of the program's fault."""
        if isinstance(error, driver.CudaError) and error.code in driver.STICKY:
            self.sticky_error(error.code)
        elif not self.faulted:
            self.events.coverage_gap("agent-error", f"{type(error).__name__}: {error}")

    def _finish(self) -> None:
        self._is_over = True
        if self._watcher:
            self._watcher.stop()
        for pool in filter(None, list(self.pools.values())):
            try:
                if not self.faulted:
                    pool.last_audit(_LAST_WAIT_S)
            except driver.CudaError as error:
                self.on_own_error(error)
        if self.pools:
            self._count()


class Lease:
    """A buffer, which is freed when this is."""

    def __init__(self, memory: Memory, pool: Pool, address: int) -> None:
        self._memory, self._pool, self.address = memory, pool, address
        self.keeps: object = None

    def __del__(self) -> None:
        self._memory.free(self._pool, self.address)


@functools.cache
def shared(events: EventWriter) -> Memory:
    return Memory(events)
