"""Hearing the address at which a kernel on the CPU faults, before the process dies of it."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator

_SIGINFO = 4
_ADDRESS_IN_SIGINFO = 16
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t)
_libc = ctypes.CDLL(None)
_first = threading.Lock()


class _Action(ctypes.Structure):
    """struct sigaction, as the C library has it on x86-64 and aarch64."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


@contextlib.contextmanager
def heard_by(listener: Callable[[str, int], None]) -> Iterator[None]:
    """The signal comes in a kernel's own code, which holds no lock, so Python may run there."""

    def handle(number: int, information: int, _context: int) -> None:
        with _first:  # other threads fault too, and wait here for the end
            try:
                address = ctypes.c_size_t.from_address(information + _ADDRESS_IN_SIGINFO).value
                listener(signal.Signals(number).name, address)
            finally:
                _libc.sigaction(number, ctypes.byref(_Action()), None)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
                signal.raise_signal(number)

    ours = _Action(_Handler(handle), flags=_SIGINFO)
    theirs = {number: _Action() for number in (signal.SIGSEGV, signal.SIGBUS)}
    for number, action in theirs.items():
        _libc.sigaction(int(number), ctypes.byref(ours), ctypes.byref(action))
    try:
        yield
    finally:
        for number, action in theirs.items():
            _libc.sigaction(int(number), ctypes.byref(action), None)
