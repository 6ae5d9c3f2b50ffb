"""Running a standalone script under supervision, in a worker's process group."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpudiag.backends import breadcrumbs
from gpudiag.engine.evaluate import abnormal_outcome, obstacle
from gpudiag.host.process import die_with_parent, spell_exit
from gpudiag.model.codec import decode, encode
from gpudiag.model.device import Backend
from gpudiag.model.result import Ending, How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Step
from gpudiag.replay.session import ProbeFailed, ReplaySession
from gpudiag.workers.pipes import Transcript
from gpudiag.workers.supervisor import Attempt


@dataclass(frozen=True)
class Script:
    text: str
    arguments: tuple[str, ...] = ()
    under: tuple[str, ...] = ()  # a command to put before Python
    seconds: float = 60.0


@dataclass(frozen=True)
class Ran:
    code: int | None  # negative for a signal; None if it was stopped
    output: str

    @property
    def ending(self) -> str:
        return "no end in time" if self.code is None else spell_exit(self.code)


def probe(bench: Bench) -> Ran:
    script, path, device = decode(Script, bench.payload), bench.folder / "script.py", bench.device
    path.write_text(script.text, encoding="utf-8")
    simulated = script.under and device.backend is Backend.OPENCL  # Oclgrind shows one device
    environ = {**os.environ, "DEVICE": str(0 if simulated else device.loaded_index)}
    environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    transcript, end = Transcript(), time.monotonic() + script.seconds
    command: Sequence[str] = [*script.under, sys.executable, "-u", str(path), *script.arguments]
    with subprocess.Popen(
        command,
        env=environ,
        cwd=bench.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=die_with_parent,
    ) as process:
        assert process.stdout
        while time.monotonic() < end:
            breadcrumbs.at("running a script")
            if select.select([process.stdout], [], [], 0.5)[0]:
                if not (data := os.read(process.stdout.fileno(), 1 << 16)):
                    break
                transcript.add(data)
        else:
            process.kill()
            return Ran(None, str(transcript))
    return Ran(process.returncode, str(transcript).replace(f"{bench.folder}/", ""))


async def run(session: ReplaySession, script: Script) -> Ran:
    step = Step(probe)
    bench = replace(
        session.bench, scratch=session.pool.new_folder(), payload=encode(script), few_queues=False
    )
    attempt = await session.pool.run_once(step, bench)
    if outcome := abnormal_outcome(step, attempt):
        raise ProbeFailed(outcome, attempt)
    ran = decode(Ran, attempt.value)
    if ran.code and (outcome := obstacle(ran.output)):
        raise ProbeFailed(outcome, Attempt(Ending(How.SIGNAL), output=ran.output))
    return ran
