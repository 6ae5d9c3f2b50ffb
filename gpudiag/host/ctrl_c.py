"""Ctrl-C ends a shell's loop only if the program dies of SIGINT. Exit code 130 is not enough."""

import contextlib
import os
import signal
import sys

_SI_KERNEL = 0x80  # the origin of a terminal's signal; kill(2) gives another
_pressed = False


def is_from_the_terminal(info: "signal.struct_siginfo") -> bool:
    return info.si_signo == signal.SIGINT and info.si_code == _SI_KERNEL


def note() -> None:
    global _pressed
    _pressed = True


def note_if_in_the_foreground() -> None:
    """Treat a KeyboardInterrupt, whose sender is unknown, as Ctrl-C if we own the terminal."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            note()


def die_if_pressed() -> None:
    if _pressed:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        signal.raise_signal(signal.SIGINT)
