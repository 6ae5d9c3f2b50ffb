"""Record SIGINT, SIGTERM and SIGHUP instead of dying, so that a report is still written."""

import signal
import threading
from collections.abc import Callable

from gpudiag.host import ctrl_c


class Interruption:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self.on_signal: Callable[[], object] | None = None
        signal.signal(signal.SIGINT, self._note)
        signal.signal(signal.SIGTERM, self._note)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, self._note)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, workers leave no exit status
        if hasattr(signal, "sigwaitinfo"):  # which macOS lacks
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            threading.Thread(target=self._wait_for_sigint, daemon=True).start()

    def _wait_for_sigint(self) -> None:
        """Use sigwaitinfo, which names the sender: only a terminal's Ctrl-C is raised again."""
        while info := signal.sigwaitinfo([signal.SIGINT]):
            if ctrl_c.is_from_the_terminal(info):
                ctrl_c.note()
            self._note(info.si_signo, None)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = self.signal or signal.Signals(number)
        if on_signal := self.on_signal:
            on_signal()
