"""Python functions that C code calls, at moments when Python does not expect it."""

from __future__ import annotations

import _thread
import ctypes
import mmap
import os
import signal
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

# Jump to the address that follows the instructions.
_JUMPS = {"x86_64": bytes.fromhex("ff25020000009090"), "aarch64": bytes.fromhex("5000005800021fd6")}
# All of memory, by address, and by address over 4 and 8: the cheapest way to follow a pointer.
BYTES = memoryview((ctypes.c_char * (1 << 60)).from_address(0)).cast("B")
INTS, WORDS = BYTES.cast("i"), BYTES.cast("Q")
_entries: set[CodeType] = set()


def _immortal(thing: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def shield(function: Callable[..., Any]) -> None:
    """Make signal handlers wait while `function` runs. Call this first on the main thread."""
    if not _entries:
        _defer_signals()
    _entries.add(function.__code__)


def pointer(function: Callable[..., Any], result: Any, *parameters: Any) -> int:
    shield(function)
    _immortal(callback := ctypes.CFUNCTYPE(result, *parameters)(function))
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def detachable(target: int) -> tuple[int, Callable[[], None]]:
    """A pointer that leads to `target` until it is detached, and then does nothing.

    C++ frees static tensors after the interpreter has gone, when a callback would crash.
    """
    try:
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, everything)
        page[:16] = _JUMPS[os.uname().machine] + target.to_bytes(8, "little")
    except (OSError, KeyError):
        return target, lambda: None
    _immortal(page)
    harmless = ctypes.cast(ctypes.CDLL(None).getppid, ctypes.c_void_p).value or 0

    def detach() -> None:
        ctypes.c_uint64.from_buffer(page, 8).value = harmless

    return ctypes.addressof(ctypes.c_char.from_buffer(page)), detach


class _Deferring:
    """A handler's exception, such as KeyboardInterrupt, cannot get out of a callback.

    It would be lost, and an allocation with it. So the signal is sent again a moment later.
    """

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        above = frame
        while above and above.f_code not in _entries:
            above = above.f_back
        if above and (self.handler is signal.default_int_handler or not _has_an_event_loop()):
            _thread.start_new_thread(_send_again, (number,))
        else:
            self.handler(number, frame)


def _has_an_event_loop() -> bool:
    """An event loop hears of each signal through a descriptor, and would hear of it twice."""
    signal.set_wakeup_fd(descriptor := signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
    return descriptor != -1


def _send_again(number: int) -> None:
    time.sleep(0.0005)
    os.kill(os.getpid(), number)


def _defer_signals() -> None:
    raw: Any = sys.modules["_signal"]
    put, get = raw.signal, raw.getsignal

    def unwrapped(handler: Any) -> Any:
        return handler.handler if isinstance(handler, _Deferring) else handler

    raw.signal = lambda number, new: unwrapped(
        put(number, _Deferring(new) if callable(new) else new)
    )
    raw.getsignal = lambda number: unwrapped(get(number))
    for number in signal.valid_signals():
        if callable(handler := get(number)):
            try:
                raw.signal(number, handler)
            except ValueError:  # only the main thread may
                return
