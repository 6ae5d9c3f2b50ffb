"""The known failures: standalone scripts, and what is to be said about each."""

import ast
import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpudiag.engine.task import Task
from gpudiag.knowledge import table
from gpudiag.model.codec import decode
from gpudiag.model.device import Backend, Device, DeviceKind
from gpudiag.model.result import Blame, Ending, Finding, How
from gpudiag.probe.outcome import blocked, failed, passed
from gpudiag.replay import scripts
from gpudiag.replay.session import ProbeFailed, ReplaySession
from gpudiag.workers.pool import WorkerPool
from gpudiag.workers.supervisor import Attempt

_NEEDS = {"": "an OpenCL device", "cpu": "an OpenCL CPU device", "pocl": "PoCL"}


@dataclass(frozen=True)
class Repro:
    name: str
    title: str
    expected: str
    why: str
    fix: str
    shown: Mapping[str, str]
    history: str = ""
    needs: str = ""  # of an OpenCL device

    def file(self, backend: str) -> Path:
        package = Path(__file__).parents[1]  # a wheel has them inside it, and a checkout beside it
        folder = package / "repros" if (package / "repros").is_dir() else package.parent / "repros"
        return folder / f"{self.name}-{backend}.py"

    def runs_on(self, device: Device) -> bool:
        if device.backend is Backend.OPENCL and self.needs:
            fits = device.kind is DeviceKind.CPU and (
                self.needs == "cpu" or "Portable" in device.platform
            )
            return fits and device.backend in self.shown
        return device.backend in self.shown


def catalogue() -> dict[str, Repro]:
    return {
        name: decode(Repro, {"name": name, **about}) for name, about in table("repros.toml").items()
    }


class _Variant(ast.NodeTransformer):
    """Keep only one branch of each test of FIXED."""

    def __init__(self, *, fixed: bool) -> None:
        self._tests = {"FIXED": fixed, "not FIXED": not fixed}

    def _decided(self, node: ast.If | ast.IfExp) -> object:
        self.generic_visit(node)
        taken = self._tests.get(ast.unparse(node.test))
        return node if taken is None else node.body if taken else node.orelse

    visit_If = visit_IfExp = _decided


def diff_to_the_fix(text: str) -> str:
    wrong, right = (
        ast.unparse(_Variant(fixed=fixed).visit(ast.parse(text))).splitlines()
        for fixed in (False, True)
    )
    lines = list(difflib.unified_diff(wrong, right, n=0, lineterm=""))[2:]
    return "\n".join(f"{line[0]} {line[1:].strip()}" for line in lines if line[0] in "+-")


class ReproTask(Task):
    def __init__(self, repro: Repro, *, fixed: bool) -> None:
        super().__init__()
        self._repro, self._fixed = repro, fixed
        self.planned = [f"repro.{repro.name}"]

    def choose(self, devices: Sequence[Device]) -> Device | None:
        fitting = filter(self._repro.runs_on, devices)
        return min(fitting, key=lambda device: device.kind is not DeviceKind.GPU, default=None)

    @property
    def without_device(self) -> str:
        needs = {"cuda": "a CUDA device", "opencl": _NEEDS[self._repro.needs]}
        return (
            f"It cannot run here: it needs {' or '.join(needs[api] for api in self._repro.shown)}."
        )

    async def run(self, pool: WorkerPool, device: Device) -> None:
        repro, name, flags = self._repro, self.planned[0], ("--fixed",) if self._fixed else ()
        path = repro.file(device.backend)
        self.rerun = " ".join(("gpudiag repro run", repro.name, "--device", device.id, *flags))
        try:
            ran = await scripts.run(ReplaySession(pool, device), scripts.Script(str(path), flags))
        except ProbeFailed as failure:
            self.give_up(failure.outcome, failure.attempt)
            return
        last = ran.last_line
        if ran.code and re.search(repro.shown[device.backend], f"{ran.output}\n{ran.ending}"):
            message = f"The failure showed: {last if ran.code > 0 else ran.ending}. {repro.why}"
            outcome = failed(Finding(repro.name, Blame.CODE, message, repro.fix))
        elif ran.code == 0:
            outcome = passed(
                "the fixed program works" if self._fixed else "the failure did not show here"
            )
        else:
            outcome = blocked(f"it ended in another way than the known one ({ran.ending}): {last}")
        story = {
            "expected": "The program works." if self._fixed else repro.expected,
            "happened": f"{ran.output}\n[{ran.ending}]".strip(),
            "why": repro.why,
            "history": repro.history,
            "fix": repro.fix,
            "diff": diff_to_the_fix(path.read_text(encoding="utf-8")),
        }
        self.outcomes[name] = replace(outcome, metrics=story)
        how = How.TIMEOUT if ran.code is None else How.SIGNAL if ran.code < 0 else How.EXITED
        self.attempts[name] = Attempt(Ending(how, ran.ending), output=ran.output)
