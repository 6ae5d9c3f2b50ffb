"""Loading copies of PoCL's cached bitcode, the only way to find damage in the middle of it.

Such damage usually kills the process, so progress is saved to a file and the next worker resumes
from it. That worker retries the same entry first: only a second crash marks the entry as damaged.
"""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from gpudiag.backends import breadcrumbs
from gpudiag.backends.entry import list_devices, open_context
from gpudiag.backends.errors import Absent, Blocked, DriverError
from gpudiag.host import icds
from gpudiag.host.caches import pocl
from gpudiag.host.process import limit_growth
from gpudiag.kernels import read
from gpudiag.model.device import Backend, Device, DeviceKind
from gpudiag.probe.bench import Bench

TRYING = "trying "
SOUND, FOREIGN = "sound", "foreign"  # FOREIGN: no installed PoCL could have written it
_POCL = "Portable Computing Language"


def _pocl_devices(bench: Bench) -> list[Device]:
    """Return a CPU device of each installed PoCL, loading no other driver in case it crashes."""
    names = (icd.library for icd in icds.registered(os.environ))
    libraries = [name for name in dict.fromkeys(names) if "pocl" in os.path.basename(name)]
    if len(libraries) == 1:
        icds.load_only(libraries[0])
    elif libraries:
        (vendors := bench.folder / "vendors").mkdir(exist_ok=True)
        for number, library in enumerate(libraries):
            (vendors / f"{number}.icd").write_text(f"{library}\n")
        icds.load_only(str(vendors))
    try:
        devices = list_devices(Backend.OPENCL).devices
    except (Absent, Blocked):
        return []
    ours = (d for d in devices if d.platform == _POCL and d.kind is DeviceKind.CPU)
    return list({device.platform_index: device for device in ours}.values())


def _control(bench: Bench, device: Device) -> bytes:
    """Return bitcode written by this PoCL, to compare versions with; empty if it wrote none."""
    kept = bench.folder / f"control-{device.platform_index}.bc"
    if not kept.exists():
        before = set(bench.caches.rglob(pocl.PROGRAM))
        with contextlib.suppress(DriverError):  # as from a PoCL that is too old for the processor
            open_context(device, fresh=True).build(read("poke.cl"))
        written = set(bench.caches.rglob(pocl.PROGRAM)) - before
        kept.write_bytes(written.pop().read_bytes() if written else b"")
    return kept.read_bytes()


def _load(device: Device, bitcode: bytes, entry: Path) -> str:
    from gpudiag.backends.opencl.context import OpenclContext

    context = OpenclContext(device)
    try:
        empty = context.load_binary(bitcode).kernel_count() == 0
    except DriverError as error:
        return f"cannot be loaded ({error.name})"
    context.close()  # after some kinds of damage PoCL dies only here
    return "has lost its kernels" if empty and pocl.has_run_kernels(entry) else SOUND


def verdicts(bench: Bench, entries: Sequence[str], end: float) -> dict[str, str]:
    """Map each entry tried before `end` (a time.time) to SOUND, FOREIGN or its problem."""
    progress = bench.folder / "trial-loads.jsonl"
    progress.touch()
    lines = [json.loads(line) for line in progress.read_text().splitlines()]
    decided = {entry: verdict for entry, verdict in lines if verdict}

    def note(entry: str, verdict: str | None) -> None:
        with progress.open("a") as file:
            file.write(json.dumps([entry, verdict]) + "\n")
        if verdict:
            decided[entry] = verdict

    suspect = lines[-1][0] if bench.died and lines and not lines[-1][1] else None
    if suspect and bench.died and lines.count([suspect, None]) > 1:
        note(suspect, f"kills the process that loads it ({bench.died.detail})")
    waiting = [entry for entry in entries if entry not in decided]
    if waiting and (time.time() < end or suspect in waiting):
        controls = {device: _control(bench, device) for device in _pocl_devices(bench)}
        limit_growth(2 << 30)  # a damaged length can make LLVM ask for all memory
        for entry in waiting:
            if time.time() > end and entry != suspect:
                break
            try:
                bitcode = Path(entry, pocl.PROGRAM).read_bytes()
            except OSError:
                note(entry, FOREIGN)
                continue
            able = (d for d, own in controls.items() if own and pocl.same_compiler(bitcode, own))
            if not (device := next(able, None)):
                note(entry, FOREIGN)
                continue
            note(entry, None)
            breadcrumbs.at(TRYING + entry, "clBuildProgram")
            note(entry, _load(device, bitcode, Path(entry)))
            breadcrumbs.at("")
    return decided
