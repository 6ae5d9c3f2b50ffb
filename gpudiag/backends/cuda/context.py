"""A CUDA context."""

import functools

from gpudiag import kernels
from gpudiag.backends.cuda import api, cubins, memory, module, nvrtc
from gpudiag.backends.cuda.module import CudaModule
from gpudiag.backends.cuda.stream import CudaStream
from gpudiag.backends.protocol import Dim3, Edge, Fence, Fenced, Hardware, Limits, Pinned, dim3


class CudaContext:
    """Current on the thread that made it, until it is closed or a later one is made."""

    on_cpu = False

    def __init__(self, index: int, *, fresh: bool) -> None:
        self.device = api.device_handle(index)
        self._fresh = fresh
        if fresh:
            self.handle = api.create_context(self.device)
        else:
            self.handle = api.call("cuDevicePrimaryCtxRetain", self.device)
            api.call("cuCtxPushCurrent", self.handle)
        self.stream = CudaStream()

    def attribute(self, name: str) -> int:
        return api.attribute(self.device, name)

    def _extent(self, name: str) -> Dim3:
        return dim3([self.attribute(f"{name}_{axis}") for axis in "XYZ"])

    @functools.cached_property
    def limits(self) -> Limits:
        shared = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK")
        return Limits(
            threads=self.attribute("MAX_THREADS_PER_BLOCK"),
            block=self._extent("MAX_BLOCK_DIM"),
            grid=self._extent("MAX_GRID_DIM"),
            shared=shared,
            shared_opt_in=max(shared, self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")),
        )

    @functools.cached_property
    def hardware(self) -> Hardware:
        kilohertz, bits = map(self.attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH"))
        return Hardware(
            units=self.attribute("MULTIPROCESSOR_COUNT"),
            cache_bytes=self.attribute("L2_CACHE_SIZE"),
            largest_buffer=api.call("cuDeviceTotalMem", self.device),
            host_memory=bool(self.attribute("INTEGRATED")),
            fp64=True,
            peak_bytes_per_s=2 * kilohertz * 1e3 * bits / 8 or None,  # two transfers a cycle
        )

    @functools.cached_property
    def fence(self) -> Fence:
        can_map = self.attribute("VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED")
        return Fence.UNMAPPED if can_map else Fence.CANARY

    @functools.cached_property
    def architecture(self) -> int:
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        return 10 * major + minor

    def new_stream(self) -> CudaStream:
        return CudaStream()

    def load(self, name: str) -> CudaModule:
        return CudaModule(cubins.cached(kernels.read(name), self.architecture))

    def build(self, source: kernels.Source, *options: str) -> CudaModule:
        if source.is_ptx:
            return CudaModule(source.text.encode(), debug="-g" in options)
        spelled = ["-G" if option == "-g" else option for option in options]
        return CudaModule(nvrtc.compile_for(source, self.architecture, *spelled))

    def binary(self, source: kernels.Source) -> bytes:
        if source.is_ptx:
            return module.link(source.text.encode())
        return nvrtc.compile_for(source, self.architecture)

    def load_binary(self, binary: bytes) -> CudaModule:
        return CudaModule(binary)

    def alloc(self, nbytes: int) -> memory.CudaBuffer:
        return memory.alloc(nbytes)

    def alloc_pinned(self, nbytes: int) -> Pinned:
        return memory.alloc_pinned(nbytes)

    def alloc_fenced(self, nbytes: int, edge: Edge) -> Fenced:
        return memory.alloc_fenced(self.device, nbytes, edge, self.fence)

    def free_memory(self) -> int:
        return int(api.call("cuMemGetInfo")[0])

    def close(self) -> None:
        if self._fresh:
            api.call("cuCtxDestroy", self.handle)
        else:
            api.call("cuCtxPopCurrent")
            api.call("cuDevicePrimaryCtxRelease", self.device)
