"""What is known of a kernel. It is asked at the first launch: after a fault, nothing answers."""

from __future__ import annotations

import ctypes
import math
import os
import re
import struct

from . import driver

_VENDORS = re.compile(
    r"lib(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|nvshmem|torch_cuda)"
    r"|(thrust|cub|_generator_api|_bit_generator)\.cpython"
)
_FRAMES = 64


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _launching_library() -> str | None:
    """Names say little of who wrote a kernel, but the native stack says who launches it."""
    libc, frames, info = ctypes.CDLL(None), (ctypes.c_void_p * _FRAMES)(), _SymbolInfo()
    for frame in frames[: libc.backtrace(frames, _FRAMES)]:
        if libc.dladdr(ctypes.c_void_p(frame), ctypes.byref(info)) and info.file:
            name = os.path.basename(os.fsdecode(info.file))
            if _VENDORS.match(name):
                return name.partition(".")[0] if name.startswith("lib") else "CuPy"
    return None


def _layout(handle: int, query: str) -> list[tuple[int, int]]:
    """Each parameter's offset and size. An error is the only way to learn how many there are."""
    layout: list[tuple[int, int]] = []
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    while not driver.attempt(query, handle, len(layout), ctypes.byref(offset), ctypes.byref(size)):
        layout.append((offset.value, size.value))
    return layout


class Kernel:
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

    def limits(self, block: tuple[int, ...], shared: int) -> dict[str, object]:
        device, function = driver.ask("cuCtxGetDevice"), self._handle
        if not self._is_function:
            function = driver.ask("cuKernelGetFunction", function)
        threads, x, y, z, *grid = (
            driver.ask("cuDeviceGetAttribute", number, device) for number in range(1, 8)
        )
        own = {"kernel_threads": 0, "static_shared": 1, "dynamic_shared": 8, "registers": 4}
        own["wide_clusters"] = 14
        each = driver.ask_or_none(
            "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, math.prod(block), shared
        )
        return {
            "resident_blocks": each and each * driver.ask("cuDeviceGetAttribute", 16, device),
            "threads": threads,
            "block": (x, y, z),
            "grid": grid,
            "shared": driver.ask("cuDeviceGetAttribute", 97, device),
            **{k: driver.ask_or_none("cuFuncGetAttribute", n, function) for k, n in own.items()},
        }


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

    def of(self, kernel: Kernel) -> bytes | None:
        section = b".text.%s\0" % kernel.symbol.encode()
        images = (self._by_owner.get(kernel.owner or 0, b""), *reversed(self._all))
        return next((image for image in images if section in image), None)
