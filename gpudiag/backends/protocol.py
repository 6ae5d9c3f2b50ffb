"""What a check may ask of any backend. Words are CUDA's: a block is a work-group."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from gpudiag.model.strenum import StrEnum

if TYPE_CHECKING:
    import ctypes

    import numpy as np

    from gpudiag.kernels import Source
    from gpudiag.standalone.buffers import GuardedBuffer

MARGIN = 4096  # of a fenced buffer; a multiple of any device's alignment
Dim3 = tuple[int, int, int]
Argument: TypeAlias = "Buffer | np.generic | ctypes.c_int32 | None"  # None is a null pointer


def dim3(extent: int | Sequence[int]) -> Dim3:
    x, y, z = (extent, 1, 1) if isinstance(extent, int) else extent
    return x, y, z


@dataclass(frozen=True)
class Limits:
    threads: int  # in one block
    block: Dim3
    grid: Dim3 | None  # OpenCL advertises none
    shared: int  # bytes in one block
    shared_opt_in: int


@dataclass(frozen=True)
class Hardware:
    units: int  # SMs, compute units or cores
    cache_bytes: int  # of the last cache before the memory; a generous guess where no API tells
    largest_buffer: int
    host_memory: bool  # its memory is the host's
    fp64: bool
    peak_bytes_per_s: float | None = None  # by its memory clock and bus width


class Fence(StrEnum):
    """What lies beyond a fenced buffer's guarded edge."""

    UNMAPPED = "unmapped addresses"
    GUARD_PAGE = "guard pages"
    CANARY = "canary bytes"


class Edge(StrEnum):
    START = "start"
    END = "end"


class Buffer(Protocol):
    nbytes: int

    def free(self) -> None: ...


@dataclass(frozen=True)
class Fenced:
    """A buffer, and the memory beside it that nothing but canary bytes can guard."""

    buffer: Buffer
    margins: Mapping[Edge, Buffer]


def margin_offsets(buffer: GuardedBuffer) -> dict[Edge, int]:
    """Return where each margin starts, counted from the buffer. An edge at the fence has none."""
    sides = {Edge.START: (buffer.before, -MARGIN), Edge.END: (buffer.after, buffer.size)}
    return {edge: offset for edge, (length, offset) in sides.items() if length}


@dataclass(frozen=True)
class Pinned:
    """Host memory that a device can copy to and from directly."""

    view: memoryview
    free: Callable[[], object]


class Kernel(Protocol):
    max_threads: int
    static_shared: int


class Module(Protocol):
    def kernel(self, name: str) -> Kernel: ...
    def unload(self) -> None: ...


class Event(Protocol):
    def done(self) -> bool: ...
    def synchronize(self) -> None: ...


class Stream(Protocol):
    """An in-order queue that waits for no other. Only `read` and `write` wait for their copy."""

    def launch(
        self, kernel: Kernel, grid: int | Dim3, block: int | Dim3, *args: Argument, shared: int = 0
    ) -> None: ...
    def write(self, buffer: Buffer, data: bytes) -> None: ...
    def read(self, buffer: Buffer) -> bytes: ...
    def upload(self, target: Buffer, source: Pinned) -> None: ...
    def download(self, target: Pinned, source: Buffer) -> None: ...
    def copy(self, target: Buffer, source: Buffer) -> None: ...
    def done(self) -> bool: ...
    def synchronize(self) -> None: ...
    def finish(self) -> None:
        """The API's own wait for a stream, without the precautions of `synchronize`."""

    def record(self) -> Event: ...
    def wait(self, event: Event) -> None: ...
    def notify(self, callback: Callable[[], None]) -> None: ...


class Context(Protocol):
    on_cpu: bool

    @property
    def limits(self) -> Limits: ...
    @property
    def hardware(self) -> Hardware: ...
    @property
    def fence(self) -> Fence: ...
    @property
    def stream(self) -> Stream: ...

    def __hash__(self) -> int: ...
    def new_stream(self) -> Stream: ...

    def load(self, name: str) -> Module:
        """Load one of gpudiag's kernel files, in the quickest way."""

    def build(self, source: Source, *options: str) -> Module:
        """Compile with the vendor's compiler and cache. Options are `-g` and `-DNAME=VALUE`."""

    def binary(self, source: Source) -> bytes: ...
    def load_binary(self, binary: bytes) -> Module: ...
    def alloc(self, nbytes: int) -> Buffer: ...
    def alloc_pinned(self, nbytes: int) -> Pinned: ...
    def alloc_fenced(self, nbytes: int, edge: Edge) -> Fenced: ...

    def free_memory(self) -> int | None:
        """A gauge that falls by what is allocated, or None where the device has none."""

    def close(self) -> None:
        """Give up the context with all that is in it, without waiting for its work."""


class PeerCopy(Protocol):
    """A buffer on each of two devices, sides 0 and 1, and copies from one to the other."""

    direct: bool | None  # the copies bypass the host; None where the API does not tell
    timed_copies: int  # how many in a row to time, after a `write`

    def write(self, side: int, data: bytes) -> None: ...
    def read(self, side: int) -> bytes: ...

    def send(self, side: int, times: int = 1) -> None:
        """Copy that side's buffer over the other's, and wait."""
