"""Replaying a launch in a fresh process, with the very script that a user would be given."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gpudiag.host.process import die_with_parent, forbid_core_dumps, spell_exit
from gpudiag.report import excerpt
from gpudiag.run import bundle
from gpudiag.run.bundle import Plan
from gpudiag.run.event_log import Fault, Launch

SOUND = "no failure"
WROTE = {"before": "a write before a buffer", "after": "a write after a buffer"}
_FIRST_S, _LEAST_S, _TO_DIE_S = 120.0, 10.0, 2.0
_MOST_REPLAYS = 48  # each fault on a GPU logs an Xid


def _in_the_child() -> None:
    die_with_parent()
    forbid_core_dumps()


class Replayer:
    def __init__(
        self,
        fault: Fault,
        launch: Launch,
        scratch: Path,
        python: str | None,
        stopped: Callable[[], object],
    ) -> None:
        self._launch, self._scratch, self._stopped = launch, scratch, stopped
        self._known: dict[Plan, str] = {}
        self._seconds = _FIRST_S
        self._python, self._environ = sys.executable, dict(os.environ)
        self._environ.pop("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", None)  # it can hide a fault
        search = sys.path
        if launch.api == "opencl":  # the driver may be inside the program's own pyopencl
            self._python = python or sys.executable
            search = [launch.python_path, self._environ.get("PYTHONPATH", "")]
            self._environ |= {"POCL_CACHE_DIR": str(scratch / "pocl"), "PYOPENCL_NO_CACHE": "1"}
            self._environ.pop("DEVICE", None)
        elif fault.device and "MIG" not in self._environ.get("CUDA_VISIBLE_DEVICES", ""):
            self._environ["CUDA_VISIBLE_DEVICES"] = f"GPU-{fault.device}"
        self._environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))

    def __call__(self, plan: Plan) -> str:
        """SOUND, one of WROTE, the name of an error or signal, or why it did not run."""
        if plan not in self._known:
            if self._stopped() or len(self._known) >= _MOST_REPLAYS:
                return "no replay, as the run was stopped"
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                bundle.write(self._launch, plan, self._scratch, folder)
                self._known[plan] = self._run(folder)
            except OSError as error:
                return f"no replay: {error.strerror}"
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        return self._known[plan]

    def _run(self, folder: Path) -> str:
        started = time.monotonic()
        with (folder / "output").open("w+b") as output:
            process = subprocess.Popen(
                [self._python, bundle.SCRIPT],
                cwd=folder,
                env=self._environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_in_the_child,
            )
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                late = time.monotonic() - started > self._seconds
                if process.returncode is None and (late or self._stopped()):
                    os.killpg(process.pid, signal.SIGKILL)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_TO_DIE_S)
                    return "no end in time"
            output.seek(max(0, output.seek(0, os.SEEK_END) - 4096))
            text = output.read().decode(errors="replace").strip()
        if not self._known:  # zeros in place of data can make a loop endless
            self._seconds = max(_LEAST_S, 5 * (time.monotonic() - started))
        if process.returncode <= 0:
            return spell_exit(process.returncode) if process.returncode else SOUND
        if failed := re.search(r"(?m)^FAILED: (?:the kernel wrote (\w+)|\w+ returned (.+))", text):
            return failed[2] or WROTE[failed[1]]
        return f"no launch ({excerpt.head(text.rpartition(chr(10))[2], 200)})"
