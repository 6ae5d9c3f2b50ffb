"""OpenCL buffers, plain and fenced."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from gpudiag.backends.opencl import api
from gpudiag.backends.protocol import MARGIN, Edge, Fence, Fenced, Pinned, margin_offsets
from gpudiag.standalone.opencl import HostBuffer, SubBuffer


@dataclass
class OpenclBuffer:
    memory: Any
    nbytes: int
    offset: int = 0  # only margins, which no kernel is given, have one
    owned: tuple[Any, ...] = ()  # the memory objects to release with it
    unmap: Callable[[], None] | None = None  # frees the host pages behind those objects

    def free(self) -> None:
        with api.calling("clReleaseMemObject"):
            for memory in self.owned:
                memory.release()
        if self.unmap:
            self.unmap()
        self.owned, self.unmap = (), None


def alloc(context: Any, nbytes: int) -> OpenclBuffer:
    with api.calling("clCreateBuffer"):
        memory = cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
    return OpenclBuffer(memory, nbytes, owned=(memory,))


def alloc_pinned(context: Any, queue: Any, nbytes: int) -> Pinned:
    """OpenCL has no word for it, but vendors pin a buffer of this kind."""
    with api.calling("clCreateBuffer"):
        memory = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
    with api.calling("clEnqueueMapBuffer"):
        both = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(queue, memory, both, 0, (nbytes,), "uint8")

    def free() -> None:
        with api.calling("clEnqueueUnmapMemObject"):
            mapped.base.release(queue).wait()
            memory.release()

    return Pinned(memoryview(mapped), free)


def alloc_fenced(queue: Any, nbytes: int, edge: Edge, fence: Fence) -> Fenced:
    with api.calling("clCreateBuffer"):
        if fence is Fence.CANARY:
            part = SubBuffer(queue, nbytes, margin=MARGIN)
            margins = {
                side: OpenclBuffer(part.whole, MARGIN, part.before + offset)
                for side, offset in margin_offsets(part).items()
            }
            return Fenced(
                OpenclBuffer(part.argument, nbytes, 0, (part.argument, part.whole)), margins
            )
        host = HostBuffer(queue, nbytes, mmap.PAGESIZE, edge=edge, margin=MARGIN)
        ((side, offset),) = margin_offsets(host).items()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        margin = cl.Buffer(queue.context, flags, hostbuf=host.view(offset, MARGIN))
    buffer = OpenclBuffer(host.argument, nbytes, 0, (host.argument, margin), host.free)
    return Fenced(buffer, {side: OpenclBuffer(margin, MARGIN)})
