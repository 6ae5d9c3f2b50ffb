"""What Slurm and Ray share: the command that a node runs, and the reading of its output."""

import re
import shlex
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from gpudiag.fleet.digest import Digest, digests, fleet_result
from gpudiag.host.process import spell_exit
from gpudiag.model.device import DeviceKind
from gpudiag.model.report import Node, Verdict, decide
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.model.wording import counted
from gpudiag.report import excerpt
from gpudiag.report.read import Unreadable

# Not `-m gpudiag`, which would import from the job's working folder.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); import gpudiag.cli.main as m; m.main()"
# This Python, where the nodes share its file system; or else the gpudiag on their PATH.
_FIND_GPUDIAG = f'if [ -x "$0" ]; then exec "$0" -c "{_BOOT}" "$@"; else exec gpudiag "$@"; fi'
_ACTIONS = {
    "unavailable": "Bring it back, and check it with --rerun.",
    "unknown-node": "Check its name.",
    "no-gpudiag": "Install gpudiag there, or say how to start it with --gpudiag.",
    "no-answer": "Look at the node, and check it with --rerun.",
    "deadline": "Check it with --rerun, or a longer --deadline. If it ran, it may have hung.",
    "cancelled": "Check it with --rerun.",
}
_NOT_INSTALLED = re.compile(r"No module named '?gpudiag|gpudiag: (command )?not found")
_SRUN_NOISE = re.compile('Exited with exit code|Try "srun --help')
_MIN_DEADLINE_S, _REPORT_MARGIN_S = 1, 10
NOT_TESTED = "Not tested: "
COMMAND_NOT_FOUND = 127  # a shell's exit code
MAX_QUOTE = 300  # characters of stderr in a finding


class SchedulerError(Exception):
    """The scheduler cannot be used, or has no such nodes."""


@dataclass(frozen=True)
class NodeJob:
    arguments: tuple[str, ...]  # for `gpudiag check`
    program: tuple[str, ...]  # how gpudiag is started on a node; empty for the usual way
    until: float  # the deadline, by time.monotonic
    by_node: Mapping[str, Sequence[str]] = field(default_factory=dict)  # more options

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.until - time.monotonic())

    def command(self, node: str) -> list[str]:
        """Return the node's command. It stops early enough for a partial report to arrive."""
        left = self.seconds_left
        seconds = max(_MIN_DEADLINE_S, int(left - min(_REPORT_MARGIN_S, left / 4)))
        program = shlex.join(self.program or ("/bin/sh", "-c", _FIND_GPUDIAG, sys.executable))
        # The job may queue first, so the node computes the time left, unless its clock is far off.
        script = (
            f"left=$(({int(time.time()) + seconds} - $(date +%s))); "
            f'[ "$left" -gt 0 ] && [ "$left" -lt {seconds} ] || left={seconds}; '
            f"exec {program} check --format json --no-redact --exit-codes default "
            '--deadline $left "$@"'
        )
        return ["/bin/sh", "-c", script, "sh", *self.by_node.get(node, ()), *self.arguments]


@dataclass(frozen=True)
class NodeOutput:
    code: int | None
    out: bytes
    err: str
    installed: int = 0  # the GPUs that the scheduler knows the node to have
    granted: tuple[str, ...] | None = None  # their numbers; None for all


class Engine(ABC):
    """A scheduler. It calls `planned` with all its nodes, then `arrived` as each one finishes."""

    def __init__(self) -> None:
        self.planned: Callable[[Sequence[str]], None] = lambda names: None
        self.arrived: Callable[[Digest], None] = lambda digest: None
        self.pending: dict[str, str] = {}  # the state of each node that has not reported
        self.addresses: dict[str, str] = {}  # at which the nodes reach each other

    @abstractmethod
    async def run(self, job: NodeJob, only: Sequence[str] | None) -> None:
        """Run the job on each node, and cancel those jobs if cancelled. Raises SchedulerError."""


def not_tested(name: str, code: str, reason: str) -> Digest:
    now, message = datetime.now(timezone.utc), f"{NOT_TESTED}{reason.removesuffix('.')}."
    finding = Finding(code, Blame.UNKNOWN, message, _ACTIONS[code])
    node = Node(name, {}, Verdict.INCOMPLETE, now.isoformat(timespec="seconds"), {})
    return Digest(node, now, [], [fleet_result("fleet.node", Status.SKIP, name, None, finding)], {})


def digest_of(name: str, output: NodeOutput) -> Digest:
    try:
        (digest,), _ = digests(output.out, name)
    except (Unreadable, ValueError) as error:
        lines = [line.strip() for line in output.err.splitlines() if line.strip()]
        useful = [line for line in lines if not _SRUN_NOISE.search(line)] or lines
        quoted = f" ({excerpt.head(useful[-1], MAX_QUOTE)})" if useful else ""
        if output.code == COMMAND_NOT_FOUND or _NOT_INSTALLED.search(output.err):
            return not_tested(name, "no-gpudiag", f"gpudiag cannot be started there{quoted}")
        what = f"its output {error}" if output.out.strip() else "it sent no report"
        ending = "" if output.code is None else f", and ended with {spell_exit(output.code)}"
        return not_tested(name, "no-answer", f"{what}{ending}{quoted}")
    _count_gpus(digest, output)
    return digest


def _count_gpus(digest: Digest, output: NodeOutput) -> None:
    gpus = {d.physical_id: d for d in digest.devices if d.kind is DeviceKind.GPU}
    granted = output.installed if output.granted is None else len(output.granted)
    if granted < output.installed:
        if any(result.check == "setup.gpu-count" for result in digest.results):  # not its fault
            digest.results = [each for each in digest.results if each.check != "setup.gpu-count"]
            digest.node = replace(digest.node, verdict=decide(digest.results, (), strict=False))
        withheld = [n for n in map(str, range(output.installed)) if n not in (output.granted or ())]
        which = f" ({', '.join(withheld)})" if len(withheld) == output.installed - granted else ""
        message = (
            f"The scheduler withheld {output.installed - granted} of its "
            f"{counted(output.installed, 'GPU')}{which}, so they were not tested."
        )
        action = "Check it when it is idle, or from an allocation that has all its GPUs."
        finding = Finding("gpus-withheld", Blame.SETUP, message, action)
        digest.add(fleet_result("fleet.gpus", Status.SKIP, digest.node.id, None, finding))
    if len(gpus) >= granted >= output.installed:
        digest.note_checked("fleet.gpus")
    if len(gpus) < granted:
        message = f"The scheduler gave it {counted(granted, 'GPU')}, and it shows {len(gpus)}."
        action = "Run `gpudiag check setup health` there."
        finding = Finding("gpus-missing", Blame.UNKNOWN, message, action)
        # A process may be shown only one MIG slice, and a run that was cut short, none.
        has_mig = any("MIG" in gpu.name for gpu in gpus.values())
        cut_short = not (digest.node.totals or {}).get("pass")
        status = Status.SKIP if has_mig or cut_short else Status.FAIL
        digest.add(fleet_result("fleet.gpus", status, digest.node.id, None, finding))
