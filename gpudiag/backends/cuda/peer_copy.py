"""Copies from one CUDA device to another."""

from gpudiag.backends.cuda import api
from gpudiag.backends.cuda.context import CudaContext


class CudaPeerCopy:
    timed_copies = 16  # on NVLink, a single copy is too short to time

    def __init__(self, first: int, second: int, nbytes: int) -> None:
        self._contexts = [CudaContext(index, fresh=False) for index in (first, second)]
        self._buffers = [self._enter(side).alloc(nbytes) for side in (0, 1)]
        a, b = (context.device for context in self._contexts)
        pairs = (a, b), (b, a)
        self.direct: bool | None = all(api.call("cuDeviceCanAccessPeer", *pair) for pair in pairs)
        if self.direct:
            for side in (0, 1):
                self._enter(side)
                api.call("cuCtxEnablePeerAccess", self._contexts[1 - side].handle, 0)

    def _enter(self, side: int) -> CudaContext:
        api.call("cuCtxSetCurrent", self._contexts[side].handle)
        return self._contexts[side]

    def write(self, side: int, data: bytes) -> None:
        self._enter(side).stream.write(self._buffers[side], data)

    def read(self, side: int) -> bytes:
        return self._enter(side).stream.read(self._buffers[side])

    def send(self, side: int, times: int = 1) -> None:
        stream, nbytes = self._enter(side).stream, self._buffers[side].nbytes
        source, target = (
            (self._buffers[s].address, self._contexts[s].handle) for s in (side, 1 - side)
        )
        for _ in range(times):
            api.call("cuMemcpyPeerAsync", *target, *source, nbytes, stream.handle)
        stream.synchronize()
