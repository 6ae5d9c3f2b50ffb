"""Run a scheduler's programs as child processes that outlive neither Ctrl-C nor gpudiag."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from gpudiag.host.process import die_with_parent
from gpudiag.report.read import MOST_BYTES

_MAX_STDERR, _READ_BYTES = 16 << 10, 1 << 20
_GAP = b"\n[the middle is left out]\n"
_POLL_S = 0.01


class Child:
    """A child and its output. asyncio's own subprocesses take a thread each before Python 3.12."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process, self.out, self._err = process, bytearray(), bytearray()
        self._open, self._closed = 2, asyncio.Event()
        self.on_output: Callable[[], None] = lambda: None
        for pipe, keep in ((process.stdout, self._keep_out), (process.stderr, self._keep_err)):
            assert pipe
            asyncio.get_running_loop().add_reader(pipe, self._read, pipe, keep)

    @classmethod
    async def start(
        cls, command: Sequence[str], environ: Mapping[str, str] | None = None
    ) -> "Child":
        await asyncio.sleep(0)  # lets the loop handle a signal between two starts
        return cls(
            subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
        )

    def _keep_out(self, data: bytes) -> None:
        """Keep one byte over the size limit, so that the reader refuses a report as too large."""
        self.out += data[: MOST_BYTES + 1 - len(self.out)]

    def _keep_err(self, data: bytes) -> None:
        self._err += data
        if len(self._err) > _MAX_STDERR + len(_GAP):
            self._err[_MAX_STDERR // 2 : -_MAX_STDERR // 2] = _GAP

    def _read(self, pipe: IO[bytes], keep: Callable[[bytes], None]) -> None:
        if data := os.read(pipe.fileno(), _READ_BYTES):
            keep(data)
            self.on_output()
            return
        asyncio.get_running_loop().remove_reader(pipe)
        pipe.close()
        self._open -= 1
        if not self._open:
            self._closed.set()

    @property
    def err(self) -> str:
        return self._err.decode(errors="replace")

    async def finish(self) -> int:
        await self._closed.wait()
        while (code := self._process.poll()) is None:
            await asyncio.sleep(_POLL_S)
        return code

    def send(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._process.send_signal(number)

    @staticmethod
    async def end(children: Sequence["Child"], seconds: float) -> None:
        """Wait for the children to exit after SIGTERM, and kill those that do not."""
        limit = time.monotonic() + seconds
        while time.monotonic() < limit and any(each._process.poll() is None for each in children):
            await asyncio.sleep(_POLL_S)
        for child in children:
            child.send(signal.SIGKILL)
