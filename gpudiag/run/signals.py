"""The signals that gpudiag gets while the command runs, and which of them the command missed."""

import contextlib
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from signal import Signals

from gpudiag.host import ctrl_c, process_tree

STOPPING = {Signals.SIGINT, Signals.SIGTERM, Signals.SIGHUP, Signals.SIGQUIT}
_PASSED_ON = {*STOPPING, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGXCPU}
_REAL_TIME = set(range(signal.SIGRTMIN, signal.SIGRTMAX + 1))
_WITNESS_WAITS_S = 0.02  # for a scheduler that signals a job's processes one by one


class Listener:
    """The command starts in our process group, so Ctrl-C or a killpg reaches it without our help.

    A second copy of the signal would interrupt its clean-up. A signal does not say how it was
    addressed, so an idle shell in the same group serves as a witness: it inherits our blocked
    signals, and /proc shows which are pending for it. Its command line holds the command's words
    and not gpudiag's name, so that pkill selects it when it selects the command.
    """

    def __init__(self, command: Sequence[str]) -> None:
        signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
        heeded = {
            each for each in _PASSED_ON | _REAL_TIME if signal.getsignal(each) is not signal.SIG_IGN
        }
        self._signals = {*heeded, Signals.SIGCHLD, Signals.SIGWINCH}
        self._usual = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        self._command, self._witnessed = command, set[int]()
        self._witness = self._new_witness()
        self.ctrl_c = False  # whether a SIGINT came from the terminal

    def _new_witness(self) -> "subprocess.Popen[bytes] | None":
        with contextlib.suppress(OSError):
            return subprocess.Popen(
                ["/bin/sh", "-c", "read _", *self._command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
            )
        return None

    @property
    def witness(self) -> int:
        return self._witness.pid if self._witness else 0

    def next(self, seconds: float) -> int | None:
        got = signal.sigtimedwait(self._signals, max(0.0, seconds))
        if got and ctrl_c.is_from_the_terminal(got):
            self.ctrl_c = True
            self._witnessed.add(got.si_signo)  # a terminal signals the whole group
        return got.si_signo if got else None

    def came_to_the_group(self, number: int) -> bool:
        if number not in self._witnessed and number not in _pending(self.witness):
            time.sleep(_WITNESS_WAITS_S)
        if _pending(self.witness) - {Signals.SIGWINCH}:  # only a new process has none pending
            used, self._witness = self._witness, self._new_witness()
            self._witnessed |= _pending(used.pid if used else 0)
            _dismiss(used)
        witnessed = number in self._witnessed
        self._witnessed.discard(number)
        return witnessed

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._usual)

    def close(self) -> None:
        """SIGINT stays blocked, for the thread of the Interruption that takes over."""
        _dismiss(self._witness)
        for number in _PASSED_ON - STOPPING:  # they were meant for the command
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, {*self._usual, Signals.SIGINT})


def _pending(pid: int) -> set[int]:
    found = re.search(rb"ShdPnd:\s*(\w+)", process_tree.read(pid, "status"))
    mask = int(found[1], 16) if found else 0
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def _dismiss(witness: "subprocess.Popen[bytes] | None") -> None:
    if witness:
        witness.kill()
        witness.communicate()
