"""One launch, with every size worked out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudiag.backends.protocol import Dim3
from gpudiag.model.device import Backend
from gpudiag.model.strenum import StrEnum


class BadCase(Exception):
    """The description of the launch is wrong, or does not fit the kernel."""


class Role(StrEnum):
    BUFFER = "buffer"
    SCALAR = "scalar"
    LOCAL = "local"


class Fill(StrEnum):
    RANDOM = "random"  # from `low` to `high`
    CONSTANT = "constant"  # `low`
    RANGE = "range"
    EMPTY = "empty"
    FILE = "file"


@dataclass(frozen=True)
class Program:
    path: str
    kernel: str
    text: str  # with its own headers put in; "" for a cubin
    options: tuple[str, ...] = ()

    @property
    def backend(self) -> Backend:
        return Backend.OPENCL if self.path.endswith(".cl") else Backend.CUDA

    @property
    def is_source(self) -> bool:
        return self.path.endswith((".cl", ".cu"))


@dataclass(frozen=True)
class Arg:
    role: Role
    dtype: str
    itemsize: int
    count: int = 1
    fill: Fill = Fill.CONSTANT
    low: int | float = 0
    high: int | float = 0
    file: str | None = None

    @property
    def nbytes(self) -> int:
        return self.count * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("float", "complex"))


@dataclass(frozen=True)
class Case:
    program: Program
    threads: Dim3
    block: Dim3 | None  # None leaves it to OpenCL
    axes: int
    args: tuple[Arg, ...]  # the kernel's parameters
    offset: int = 0  # of the first thread along x; OpenCL only
    shared: int = 0  # CUDA's dynamic shared memory
    seed: int = 0
    timeout: float = 10.0
    lets: Mapping[str, int] = field(default_factory=dict)

    @property
    def grid(self) -> Dim3:
        x, y, z = (
            -(-n // size) for n, size in zip(self.threads, self.block or (1, 1, 1), strict=True)
        )
        return x, y, z

    @property
    def thread_count(self) -> int:
        return math.prod(self.threads)

    @property
    def buffers(self) -> list[int]:
        return [number for number, arg in enumerate(self.args) if arg.role is Role.BUFFER]
