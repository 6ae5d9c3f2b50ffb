"""pyopencl: noting where buffers are made, what programs are built from, and kernels' arguments."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Callable
from typing import Any

from ..event_writer import EventWriter
from ..places import here
from .launcher import FencedLauncher

_MOST_PROGRAMS = 4096


def _then(owner: Any, name: str, note: Callable[..., object]) -> None:
    """Call `note` after a method, with its result and then its arguments."""
    method = getattr(owner, name)

    def noted(*args: Any, **options: Any) -> Any:
        result = method(*args, **options)
        note(result, *args, **options)
        return result

    setattr(owner, name, noted)


def _after_making(kind: type, note: Callable[[Any], object]) -> None:
    """nanobind's classes go round __init__ by a vectorcall, which CPython allows to be null."""
    _then(kind, "__init__", lambda _, made, *args, **options: note(made))
    meta = type(kind)
    # From ob_size on, the fields of a PyTypeObject are words.
    _, _, size, _, _, offset = (ctypes.c_ssize_t * 6).from_address(id(meta) + object.__basicsize__)
    if meta.__name__.startswith("nb_type") and size == meta.__basicsize__ and 0 < offset < size:
        ctypes.c_void_p.from_address(id(kind) + offset).value = None


def _mark(name: str, thing: Any, *_args: Any, **_options: Any) -> None:
    with contextlib.suppress(AttributeError):
        setattr(thing, name, here() or ("", 0))


def _note_buffers(cl: Any) -> None:
    allocated = functools.partial(_mark, "_gpudiag_allocated")
    _after_making(cl.Buffer, allocated)
    for name in ("get_sub_region", "__getitem__"):
        _then(cl.Buffer, name, allocated)
    release = cl.MemoryObject.release

    def release_noted(buffer: Any) -> None:
        """Another handle or a command may keep it alive. A handle of ours tells if none does."""
        if not hasattr(buffer, "_gpudiag_freed"):
            if buffer.reference_count > 1:
                buffer._gpudiag_handle = cl.MemoryObject.from_int_ptr(buffer.int_ptr)
            _mark("_gpudiag_freed", buffer)
        release(buffer)

    def lent(buffer: Any, _pool: Any, size: int) -> None:
        """A pool rounds sizes up."""
        allocated(buffer)
        with contextlib.suppress(AttributeError):
            buffer._gpudiag_size = int(size)

    cl.MemoryObject.release = release_noted
    _then(cl._cl.PooledBuffer, "release", lambda _, buffer: _mark("_gpudiag_freed", buffer))
    for name in ("__call__", "allocate"):
        _then(cl._cl.MemoryPool, name, lent)
    _then(cl._cl.AllocatorBase, "__call__", lent)


def _note_arguments(kernel_class: Any) -> None:
    def note(kernel: Any, number: int, value: Any) -> None:
        with contextlib.suppress(TypeError):  # a scalar is taken as it is now
            value = memoryview(value).tobytes()
        kernel.__dict__.setdefault("_gpudiag_arguments", {})[number] = value

    def pairs(_: None, kernel: Any, flat: tuple[Any, ...]) -> None:
        for number, value in zip(flat[::2], flat[1::2]):
            note(kernel, number, value)

    def triples(_: None, kernel: Any, flat: tuple[Any, ...]) -> None:
        for number, kind, value in zip(flat[::3], flat[1::3], flat[2::3]):
            note(kernel, number, _packed(kind.decode(), value))

    for name in ("set_arg", "_set_arg_buf", "_set_arg_svm"):
        _then(kernel_class, name, lambda _, kernel, number, value: note(kernel, number, value))
    _then(kernel_class, "_set_arg_null", lambda _, kernel, number: note(kernel, number, None))
    _then(kernel_class, "_set_arg_multi", pairs)
    _then(kernel_class, "_set_arg_buf_multi", pairs)
    _then(kernel_class, "_set_arg_buf_pack_multi", triples)


def _packed(kind: str, value: Any) -> bytes:
    try:
        return struct.pack(kind, value)
    except (struct.error, OverflowError):  # pyopencl converts more freely
        return bytes(struct.calcsize(kind))


def install(cl: Any, events: EventWriter) -> None:
    launcher = FencedLauncher(cl, events)

    def built(program: Any, _self: Any, options: Any = None, *_args: Any, **_more: Any) -> None:
        """A program that came out of pyopencl's cache no longer knows its source."""
        if len(launcher.programs) > _MOST_PROGRAMS:
            del launcher.programs[next(iter(launcher.programs))]
        given = [options] if isinstance(options, (str, bytes)) else list(options or ())
        words = [*map(os.fsdecode, given), os.environ.get("PYOPENCL_BUILD_OPTIONS", "")]
        source = program.__dict__.get("_source")
        launcher.programs[program.int_ptr] = source and os.fsdecode(source), " ".join(words).strip()

    _note_arguments(cl.Kernel)
    _note_buffers(cl)
    _then(cl.Program, "build", built)
    _after_making(cl.UserEvent, launcher.gates.append)
    cl.enqueue_nd_range_kernel = cl._cl.enqueue_nd_range_kernel = launcher.enqueue
