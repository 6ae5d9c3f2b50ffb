"""What is known of a kernel. It is asked at the first launch: after a fault, nothing answers."""

from __future__ import annotations

import ctypes
import math
import os
import re
import struct

from ....launch.limits import LaunchLimits
from ..libraries import libc, library_at
from . import driver

_VENDORS = re.compile(
    r"lib(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|nvshmem|torch_cuda)"
    r"|(thrust|cub|_generator_api|_bit_generator)\.cpython"
)
_FRAMES = 64
# Of CUdevice_attribute. The first is followed by those of a block's and a grid's x, y and z.
_MAX_THREADS, _MULTIPROCESSORS, _SHARED_WITH_OPT_IN = 1, 16, 97
# Of CUfunction_attribute.
_KERNEL_THREADS, _STATIC_SHARED, _REGISTERS, _DYNAMIC_SHARED, _WIDE_CLUSTERS = 0, 1, 4, 8, 14


def _launching_library() -> str | None:
    """Names say little of who wrote a kernel, but the native stack says who launches it."""
    frames = (ctypes.c_void_p * _FRAMES)()
    for frame in frames[: libc.backtrace(frames, _FRAMES)]:
        if _VENDORS.match(name := os.path.basename(library_at(frame or 0) or "")):
            return name.partition(".")[0] if name.startswith("lib") else "CuPy"
    return None


def _layout(handle: int, query: str) -> list[tuple[int, int]]:
    """Return each parameter's offset and size. Only an error tells how many there are."""
    layout: list[tuple[int, int]] = []
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    while not driver.attempt(query, handle, len(layout), ctypes.byref(offset), ctypes.byref(size)):
        layout.append((offset.value, size.value))
    return layout


class LaunchedKernel:
    """A launch may be given a function of a module, or a kernel of a library."""

    def __init__(self, handle: int, symbol: str) -> None:
        self.symbol = symbol
        self.library = "CuPy" if symbol.startswith("cupy_") else _launching_library()
        # A collective ends only when its peers have been launched too.
        self.may_wait = "nccl" not in symbol.lower() and "nvshmem" not in symbol
        self.owner = driver.ask_or_none("cuFuncGetModule", handle)
        self._handle, self._is_function = handle, bool(self.owner)
        self.owner = self.owner or driver.ask_or_none("cuKernelGetLibrary", handle)
        query = "cuFuncGetParamInfo" if self._is_function else "cuKernelGetParamInfo"
        self.layout = _layout(handle, query)

    def _function(self) -> int:
        return (
            self._handle if self._is_function else driver.ask("cuKernelGetFunction", self._handle)
        )

    def _attribute(self, which: int) -> int | None:
        return driver.ask_or_none("cuFuncGetAttribute", which, self._function())

    def allows_wide_clusters(self) -> bool:
        return bool(self._attribute(_WIDE_CLUSTERS))

    def limits(self, block: tuple[int, ...], shared: int) -> LaunchLimits:
        def of_the_device(which: int) -> int:
            return driver.ask("cuDeviceGetAttribute", which, driver.ask("cuCtxGetDevice"))

        threads, *extents = (of_the_device(_MAX_THREADS + n) for n in range(7))
        occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = driver.ask_or_none(occupancy, self._function(), math.prod(block), shared)
        return LaunchLimits(
            threads=threads,
            block=tuple(extents[:3]),
            shared=of_the_device(_SHARED_WITH_OPT_IN),
            grid=tuple(extents[3:]),
            kernel_threads=self._attribute(_KERNEL_THREADS),
            registers=self._attribute(_REGISTERS),
            static_shared=self._attribute(_STATIC_SHARED) or 0,
            dynamic_shared=self._attribute(_DYNAMIC_SHARED),
            resident_blocks=each and each * of_the_device(_MULTIPROCESSORS),
        )


class Images:
    """The machine code that the process has loaded."""

    def __init__(self) -> None:
        self._by_owner: dict[int, bytes] = {}
        self._all: list[bytes] = []

    def loaded(self, address: int, size: int) -> None:
        self._all.append(ctypes.string_at(address, size))

    def given(self, owner: int, address: int) -> None:
        """Variants of one Triton kernel share a name, so only their module tells them apart."""
        self._by_owner.pop(owner, None)
        if ctypes.string_at(address, 4) == b"\x7fELF":
            header = struct.unpack("<32xQQ6xHHHH", ctypes.string_at(address, 62))
            segments, sections, *sizes = header
            size = max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
            self._by_owner[owner] = ctypes.string_at(address, size)

    def of(self, kernel: LaunchedKernel) -> bytes | None:
        section = b".text.%s\0" % kernel.symbol.encode()
        images = (self._by_owner.get(kernel.owner or 0, b""), *reversed(self._all))
        return next((image for image in images if section in image), None)
