"""What is asked of a run, and how the agents come to know it."""

import importlib.util
import json
import os
from dataclasses import dataclass
from pathlib import Path

from gpudiag.host import process_tree
from gpudiag.inject.python.start import SETTINGS, STACKS_WANTED, VARIABLES_WANTED
from gpudiag.knowledge import table

BOOT = Path(__file__).parents[1] / "inject" / "python" / "boot"
DRIVER_LOG = "driver.log"


@dataclass(frozen=True)
class Fence:
    names_kernels: bool = True
    edge: str = "end"
    align: int | None = None
    budget: int | None = None
    capture: Path | None = None


@dataclass(frozen=True)
class Watch:
    command: tuple[str, ...]
    timeout: float | None = None
    fence: Fence | None = None
    checks: bool = True


def _own_cupti() -> list[str]:
    """That of the `cupti` extra."""
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else None
    return [f"{folder}/cuda_cupti/lib" for folder in folders or ()]


def prepare(watch: Watch, folder: Path) -> dict[str, str]:
    """The command's environment. Python has edited its own, so that is read as it was given."""
    (folder / VARIABLES_WANTED).write_text(" ".join(table("variables.toml")["reported"]))
    if watch.timeout:
        (folder / STACKS_WANTED).touch()
    if fence := watch.fence:
        settings = {
            "names_kernels": fence.names_kernels,
            "snapshots": bool(fence.capture),
            "edge": fence.edge,
            "align": fence.align,
            "budget": fence.budget,
            "cupti": _own_cupti(),
        }
        (folder / SETTINGS).write_text(json.dumps(settings))
    environ = process_tree.environment("self") or dict(os.environ)
    environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(BOOT), environ.get("PYTHONPATH"))))
    environ["GPUDIAG_WATCH"] = str(folder)
    environ.setdefault("CUDA_LOG_FILE", str(folder / DRIVER_LOG))
    return environ
