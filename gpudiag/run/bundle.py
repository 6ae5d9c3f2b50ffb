"""A launch as a folder that replays it: a script, launch.json, the kernel, and any data."""

import contextlib
import json
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gpudiag.host import identity
from gpudiag.model.codec import encode
from gpudiag.replay import sources
from gpudiag.replay.case import BadCase
from gpudiag.report.redact import without_homes
from gpudiag.run.event_log import Launch

FORMAT = 1
SCRIPT = "repro.py"
LENIENT = 512  # the alignment, and the rounding, of the frameworks' own allocators
_DEFAULT_SHARED = 32 << 10  # with the kernel's static share, more than this may need an opt-in


@dataclass(frozen=True)
class Plan:
    """How the buffers of a replay are placed and filled."""

    guards: tuple[str, ...]
    kept: frozenset[int]  # those with their data
    align: int | None = None  # for all of them

    @classmethod
    def as_it_ran(cls, launch: Launch) -> "Plan":
        kept = (number for number, buffer in enumerate(launch.buffers) if buffer.data)
        return cls(tuple(buffer.guard for buffer in launch.buffers), frozenset(kept))

    def guarding(self, only: int | None) -> "Plan":
        guards = (guard if number == only else "none" for number, guard in enumerate(self.guards))
        return replace(self, guards=tuple(guards))


def _put(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _opencl_source(launch: Launch, file: Path) -> tuple[str, str]:
    """With the user's headers put in, so that it needs no folder of theirs."""
    text = file.read_text(encoding="utf-8", errors="replace")
    include = re.compile(r"""(?:^|\s)-I\s*("[^"]*"|\S+)""")
    named = [each.strip('"') for each in include.findall(launch.options)]
    folders = [os.path.join(launch.folder, each) for each in (*named, "")]
    if re.search(r"#\s*include", text):
        with contextlib.suppress(BadCase):
            copy = Path(shutil.copyfile(file, file.with_name("kernel.cl")))
            text = sources.load(str(copy), "", (), list(filter(os.path.isdir, folders))).text
    options = include.sub("", launch.options).strip()
    if not re.search(r"#\s*include\s+\w", text):  # or a macro names a header, by its real path
        options = without_homes(options, identity.private(os.environ))
    return text, options


def _opt_ins(launch: Launch) -> dict[str, bool]:
    """A launch that ran had those it needs. One that was refused must be without them again."""
    shared, cluster = launch.shared > _DEFAULT_SHARED, True
    if limits := launch.limits:
        shared &= launch.shared <= (limits.dynamic_shared or 0)
        cluster = bool(limits.wide_clusters)
    return {"shared_opt_in": shared, "cluster_opt_in": cluster}


def write(launch: Launch, plan: Plan, scratch: Path, target: Path, about: str = "") -> None:
    """`scratch` has the agent's files. `target` exists, and is empty."""
    assert launch.module
    described: dict[str, object]
    if launch.api == "cuda":
        _put(scratch / launch.module, target / "kernel.cubin")
        described = {
            "module": "kernel.cubin",
            **{key: getattr(launch, key) for key in ("grid", "shared", "cooperative", "cluster")},
            **_opt_ins(launch),
        }
    else:
        text, options = _opencl_source(launch, scratch / launch.module)
        (target / "kernel.cl").write_text(text, encoding="utf-8")
        described = {
            "module": "kernel.cl",
            "options": options,
            **{key: getattr(launch, key) for key in ("threads", "offset", "device")},
            "guard_pages": any(buffer.address for buffer in launch.buffers),
        }
    buffers = []
    for number, (buffer, guard) in enumerate(zip(launch.buffers, plan.guards, strict=True)):
        data = f"buffer-{number}.bin" if buffer.data and number in plan.kept else None
        if data and buffer.data:
            _put(scratch / buffer.data, target / data)
        align = plan.align or min(buffer.address & -buffer.address or LENIENT, LENIENT)
        facts = {"size": buffer.size, "align": align, "guard": guard, "data": data}
        buffers.append({**facts, "pointers": buffer.pointers})
    common = {"format": FORMAT, "about": about, "api": launch.api, "kernel": launch.kernel}
    rest = {"block": launch.block, "arguments": encode(launch.arguments), "buffers": buffers}
    (target / "launch.json").write_text(
        json.dumps({**common, **described, **rest}, indent=1) + "\n"
    )
    shutil.copyfile(Path(__file__).parent / f"scripts/replay_{launch.api}.py", target / SCRIPT)
