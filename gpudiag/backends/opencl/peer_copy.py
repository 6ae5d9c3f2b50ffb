"""Copies from one OpenCL device to another, in a context that has both."""

import pyopencl as cl

from gpudiag.backends.opencl import api, memory
from gpudiag.backends.opencl.context import handle_of
from gpudiag.backends.opencl.stream import OpenclStream
from gpudiag.model.device import Device


class OpenclPeerCopy:
    direct: bool | None = None
    timed_copies = 1  # the driver moves the source to the other device, and may leave it there

    def __init__(self, first: Device, second: Device, nbytes: int) -> None:
        handles = [handle_of(first), handle_of(second)]
        with api.calling("clCreateContext"):
            context = cl.Context(handles)
        self._streams = [OpenclStream(context, handle) for handle in handles]
        self._buffers = [memory.alloc(context, nbytes) for _ in handles]

    def write(self, side: int, data: bytes) -> None:
        self._streams[side].write(self._buffers[side], data)

    def read(self, side: int) -> bytes:
        return self._streams[side].read(self._buffers[side])

    def send(self, side: int, times: int = 1) -> None:
        stream = self._streams[1 - side]
        for _ in range(times):
            stream.copy(self._buffers[1 - side], self._buffers[side])
        stream.synchronize()
