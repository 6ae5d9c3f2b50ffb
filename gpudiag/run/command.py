"""Running the command to its end, or ours."""

import contextlib
import errno
import math
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from signal import Signals

from gpudiag.engine.interruption import Interruption
from gpudiag.host import cgroups, ctrl_c, process_tree
from gpudiag.host.process import die_with_parent, spell_exit
from gpudiag.host.tree import Tree
from gpudiag.inject.files import STACKS_SIGNAL
from gpudiag.run import memory_sampler, relay, settings
from gpudiag.run.loaded_libraries import LoadedLibraries
from gpudiag.run.monitor import RecorderMonitor
from gpudiag.run.settings import RunSettings
from gpudiag.run.signals import STOPPING, Listener

TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127
AFTER_A_FAULT_S = 10.0  # for the program to end by itself; a pool waits for ever on a dead worker
_TO_END_S, _TO_DIE_S, _TO_TELL_S, _TO_DRAIN_S = 5.0, 2.0, 0.3, 10.0
_FIRST_LOOK_S, _FOR_HELPERS_S = 0.005, 1.0
# Between two looks at the processes: the usual seconds, and the least as a multiple of a look's.
# Under --fence and --nan, a process without the recorder must be seen while it has a driver loaded.
_PAUSES, _SHORT_PAUSES = (1.0, 50), (0.03, 6)


class Stop(Enum):
    TIMEOUT = auto()
    STALL = auto()
    FAULT = auto()


@dataclass
class CommandResult:
    status: int | None = None  # negative for a signal; None if it would not die
    unstarted: OSError | None = None
    stopped: Stop | None = None  # by us
    signalled: Signals | None = None  # the first that asked it to stop
    lost: str | None = None  # why some of its output did not get out
    seconds: float = 0.0
    oom_kills: int = 0  # in our control group, while it ran
    outputs: list[relay.Spool] = field(default_factory=list)  # stderr first
    loaded: LoadedLibraries = field(default_factory=LoadedLibraries)
    left_running: list[str] = field(default_factory=list)  # under --fence and --nan: their names
    monitor: RecorderMonitor | None = None  # of the recorder

    @property
    def hung(self) -> bool:
        return self.stopped in (Stop.TIMEOUT, Stop.STALL)

    @property
    def code(self) -> int:
        """As a shell gives it."""
        if self.unstarted:
            return NOT_FOUND if self.unstarted.errno == errno.ENOENT else CANNOT_RUN
        if self.stopped or self.status is None:
            return TIMED_OUT if self.hung else 1
        return self.status if self.status >= 0 else 128 - self.status

    @property
    def ending(self) -> str:
        return "no end, even on SIGKILL" if self.status is None else spell_exit(self.status)


def run(watch: RunSettings, folder: Path) -> tuple[CommandResult, Interruption]:
    """From then on, a signal is only noted, so that there is still a report."""
    listener = Listener(watch.command)
    process_tree.adopt_orphans(True)
    supervision = _Supervision(watch, folder, listener)
    try:
        supervision.run()
    finally:
        process_tree.adopt_orphans(False)
        interruption = Interruption()
        listener.close()
        supervision.close()
    if listener.ctrl_c and supervision.ran.code == 128 + Signals.SIGINT:
        ctrl_c.note()
    return supervision.ran, interruption


class _Supervision:
    def __init__(self, watch: RunSettings, folder: Path, listener: Listener) -> None:
        self._watch, self._folder, self._listener = watch, folder, listener
        self._by_descriptor = relay.channels()
        self._channels = list(dict.fromkeys(self._by_descriptor.values()))
        self.ran = CommandResult(outputs=[channel.spool for channel in self._channels])
        self.ran.monitor = RecorderMonitor(watch, folder) if watch.record else None
        self._child: subprocess.Popen[bytes] | None = None
        self._sampler: subprocess.Popen[bytes] | None = None

    def _spawn(self, command: tuple[str, ...], environ: dict[str, str]) -> None:
        def in_the_child() -> None:
            die_with_parent()
            self._listener.unblock()

        out, err = (c.entrance if c else None for c in map(self._by_descriptor.get, (1, 2)))
        try:
            self._child = subprocess.Popen(
                command,
                stdout=out,
                stderr=err,
                env=environ,
                close_fds=False,
                preexec_fn=in_the_child,
            )
        except OSError as error:
            script = shutil.which(command[0]) if error.errno == errno.ENOEXEC else None
            if script and b"\0" not in Path(script).read_bytes()[:256]:  # as a shell treats it
                self._spawn(("/bin/sh", script, *command[1:]), environ)
            else:
                nameless = OSError(errno.ENOENT, os.strerror(errno.ENOENT))
                self.ran.unstarted = error if command[0] else nameless

    def run(self) -> None:
        started, host = time.monotonic(), Tree(os.environ)
        kills = cgroups.oom_kills(host)
        self._spawn(self._watch.command, settings.prepare(self._watch, self._folder))
        for channel in self._channels:
            channel.start()
        if self._child:
            self._wait(started + (self._watch.timeout or math.inf))
        self.ran.seconds = time.monotonic() - started
        self.ran.oom_kills = cgroups.oom_kills(host) - kills
        if self.ran.monitor:
            self.ran.monitor.finish()
        if self._watch.examines_launches and self._child and not self.ran.stopped:
            self._note_what_is_left()
        for channel in self._channels:
            patience = _TO_DRAIN_S if self.ran.stopped or self.ran.signalled else math.inf
            limit = time.monotonic() + patience
            while not channel.drained(0.1) and not channel.lost:
                if time.monotonic() > limit or self._listener.next(0) in STOPPING:
                    channel.lost = "its reader did not take it"
            channel.drained(_TO_DIE_S)
            self.ran.lost = self.ran.lost or channel.lost
            if channel.refused and self.ran.status == -Signals.SIGPIPE:
                self.ran.signalled = Signals.SIGPIPE
        self.ran.loaded.collect(self._folder)

    def _note_what_is_left(self) -> None:
        """Helpers, such as multiprocessing's resource tracker, end soon after their parent."""
        for tree in self._while_any_live(_FOR_HELPERS_S):
            self.ran.loaded.look(tree)
        names = (process_tree.read(pid, "comm").strip() for pid in self._tree())
        self.ran.left_running = sorted({os.fsdecode(name) for name in names if name})

    def _tree(self) -> list[int]:
        return process_tree.descendants(
            (self._listener.witness, self._sampler.pid if self._sampler else 0)
        )

    def _wait(self, deadline: float) -> None:
        pause, look_at, reason = _FIRST_LOOK_S, 0.0, Stop.TIMEOUT
        monitor = self.ran.monitor
        longest, rest = _SHORT_PAUSES if self._watch.examines_launches else _PAUSES
        poll_at = time.monotonic() + monitor.interval if monitor else math.inf
        while not self._has_ended():
            if monitor and time.monotonic() >= poll_at:
                if monitor.poll(sum(spool.total for spool in self.ran.outputs)):
                    deadline, reason = 0, Stop.STALL
                elif reason is Stop.TIMEOUT and monitor.has_seen_enough:
                    deadline, reason = min(deadline, time.monotonic() + AFTER_A_FAULT_S), Stop.FAULT
                poll_at = time.monotonic() + monitor.interval
            if (now := time.monotonic()) >= deadline:
                self.ran.stopped = reason
                self._stop()
                return
            if now >= look_at:
                self._look()
                took = time.monotonic() - now  # which grows with the machine's processes
                pause = max(min(1.2 * pause, longest), rest * took * (pause > longest / 10))
                look_at = now + took + pause
            self._heed(self._listener.next(min(look_at, poll_at, deadline) - time.monotonic()))

    def _look(self) -> None:
        self.ran.loaded.look(self._tree())
        if self.ran.loaded.uses_nvidia and not self._sampler:
            with contextlib.suppress(OSError):
                self._sampler = memory_sampler.start(self._folder)

    def _heed(self, number: int | None) -> None:
        assert self._child
        if number == Signals.SIGWINCH:  # the command got one too, perhaps before the new size
            if any([channel.resize() for channel in self._channels]):  # noqa: C419
                process_tree.send(Signals.SIGWINCH, *self._tree())
        elif number and number != Signals.SIGCHLD:
            if number in STOPPING:
                self.ran.signalled = self.ran.signalled or Signals(number)
            self._forward(number, self._child.pid)

    def _forward(self, number: int, child: int) -> None:
        to_the_group = self._listener.came_to_the_group(number)
        if self.ran.status is not None:
            return
        with contextlib.suppress(OSError):
            if not to_the_group:
                os.kill(child, number)
            elif (group := os.getpgid(child)) != os.getpgrp():  # it made its own, as `timeout` does
                os.killpg(group, number)

    def _has_ended(self) -> bool:
        """Adopted orphans are reaped here too."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                for process in filter(None, (self._child, self._sampler)):
                    if process.pid == reaped[0]:
                        process.returncode = os.waitstatus_to_exitcode(reaped[1])
        self.ran.status = self._child.returncode if self._child else None
        return self.ran.status is not None

    def _while_any_live(self, seconds: float) -> Iterator[list[int]]:
        limit = time.monotonic() + seconds
        while time.monotonic() < limit:
            ended, tree = self._has_ended(), self._tree()
            if ended and not tree:
                return
            yield tree
            self._heed(self._listener.next(0.02))

    def _can_dump_stacks(self, pid: int) -> bool:
        """Whether the process catches the signal, and its handler would still write to our file."""
        with contextlib.suppress(OSError):
            descriptor = (self._folder / f"{pid}.descriptor").read_text()
            is_ours = os.path.samefile(
                f"/proc/{pid}/fd/{descriptor}", self._folder / f"{pid}.stacks"
            )
            return is_ours and process_tree.catches(pid, STACKS_SIGNAL)
        return False

    def _stop(self) -> None:
        if self.ran.monitor and self.ran.hung:
            self.ran.monitor.before_stopping()
        self.ran.loaded.look(tree := self._tree())
        if able := list(filter(self._can_dump_stacks, tree)):
            process_tree.send(STACKS_SIGNAL, *able)
            time.sleep(_TO_TELL_S)
        process_tree.send(Signals.SIGTERM, *tree)
        process_tree.send(Signals.SIGCONT, *tree)
        for _ in self._while_any_live(_TO_END_S):
            pass
        for left in self._while_any_live(_TO_DIE_S):
            process_tree.send(Signals.SIGKILL, *left)

    def close(self) -> None:
        if self._sampler:
            self._sampler.kill()
        for channel in self._channels:
            channel.close()
