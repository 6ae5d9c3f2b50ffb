"""Numba, through its own memory manager."""

from __future__ import annotations

import ctypes
import weakref
from types import SimpleNamespace
from typing import Any

from ..event_writer import EventWriter
from . import driver
from .memory import shared


def install(numba: Any, events: EventWriter) -> None:
    """`numba` is numba.cuda.cudadrv.driver."""
    memory, manager = shared(events), numba.NumbaCUDAMemoryManager
    usual, initialize = manager.memalloc, manager.initialize

    def initialize_watched(self: Any) -> None:
        memory.start()
        initialize(self)

    def memalloc(self: Any, size: int) -> Any:
        if not (
            lease := memory.allocate(driver.ask_or_none("cuCtxGetDevice") or 0, int(size), None)
        ):
            return usual(self, size)
        bound, held = getattr(numba, "USE_NV_BINDING", True), [lease]
        pointer = (numba.binding.CUdeviceptr if bound else ctypes.c_size_t)(lease.address)
        return numba.MemoryPointer(weakref.proxy(self.context), pointer, size, finalizer=held.clear)

    manager.initialize, manager.memalloc = initialize_watched, memalloc


def install_for_host_arrays(arrays: Any, _events: EventWriter) -> None:
    """Later versions copy a host array that a kernel is given past their own memory manager."""
    if not (usual := getattr(arrays, "_to_strided_memory_view", None)):
        return

    def to_view(given: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False) -> Any:
        if type(given) is not arrays.np.ndarray or not (
            given.nbytes and given.ndim and given.flags.forc
        ):
            return usual(given, stream, copy, user_explicit)
        driver.attempt("cuCtxSynchronize")  # the copy is not made in `stream`, which is cuda.core's
        array, _ = arrays.auto_device(given, 0, copy, user_explicit)
        driver.attempt("cuCtxSynchronize")
        view = array._strided_memory_view_shim
        return SimpleNamespace(owner=array, **{n: getattr(view, n) for n in view.__slots__}), True

    arrays._to_strided_memory_view = to_view
