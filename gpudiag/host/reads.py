"""Seeing which files get opened, through inotify."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from struct import iter_unpack

_IN_OPEN = 0x20


@contextmanager
def opened_among(paths: Iterable[Path]) -> Iterator[set[Path] | None]:
    """Yield a set that holds the opened paths once the block ends; None without inotify."""
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        yield None
        return
    try:
        watches = {libc.inotify_add_watch(descriptor, bytes(p), _IN_OPEN): p for p in paths}
        opened: set[Path] = set()
        yield None if -1 in watches else opened
        with suppress(BlockingIOError):
            # An event on a watched file, unlike one on a folder, carries no name.
            events = iter_unpack("iIII", os.read(descriptor, 1 << 20))
            opened.update(watches[watch] for watch, mask, _, _ in events if mask & _IN_OPEN)
    finally:
        os.close(descriptor)
