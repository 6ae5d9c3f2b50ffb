"""Finding CUPTI, and subscribing to its callbacks."""

from __future__ import annotations

import ctypes
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator

from . import callbacks

DRIVER, RESOURCE = 1, 3  # domains
_TAKEN = 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
_IN_A_WHEEL = ("nvidia/cu1[0-9]/lib", "nvidia/cuda_cupti/lib", "triton/backends/nvidia/lib/cupti")


class NoCupti(Exception):
    """Its arguments are a gap's code and detail."""


def candidates(folders: Iterable[str]) -> Iterator[str]:
    """Yield paths of CUPTI. One that is loaded comes first, since a process can use only one."""
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        yield from re.findall(r"(?m) (/.*/libcupti[^/]*\.so[\d.]*)$", maps.read())[:1]
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    patterns = [f"{glob.escape(site)}/{part}" for part in _IN_A_WHEEL for site in sys.path if site]
    plain = (*folders, f"{sys.prefix}/lib", f"{home}/extras/CUPTI/lib64", f"{home}/lib64")
    for pattern in (*patterns, *map(glob.escape, plain)):
        yield from sorted(glob.glob(f"{pattern}/libcupti.so.1[2-9]"), reverse=True)
    yield from ("libcupti.so.13", "libcupti.so.12")


def subscribe(
    folders: Iterable[str],
    listener: Callable[[int, int, int, int], None],
    wanted: Iterable[tuple[int, int]],
) -> Callable[[], object]:
    """The listener gets a null, a domain, a callback's number and its data. Returns the undo."""
    kinds = ctypes.c_uint64, ctypes.c_int, ctypes.c_int, ctypes.c_uint64
    target, why = ctypes.c_void_p(callbacks.pointer(listener, None, *kinds)), "none was found"
    for path in candidates(folders):
        try:
            library = ctypes.CDLL(path)
        except OSError:
            continue
        subscriber = ctypes.c_void_p()
        if (code := library.cuptiSubscribe(ctypes.byref(subscriber), target, None)) == _TAKEN:
            raise NoCupti("cupti-taken", "")
        if code:
            why = f"{os.path.basename(path)} gave error {code}"
            continue
        for domain, number in wanted:
            library.cuptiEnableCallback(1, subscriber, domain, number)
        return lambda: library.cuptiUnsubscribe(subscriber)
    raise NoCupti("no-cupti", why)
