"""Find the shared library that an address lies in."""

from __future__ import annotations

import ctypes
import os

libc = ctypes.CDLL(None)


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def library_at(address: int) -> str | None:
    info = _SymbolInfo()
    found = libc.dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return os.fsdecode(info.file) if found and info.file else None
