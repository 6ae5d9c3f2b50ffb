"""OpenCL programs and their kernels."""

import math
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from gpudiag.backends.opencl import api


class OpenclKernel:
    def __init__(self, program: Any, device: Any, name: str) -> None:
        info = cl.kernel_work_group_info
        with api.calling("clCreateKernel"):
            self.handle = cl.Kernel(program, name)
        with api.calling("clGetKernelWorkGroupInfo"):
            largest = self.handle.get_work_group_info(info.WORK_GROUP_SIZE, device)
            required = self.handle.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device)
            self.static_shared: int = self.handle.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        self.max_threads: int = math.prod(required) or largest


class OpenclModule:
    def __init__(self, context: Any, code: str | bytes, options: Sequence[str] = ()) -> None:
        """Build source text or a binary, using the driver's cache but not pyopencl's."""
        self._device = context.devices[0]
        self._kernels: list[OpenclKernel] = []
        with api.calling("clBuildProgram"):
            arguments = (code,) if isinstance(code, str) else ([self._device], [code])
            self._program = cl.Program(context, *arguments).build(list(options), cache_dir=False)

    def kernel(self, name: str) -> OpenclKernel:
        self._kernels.append(OpenclKernel(self._program, self._device, name))
        return self._kernels[-1]

    def kernel_count(self) -> int:
        with api.calling("clGetProgramInfo"):
            return int(self._program.num_kernels)

    def binary(self) -> bytes:
        with api.calling("clGetProgramInfo"):
            return bytes(self._program.binaries[0])

    def unload(self) -> None:
        with api.calling("clReleaseProgram"):  # pyopencl releases what is no longer referred to
            for kernel in self._kernels:
                kernel.handle = None
            self._program = None
