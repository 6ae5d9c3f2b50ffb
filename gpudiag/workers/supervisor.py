"""The parent's side of one worker: it is started, heard, and ended in bounded time."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpudiag.host.limits import Limit
from gpudiag.host.process import spell_exit
from gpudiag.model.result import Ending, How
from gpudiag.workers.pipes import Messages, Transcript
from gpudiag.workers.protocol import LEAVE, Answer, Breadcrumb, Order, Raised, line
from gpudiag.workers.spawn import Spawned

EXIT_GRACE_S = 2.0
REAP_S = 5.0
HURRIED_REAP_S = 0.4
_LONGEST_TICK_S = 1.0  # the loop wakes every 50 ms, so after a longer gap it had been suspended


@dataclass(frozen=True)
class Attempt:
    """All that is known of one run of one probe."""

    ending: Ending
    value: Any = None  # as JSON
    raised: Raised | None = None
    output: str = ""
    exit_code: int | None = None  # of a worker that ended before it answered
    limit: Limit | None = None  # of the host, if one was too tight when the probe failed

    @property
    def last_words(self) -> str:
        return f"{self.output}\n{self.raised.message if self.raised else ''}"


class _Silence:
    """How long a worker has said nothing, not counting time for which the run was suspended."""

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    @property
    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, _LONGEST_TICK_S)
        self._read_at = now
        return self._seconds


class Worker:
    def __init__(self, spawned: Spawned, hang_timeout: float) -> None:
        self._hang_timeout = hang_timeout
        self._hang_timeouts: Mapping[str, float] = {}
        self._loop = asyncio.get_running_loop()
        self._stirred = asyncio.Event()
        self._messages, self._transcript = Messages(), Transcript()
        self._breadcrumb, self._silence = Breadcrumb("", ""), _Silence()
        self._answer: Answer | None = None
        self._unsent = b""
        self._process, self._orders = spawned.process, spawned.orders
        self._readers: dict[int, Callable[[bytes], None]] = {
            spawned.answers: self._on_messages,
            spawned.output: lambda data: self._transcript.add(data),
        }
        for descriptor in (self._orders, *self._readers):
            os.set_blocking(descriptor, False)
        for descriptor in self._readers:
            self._loop.add_reader(descriptor, self._read, descriptor)

    async def run(self, order: Order, hang_timeouts: Mapping[str, float] | None = None) -> Attempt:
        """Run one probe. The worker lives on only if the probe returned or raised.

        `hang_timeouts` has other hang timeouts, for the places that begin with its keys.
        """
        self._hang_timeouts = hang_timeouts or {}
        self._breadcrumb, self._answer, self._transcript = Breadcrumb("", ""), None, Transcript()
        self._unsent = line(order)
        await self._until(lambda: self._answer is not None)
        if self._answer is None:
            ending = await self._end()
            return Attempt(ending, None, None, str(self._transcript), self._process.returncode)
        return self._answered(self._answer)

    def _answered(self, answer: Answer) -> Attempt:
        raised = answer.raised
        ending = self._ending(How.RAISED, raised.name) if raised else Ending(How.RETURNED)
        return Attempt(ending, answer.value, raised, str(self._transcript))

    def hurry(self) -> None:
        """Have the worker exit without clean-up, where its driver has nothing to save."""
        self._unsent = LEAVE
        self._send()

    async def finish(self, attempt: Attempt, *, exit_matters: bool) -> Attempt:
        """Let the worker exit as any program does. Where that matters, it amends the attempt."""
        self._stop_ordering()
        await self._until(lambda: False, None if exit_matters else EXIT_GRACE_S)
        ending = await self._end()
        clean = self._process.returncode == 0
        matters = exit_matters or ending.how is How.UNKILLABLE
        if matters and not clean and attempt.ending.how is How.RETURNED:
            return replace(attempt, ending=ending, output=str(self._transcript))
        return attempt

    def kill(self) -> None:
        """Kill the worker's whole group, since a compiler or linker may be running in it."""
        if self._process.returncode is None:  # not yet reaped, so the number is still its own
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def reap(self, seconds: float) -> bool:
        """Wait for the exit. Return False if the process is stuck, as in the kernel's driver."""
        waited = _Silence()
        while self._process.poll() is None and waited.seconds < seconds:
            await asyncio.sleep(0.002)
        self._drain()
        for descriptor in list(self._readers):
            self._stop_reading(descriptor)
        self._stop_ordering()
        return self._process.returncode is not None

    @property
    def interrupted(self) -> Ending:
        silence = round(self._silence.seconds, 1)
        return replace(self._ending(How.INTERRUPTED, "interrupted"), silent_s=silence)

    @property
    def _timeout(self) -> float:
        here = (
            s
            for place, s in self._hang_timeouts.items()
            if self._breadcrumb.place.startswith(place)
        )
        return next(here, self._hang_timeout)

    def _ending(self, how: How, detail: str) -> Ending:
        return Ending(how, detail, self._breadcrumb.call, self._breadcrumb.place)

    async def _end(self) -> Ending:
        exited = self._has_exited()
        self.kill()
        silence = f"no answer for {self._timeout:g} s"
        if not await self.reap(REAP_S):
            return self._ending(How.UNKILLABLE, silence)
        if not exited:
            return self._ending(How.TIMEOUT, silence)
        code = self._process.returncode
        return self._ending(How.EXITED if code >= 0 else How.SIGNAL, spell_exit(code))

    async def _until(self, done: Callable[[], bool], silence: float | None = None) -> None:
        """Wait until `done`, the worker's exit, a hang, or `silence` seconds with no breadcrumb."""
        self._silence = _Silence()
        while True:
            self._send()
            exited = self._has_exited()
            self._drain()  # first, as this process may have been the one that was stopped
            if done() or exited or self._silence.seconds > (silence or self._timeout):
                return
            self._stirred.clear()
            # A closed pipe means that the exit is near, unless the worker has become a script.
            closing = not self._readers or (len(self._readers) < 2 and self._silence.seconds < 1)
            timer = self._loop.call_later(0.002 if closing else 0.05, self._stirred.set)
            await self._stirred.wait()
            timer.cancel()

    def _has_exited(self) -> bool:
        if self._process.returncode is not None:
            return True
        leave_unreaped = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self._process.pid, leave_unreaped) is not None

    def _send(self) -> None:
        if self._unsent:
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._orders, self._unsent) :]

    def _stop_ordering(self) -> None:
        if self._orders >= 0:
            os.close(self._orders)
        self._orders, self._unsent = -1, b""

    def _drain(self) -> None:
        for descriptor in list(self._readers):
            self._read(descriptor)

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 1 << 20)  # more than a pipe holds
        except BlockingIOError:
            return
        if data:
            self._readers[descriptor](data)
        else:
            self._stop_reading(descriptor)
            self._stirred.set()

    def _stop_reading(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        del self._readers[descriptor]
        os.close(descriptor)

    def _on_messages(self, data: bytes) -> None:
        for message in self._messages.add(data):
            self._silence = _Silence()
            if isinstance(message, Breadcrumb):
                self._breadcrumb = message
            else:
                self._answer = message
                self._stirred.set()
