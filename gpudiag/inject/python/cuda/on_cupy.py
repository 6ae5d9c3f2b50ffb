"""CuPy, through set_allocator."""

from __future__ import annotations

import importlib
from typing import Any

from ..event_writer import EventWriter
from . import driver
from .memory import shared


def install(cupy: Any, events: EventWriter) -> None:
    cuda, memory = cupy.cuda, shared(events)
    if cuda.runtime.is_hip:
        return
    usual, set_allocator = cupy.get_default_memory_pool().malloc, cuda.set_allocator

    def allocate(size: int) -> Any:
        device, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
        # That handle stands for another stream on each thread.
        known = None if stream.ptr == driver.PER_THREAD_STREAM else stream.ptr
        if not (lease := memory.allocate(device, size, known)):
            return usual(size)
        lease.keeps = stream
        return cuda.MemoryPointer(cuda.UnownedMemory(lease.address, size, lease, device), 0)

    def set_another(allocator: Any = None) -> None:
        events.coverage_gap("own-allocator", "CuPy")
        set_allocator(allocator)

    set_allocator(allocate)
    cuda.set_allocator = set_another
    compiler: Any = importlib.import_module("cupy.cuda.compiler")
    build = compiler._compile_module_with_cache

    def build_watched(*args: Any, **options: Any) -> Any:
        """A kernel may be loaded before the first allocation."""
        memory.start()
        return build(*args, **options)

    compiler._compile_module_with_cache = build_watched
