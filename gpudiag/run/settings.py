"""What the user asks of a run, and how that reaches the agents."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpudiag.coredump import request
from gpudiag.host import process_tree
from gpudiag.inject.files import FENCE, NAN_WANTED, NESTED, STACKS_WANTED, VARIABLES_WANTED
from gpudiag.knowledge import table
from gpudiag.recording.layout import layout
from gpudiag.run import recorder

INJECTED = Path(__file__).parents[1] / "inject"
BOOT = INJECTED / "python" / "boot"
DRIVER_LOG = "driver.log"


@dataclass(frozen=True)
class FenceSettings:
    edge: Literal["start", "end"] = "end"
    both_edges: bool = True  # where a kernel can be tried twice, as on a CPU
    align: int | None = None
    budget: int | None = None


@dataclass(frozen=True)
class RunSettings:
    command: tuple[str, ...]
    timeout: float | None = None
    fence: FenceSettings | None = None
    capture: Path | None = None
    checks: bool = True
    dump: bool = False
    stall: float | None = None
    record: bool = True
    nan: bool = False
    unrecorded: str | None = None  # why the recorder cannot be used here

    @property
    def examines_launches(self) -> bool:
        """Whether a pass says that every launch was sound, so that no process may be missed."""
        return bool(self.fence or self.nan)

    @property
    def reads_back(self) -> bool:
        """Whether a process is held after a fault, so that its buffers can be read."""
        return bool(self.capture or self.fence)


def _for_the_recorder(fence: FenceSettings, *, snapshots: bool) -> bytes:
    c, no_limit = layout(), 2**64 - 1
    edge = c.GUARD_START if fence.edge == "start" else c.GUARD_END
    budget = no_limit if fence.budget is None else min(fence.budget, 2**62)
    return bytes(c.FenceOptions(edge, fence.both_edges, fence.align or 0, budget, snapshots))


def with_the_agent(environ: Mapping[str, str]) -> str:
    """Return the PYTHONPATH that starts the agent in each Python process."""
    return os.pathsep.join(filter(None, (str(BOOT), environ.get("PYTHONPATH"))))


def prepare(watch: RunSettings, folder: Path) -> dict[str, str]:
    """Write the agents' files, and return the command's environment."""
    (folder / VARIABLES_WANTED).write_text(" ".join(table("variables.toml")["reported"]))
    if watch.timeout or watch.stall:
        (folder / STACKS_WANTED).touch()
    environ = process_tree.given_environment()
    if watch.fence:
        (folder / FENCE).write_bytes(_for_the_recorder(watch.fence, snapshots=bool(watch.capture)))
        # What Python has printed would be lost with a kernel's crash.
        environ = {"PYTHONUNBUFFERED": "1", **table("switches.toml")["pools_off"], **environ}
    if watch.nan:
        (folder / NAN_WANTED).touch()
        environ = {"PYTHONUNBUFFERED": "1", **environ}
    environ["PYTHONPATH"] = with_the_agent(environ)
    if outer := environ.get("GPUDIAG_WATCH"):
        with contextlib.suppress(OSError):
            Path(outer, NESTED).touch()
    environ["GPUDIAG_WATCH"] = str(folder)
    environ.setdefault("CUDA_LOG_FILE", str(folder / DRIVER_LOG))
    if watch.record:
        environ |= recorder.prepare(folder, environ, hold=watch.reads_back)
    if watch.dump:
        environ |= request.variables(dump_pattern(folder))
    return environ


def dump_pattern(folder: Path) -> str:
    """A user who has chosen a place for core dumps keeps them."""
    chosen = os.environ.get(request.FILE_VARIABLE)
    return os.path.abspath(chosen) if chosen else request.pattern_in(folder)
