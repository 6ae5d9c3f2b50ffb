"""The line of the user's program that is running, beneath the frames of frameworks."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType

from ..events import Place

_FRAMEWORKS = {"torch", "triton", "cupy", "cupyx", "numba", "numba_cuda", "cuda", "numpy"}
_FRAMEWORKS |= {"pyopencl", "pytools", __name__.partition(".")[0]}
_STANDARD = os.path.dirname(os.__file__)
_the_users: set[str] = set()  # files
_not_the_users: set[str] = set()


def _is_the_users(frame: FrameType) -> bool:
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__", ""))
    standard = file.startswith(_STANDARD) and "-packages" not in file
    others = standard or file.startswith("<") or module.partition(".")[0] in _FRAMEWORKS
    users = module == "__main__" or not others
    if file != "<string>":  # generated code shares that name with `python -c`
        (_the_users if users else _not_the_users).add(file)
    return users


def here(frame: FrameType | None = None) -> Place | None:
    """Return the user's innermost line. To save time, the search skips the agent's own caller."""
    frame = frame or sys._getframe(1).f_back
    while frame:
        file = frame.f_code.co_filename
        if file not in _not_the_users and (file in _the_users or _is_the_users(frame)):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def here_or_main() -> Place | None:
    """A backward pass runs on a thread with no Python frames, while the main thread waits."""
    return here() or here(sys._current_frames().get(threading.main_thread().ident or 0))
