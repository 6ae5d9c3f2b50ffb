"""CUDA modules and their kernels."""

import ctypes
from typing import Any

from gpudiag.backends.cuda import api


class CudaKernel:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._attributes = api.bindings().CUfunction_attribute
        self.max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared = self.attribute("SHARED_SIZE_BYTES")

    def attribute(self, name: str) -> int:
        which = getattr(self._attributes, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(api.call("cuFuncGetAttribute", which, self.handle))

    def opt_in(self, shared: int) -> None:
        """Allow launches with more dynamic shared memory than the default limit."""
        which = self._attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        api.call("cuFuncSetAttribute", self.handle, which, shared)


class CudaModule:
    def __init__(self, image: bytes, *, debug: bool = False) -> None:
        """Load a cubin, or PTX, which the driver compiles."""
        self._image = ctypes.create_string_buffer(image)  # lazy loading may read it later
        address = ctypes.addressof(self._image)
        if debug:
            option = api.bindings().CUjit_option.CU_JIT_GENERATE_DEBUG_INFO
            self._handle = api.call("cuModuleLoadDataEx", address, 1, [option], [1])
        else:
            self._handle = api.call("cuModuleLoadData", address)

    def kernel(self, name: str) -> CudaKernel:
        return CudaKernel(api.call("cuModuleGetFunction", self._handle, name.encode()))

    def unload(self) -> None:
        api.call("cuModuleUnload", self._handle)


def link(ptx: bytes) -> bytes:
    """The cubin that the driver makes of some PTX."""
    state = api.call("cuLinkCreate", 0, [], [])
    kind = api.bindings().CUjitInputType.CU_JIT_INPUT_PTX
    api.call("cuLinkAddData", state, kind, ptx + b"\0", len(ptx) + 1, b"kernel.ptx", 0, [], [])
    address, size = api.call("cuLinkComplete", state)
    cubin = ctypes.string_at(int(address), size)
    api.call("cuLinkDestroy", state)
    return cubin
