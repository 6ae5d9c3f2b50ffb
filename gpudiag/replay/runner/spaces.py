"""Address space in which we decide what is mapped: CUDA's, and this process's."""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable
from typing import Any, Protocol

from gpudiag.backends.cuda import api
from gpudiag.backends.cuda.memory import CudaBuffer
from gpudiag.backends.errors import Unavailable
from gpudiag.backends.protocol import Stream

CHUNK = 256 << 20
Undo = Callable[[], object]


class Space(Protocol):
    granule: int

    def reserve(self, nbytes: int) -> tuple[int, Undo]: ...
    def map(self, address: int, nbytes: int) -> Undo: ...

    def map_scrap(self, address: int, nbytes: int, *, writable: bool) -> Undo:
        """One chunk of zeros, over and over: a vast range costs almost no memory."""

    def write(self, address: int, data: bytes) -> None: ...
    def read(self, address: int, nbytes: int) -> bytes: ...


class HostSpace:
    granule = mmap.PAGESIZE
    _FIXED, _NO_RESERVE = 0x10, 0x4000

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._libc.mmap.restype = ctypes.c_ssize_t
        self._libc.mmap.argtypes = (ctypes.c_size_t,) * 2 + (ctypes.c_int,) * 3 + (ctypes.c_long,)
        self._libc.munmap.argtypes = (ctypes.c_size_t,) * 2
        self._scrap = os.memfd_create("scrap")
        os.ftruncate(self._scrap, CHUNK)

    def _mmap(self, address: int, nbytes: int, access: int, flags: int, file: int = -1) -> int:
        kind = mmap.MAP_SHARED if file >= 0 else mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        if (mapped := int(self._libc.mmap(address, nbytes, access, flags | kind, file, 0))) == -1:
            raise Unavailable("mmap", os.strerror(ctypes.get_errno()))
        return mapped

    def reserve(self, nbytes: int) -> tuple[int, Undo]:
        address = self._mmap(0, nbytes, 0, self._NO_RESERVE)
        return address, lambda: self._libc.munmap(address, nbytes)

    def map(self, address: int, nbytes: int) -> Undo:
        self._mmap(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, self._FIXED)
        return lambda: None  # it goes with the reservation

    def map_scrap(self, address: int, nbytes: int, *, writable: bool) -> Undo:
        access = mmap.PROT_READ | mmap.PROT_WRITE * writable
        for at in range(0, nbytes, CHUNK):
            self._mmap(address + at, min(CHUNK, nbytes - at), access, self._FIXED, self._scrap)
        return lambda: None

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def read(self, address: int, nbytes: int) -> bytes:
        return bytes((ctypes.c_char * nbytes).from_address(address))


class CudaCopies:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def write(self, address: int, data: bytes) -> None:
        if data:
            self._stream.write(CudaBuffer(address, len(data)), data)

    def read(self, address: int, nbytes: int) -> bytes:
        return self._stream.read(CudaBuffer(address, nbytes)) if nbytes else b""


class CudaSpace(CudaCopies):
    def __init__(self, device: Any, stream: Stream) -> None:
        super().__init__(stream)
        cu = api.bindings()
        self._kind = cu.CUmemAllocationProp()
        self._kind.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._kind.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        self._kind.location.id = int(device)
        self.granule = int(
            api.call(
                "cuMemGetAllocationGranularity", self._kind, cu.CUmemAllocationGranularity_flags(0)
            )
        )
        self._scrap = functools.cache(self._new_scrap)

    def reserve(self, nbytes: int) -> tuple[int, Undo]:
        address = int(api.call("cuMemAddressReserve", nbytes, self.granule, 0, 0))
        return address, lambda: api.call("cuMemAddressFree", address, nbytes)

    def _allow(self, address: int, nbytes: int, *, writable: bool) -> Undo:
        cu = api.bindings()
        access = cu.CUmemAccessDesc()
        access.location.type, access.location.id = self._kind.location.type, self._kind.location.id
        access.flags = getattr(
            cu.CUmemAccess_flags, "CU_MEM_ACCESS_FLAGS_PROT_READ" + "WRITE" * writable
        )
        api.call("cuMemSetAccess", address, nbytes, [access], 1)
        return lambda: api.call("cuMemUnmap", address, nbytes)

    def map(self, address: int, nbytes: int) -> Undo:
        memory = api.call("cuMemCreate", nbytes, self._kind, 0)
        api.call("cuMemMap", address, nbytes, 0, memory, 0)
        api.call("cuMemRelease", memory)  # it lives on for as long as it is mapped
        return self._allow(address, nbytes, writable=True)

    def _new_scrap(self, nbytes: int) -> Any:
        memory, (address, free) = (
            api.call("cuMemCreate", nbytes, self._kind, 0),
            self.reserve(nbytes),
        )
        api.call("cuMemMap", address, nbytes, 0, memory, 0)
        unmap = self._allow(address, nbytes, writable=True)
        api.call("cuMemsetD8", address, 0, nbytes)
        api.call("cuCtxSynchronize")
        unmap()
        free()
        return memory

    def map_scrap(self, address: int, nbytes: int, *, writable: bool) -> Undo:
        at = 0
        while at < nbytes:  # memory can only be mapped whole
            piece = CHUNK if nbytes - at >= CHUNK else self.granule
            api.call("cuMemMap", address + at, piece, 0, self._scrap(piece), 0)
            at += piece
        return self._allow(address, nbytes, writable=writable)
