"""Breadcrumbs: a worker reports each call before making it, so that a crash can be located."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listener: Callable[[str, str], None] | None = None
_place = ""


def start(listener: Callable[[str, str], None] | None) -> None:
    """Send each (call, place) from now on to `listener`."""
    global _listener, _place
    _listener, _place = listener, ""


def at(place: str, call: str = "") -> None:
    """Say where the probe is, in words that can follow "SIGSEGV in cuCtxDestroy, "."""
    global _place
    _place = place
    calling(call)


def calling(call: str) -> None:
    if _listener:
        _listener(call, _place)


@contextmanager
def quietly() -> Iterator[None]:
    """Suppress breadcrumbs in a loop that is timed, or that would send thousands."""
    global _listener
    listener, _listener = _listener, None
    try:
        yield
    finally:
        _listener = listener
