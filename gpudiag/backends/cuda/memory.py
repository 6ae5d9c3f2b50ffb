"""CUDA buffers, plain and fenced."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpudiag.backends.cuda import api
from gpudiag.backends.protocol import MARGIN, Buffer, Edge, Fence, Fenced, Pinned, margin_offsets
from gpudiag.standalone.buffers import GuardedBuffer


@dataclass
class CudaBuffer:
    address: int
    nbytes: int
    release: Callable[[], object] | None = None  # None for a view of another buffer's memory

    def free(self) -> None:
        if self.release:
            self.release()
            self.release = None


def address_of(buffer: Buffer) -> int:
    assert isinstance(buffer, CudaBuffer)
    return buffer.address


def alloc(nbytes: int) -> CudaBuffer:
    address = int(api.call("cuMemAlloc", nbytes))
    return CudaBuffer(address, nbytes, lambda: api.call("cuMemFree", address))


def alloc_pinned(nbytes: int) -> Pinned:
    address = int(api.call("cuMemHostAlloc", nbytes, 0))
    view = memoryview((ctypes.c_char * nbytes).from_address(address)).cast("B")
    return Pinned(view, lambda: api.call("cuMemFreeHost", address))


def alloc_fenced(device: Any, nbytes: int, edge: Edge, fence: Fence) -> Fenced:
    from gpudiag.standalone import cuda

    guarded: GuardedBuffer
    if fence is Fence.UNMAPPED:
        reach = cuda.page_size(device, api.call)
        guarded = cuda.MappedBuffer(device, nbytes, reach, api.call, edge=edge, margin=MARGIN)
    else:
        guarded = cuda.PlainBuffer(device, nbytes, api.call, margin=MARGIN)
    margins = {
        side: CudaBuffer(guarded.address + offset, MARGIN)
        for side, offset in margin_offsets(guarded).items()
    }
    return Fenced(CudaBuffer(guarded.address, nbytes, guarded.free), margins)
