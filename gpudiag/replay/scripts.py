"""Run a standalone script under supervision: a worker becomes the script, by exec."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from gpudiag.backends import breadcrumbs
from gpudiag.engine.evaluate import abnormal_outcome, obstacle
from gpudiag.host.process import spell_exit
from gpudiag.model.codec import decode, encode
from gpudiag.model.device import Backend
from gpudiag.model.result import How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Step
from gpudiag.replay.session import ProbeFailed, ReplaySession

_PLACE = "running a script"


@dataclass(frozen=True)
class Script:
    path: str
    arguments: tuple[str, ...] = ()
    under: tuple[str, ...] = ()  # a command to put before Python
    seconds: float = 60.0


@dataclass(frozen=True)
class ScriptResult:
    code: int | None  # negative for a signal; None if it was stopped
    output: str

    @property
    def ending(self) -> str:
        return "no end in time" if self.code is None else spell_exit(self.code)

    @property
    def last_line(self) -> str:
        return self.output.rpartition("\n")[2]


def probe(bench: Bench) -> None:
    script, device = decode(Script, bench.payload), bench.device
    simulated = script.under and device.backend is Backend.OPENCL  # Oclgrind shows one device
    environ = {**os.environ, "DEVICE": str(0 if simulated else device.loaded_index)}
    environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [*script.under, sys.executable, "-u", script.path, *script.arguments]
    os.chdir(bench.folder)
    breadcrumbs.at(_PLACE)
    os.execve(command[0], command, environ)


async def run(session: ReplaySession, script: Script) -> ScriptResult:
    """Raises ProbeFailed where the script could not be given a fair run."""
    script = replace(script, path=os.path.abspath(script.path))
    step = Step(probe, may_crash_at=_PLACE, hang_timeout_s=script.seconds)
    bench = replace(session.bench, payload=encode(script), few_queues=False)
    attempt = await session.pool.run_once(step, bench)
    ran = attempt.ending.place == _PLACE and attempt.ending.how not in (How.RAISED, How.UNKILLABLE)
    if not ran and (outcome := abnormal_outcome(Step(probe), attempt)):
        raise ProbeFailed(outcome, attempt)
    if attempt.exit_code and (outcome := obstacle(attempt.output)):
        raise ProbeFailed(outcome, attempt)
    output = attempt.output.replace(f"{Path(script.path).parent}/", "")
    return ScriptResult(None if attempt.ending.hung else attempt.exit_code, output)
