"""The kernels that include hardware.h, built for the largest block that the device allows."""

import functools
from dataclasses import dataclass

from gpudiag import kernels
from gpudiag.backends.errors import Blocked
from gpudiag.backends.protocol import Context, Kernel, Module

LANES = 256  # threads in a block, as in hardware.h


@dataclass(frozen=True)
class BlockKernel:
    kernel: Kernel
    lanes: int


@functools.cache
def module_of(context: Context, file: str, *options: str) -> Module:
    return context.build(kernels.read(file), *options) if options else context.load(file)


def kernel_of(context: Context, file: str, name: str, *options: str) -> BlockKernel:
    lanes, kernel = LANES, module_of(context, file, *options).kernel(name)
    while (most := min(kernel.max_threads, context.limits.block[0])) < lanes:
        if file.endswith(".cu") or most < 1:  # the tensor cores' kernels have a fixed shape
            raise Blocked(f"the device cannot run {name} in blocks of {lanes} threads")
        lanes = 1 << (most.bit_length() - 1)
        kernel = module_of(context, file, *options, f"-DLANES={lanes}").kernel(name)
    return BlockKernel(kernel, lanes)
