"""OpenCL queues and events."""

from collections.abc import Callable
from typing import Any

import pyopencl as cl

from gpudiag.backends.opencl import api
from gpudiag.backends.opencl.memory import OpenclBuffer
from gpudiag.backends.opencl.module import OpenclKernel
from gpudiag.backends.protocol import Argument, Buffer, Dim3, Event, Kernel, Pinned, dim3

_COMPLETE = cl.command_execution_status.COMPLETE


class OpenclEvent:
    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def done(self) -> bool:
        with api.calling("clGetEventInfo"):
            status = self.handle.command_execution_status
        if status < 0:
            raise api.failure("clGetEventInfo", status)
        return bool(status == _COMPLETE)

    def synchronize(self) -> None:
        with api.calling("clWaitForEvents"):
            self.handle.wait()


class OpenclStream:
    def __init__(self, context: Any, device: Any = None) -> None:
        with api.calling("clCreateCommandQueue"):
            self.queue = cl.CommandQueue(context, device)
        self._last: OpenclEvent | None = None
        self._transfers: list[object] = []  # pyopencl waits for a copy when its event is dropped

    def _submitted(self, handle: Any) -> OpenclEvent:
        """Flush after each command, or polling and other queues may wait for it for ever."""
        self._last = OpenclEvent(handle)
        with api.calling("clFlush"):
            self.queue.flush()
        return self._last

    def launch(
        self, kernel: Kernel, grid: int | Dim3, block: int | Dim3, *args: Argument, shared: int = 0
    ) -> None:
        """`shared` bytes of local memory, if any, are the kernel's last argument."""
        assert isinstance(kernel, OpenclKernel)
        values = [_as_value(argument) for argument in args]
        with api.calling("clSetKernelArg"):
            for index, value in enumerate([*values, cl.LocalMemory(shared)] if shared else values):
                kernel.handle.set_arg(index, value)
        local = dim3(block)
        threads = tuple(blocks * size for blocks, size in zip(dim3(grid), local, strict=True))
        with api.calling("clEnqueueNDRangeKernel"):
            event = cl.enqueue_nd_range_kernel(self.queue, kernel.handle, threads, local)
        self._submitted(event)

    def write(self, buffer: Buffer, data: bytes) -> None:
        assert isinstance(buffer, OpenclBuffer)
        with api.calling("clEnqueueWriteBuffer"):
            cl.enqueue_copy(self.queue, buffer.memory, data, dst_offset=buffer.offset)
        self.synchronize()  # a blocking write promises only that `data` has been read

    def read(self, buffer: Buffer) -> bytes:
        assert isinstance(buffer, OpenclBuffer)
        data = bytearray(buffer.nbytes)
        with api.calling("clEnqueueReadBuffer"):
            cl.enqueue_copy(self.queue, data, buffer.memory, src_offset=buffer.offset)
        return bytes(data)

    def upload(self, target: Buffer, source: Pinned) -> None:
        self._transfer("clEnqueueWriteBuffer", _as_value(target), source.view, is_blocking=False)

    def download(self, target: Pinned, source: Buffer) -> None:
        self._transfer("clEnqueueReadBuffer", target.view, _as_value(source), is_blocking=False)

    def copy(self, target: Buffer, source: Buffer) -> None:
        self._transfer("clEnqueueCopyBuffer", _as_value(target), _as_value(source))

    def _transfer(self, call: str, target: object, source: object, **how: bool) -> None:
        with api.calling(call):
            event = cl.enqueue_copy(self.queue, target, source, **how)
        self._transfers.append(event)
        self._submitted(event)

    def done(self) -> bool:
        return self._last is None or self._last.done()

    def finish(self) -> None:
        with api.calling("clFinish"):
            self.queue.finish()

    def synchronize(self) -> None:
        self.finish()
        # In Mesa 22.3, clFinish does not wait for commands that were flushed. stream.agree reports
        # that, and no other check should blame the hardware for it.
        if self._last:
            self._last.synchronize()
        self._transfers.clear()

    def record(self) -> OpenclEvent:
        with api.calling("clEnqueueMarker"):
            event = cl.enqueue_marker(self.queue)
        return self._submitted(event)

    def wait(self, event: Event) -> None:
        assert isinstance(event, OpenclEvent)
        with api.calling("clEnqueueBarrier"):
            barrier = cl.enqueue_barrier(self.queue, wait_for=[event.handle])
        self._submitted(barrier)

    def notify(self, callback: Callable[[], None]) -> None:
        event = self.record()
        with api.calling("clSetEventCallback"):
            event.handle.set_callback(_COMPLETE, lambda _status: callback())

    def release(self) -> None:
        with api.calling("clReleaseCommandQueue"):
            self.queue = self._last = None


def _as_value(argument: Argument) -> object:
    return argument.memory if isinstance(argument, OpenclBuffer) else argument
