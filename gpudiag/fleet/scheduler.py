"""What the engines share: the command for a node, and what is made of its answer."""

import re
import shlex
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from gpudiag.fleet.digest import Digest, digests, fleet_result, untested
from gpudiag.host.process import spell_exit
from gpudiag.model.device import DeviceKind
from gpudiag.model.report import decide
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.model.wording import counted
from gpudiag.report import excerpt
from gpudiag.report.read import Unreadable

# Not `-m gpudiag`, which would import from the job's working folder.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); import gpudiag.cli.main as m; m.main()"
# This Python, where the nodes share its file system; or else the gpudiag on their PATH.
_FINDING_IT = f'if [ -x "$0" ]; then exec "$0" -c "{_BOOT}" "$@"; else exec gpudiag "$@"; fi'
_ACTIONS = {
    "unavailable": "Bring it back, and check it with --rerun.",
    "unknown-node": "Check its name.",
    "no-gpudiag": "Install gpudiag there, or say how to start it with --gpudiag.",
    "no-answer": "Look at the node, and check it with --rerun.",
    "deadline": "Check it with --rerun, or a longer --deadline. If it ran, it may have hung.",
    "cancelled": "Check it with --rerun.",
}
_NOT_INSTALLED = re.compile(r"No module named '?gpudiag|gpudiag: (command )?not found")
_IDLE_WORDS = re.compile('Exited with exit code|Try "srun --help')
_LEAST_S, _TO_REPORT_S = 1, 10


class NoFleet(Exception):
    """The scheduler cannot be used, or has no such nodes."""


@dataclass(frozen=True)
class Order:
    arguments: tuple[str, ...]  # of `gpudiag check`
    program: tuple[str, ...]  # how gpudiag is started on a node; empty for the usual way
    until: float  # by time.monotonic

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.until - time.monotonic())

    def command(self) -> list[str]:
        """The node stops a little early, so that its partial report arrives in time."""
        left = self.seconds_left
        seconds = max(_LEAST_S, int(left - min(_TO_REPORT_S, left / 4)))
        program = shlex.join(self.program or ("/bin/sh", "-c", _FINDING_IT, sys.executable))
        # It may wait in a queue first. A clock that is far out is not believed.
        script = (
            f"left=$(({int(time.time()) + seconds} - $(date +%s))); "
            f'[ "$left" -gt 0 ] && [ "$left" -lt {seconds} ] || left={seconds}; '
            f"exec {program} check --format json --no-redact --exit-codes default "
            '--deadline $left "$@"'
        )
        return ["/bin/sh", "-c", script, "sh", *self.arguments]


@dataclass(frozen=True)
class Answer:
    code: int | None
    out: bytes
    err: str
    installed: int = 0  # the GPUs that the scheduler knows the node to have
    granted: tuple[str, ...] | None = None  # their numbers; None for all


class Engine(ABC):
    """It tells `planned` of all its nodes, and then `arrived` of each, as it can."""

    def __init__(self) -> None:
        self.planned: Callable[[Sequence[str]], None] = lambda names: None
        self.arrived: Callable[[Digest], None] = lambda digest: None
        self.pending: dict[str, str] = {}  # what each node without an answer is doing

    @abstractmethod
    async def run(self, order: Order, only: Sequence[str] | None) -> None:
        """Raises NoFleet. When it is cancelled, it takes back what it has submitted."""


def not_tested(name: str, code: str, reason: str) -> Digest:
    return untested(name, code, reason, _ACTIONS[code], datetime.now(timezone.utc))


def digest_of(name: str, answer: Answer) -> Digest:
    try:
        (digest,), _ = digests(answer.out, name)
    except (Unreadable, ValueError) as error:
        lines = [line.strip() for line in answer.err.splitlines() if line.strip()]
        telling = [line for line in lines if not _IDLE_WORDS.search(line)] or lines
        said = f" ({excerpt.head(telling[-1], 300)})" if telling else ""
        if answer.code == 127 or _NOT_INSTALLED.search(answer.err):
            return not_tested(name, "no-gpudiag", f"gpudiag cannot be started there{said}")
        what = f"its output {error}" if answer.out.strip() else "it sent no report"
        ending = "" if answer.code is None else f", and ended with {spell_exit(answer.code)}"
        return not_tested(name, "no-answer", f"{what}{ending}{said}")
    _count_gpus(digest, answer)
    return digest


def _count_gpus(digest: Digest, answer: Answer) -> None:
    gpus = {d.physical_id: d for d in digest.devices if d.kind is DeviceKind.GPU}
    granted = answer.installed if answer.granted is None else len(answer.granted)
    if granted < answer.installed:
        if any(result.check == "setup.gpu-count" for result in digest.results):  # no fault of its
            digest.results = [each for each in digest.results if each.check != "setup.gpu-count"]
            digest.node = replace(digest.node, verdict=decide(digest.results, (), strict=False))
        withheld = [n for n in map(str, range(answer.installed)) if n not in (answer.granted or ())]
        which = f" ({', '.join(withheld)})" * (len(withheld) == answer.installed - granted)
        message = (
            f"The scheduler withheld {answer.installed - granted} of its "
            f"{counted(answer.installed, 'GPU')}{which}, so they were not tested."
        )
        action = "Check it when it is idle, or from an allocation that has all its GPUs."
        finding = Finding("gpus-withheld", Blame.SETUP, message, action)
        digest.add(fleet_result("fleet.gpus", Status.SKIP, digest.node.id, None, finding))
    if len(gpus) >= granted >= answer.installed:
        digest.note_checked("fleet.gpus")
    if len(gpus) < granted:
        message = f"The scheduler gave it {counted(granted, 'GPU')}, and it shows {len(gpus)}."
        action = "Run `gpudiag check setup health` there."
        finding = Finding("gpus-missing", Blame.UNKNOWN, message, action)
        # A process may be shown only one MIG slice, and a run that was cut short, none.
        unsure = any("MIG" in gpu.name for gpu in gpus.values()) or not (
            digest.node.totals or {}
        ).get("pass")
        status = Status.SKIP if unsure else Status.FAIL
        digest.add(fleet_result("fleet.gpus", status, digest.node.id, None, finding))
