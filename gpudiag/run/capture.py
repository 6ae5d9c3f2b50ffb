"""Handing over the launch at fault, and saying what is in it."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from gpudiag.host.files import why_unwritable
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.wording import size
from gpudiag.probe.outcome import Outcome, blocked, not_applicable, noted, passed
from gpudiag.run import bundle, findings
from gpudiag.run.bundle import Plan
from gpudiag.run.event_log import Fault, Kind
from gpudiag.run.localize import Inquiry

UNCONFIRMED = "unconfirmed.py"


def why_unusable(folder: Path) -> str | None:
    """Asked before the command runs. It changes nothing."""
    try:
        if (folder / "launch.json").is_file():  # an earlier capture: the new one goes beside it
            return why_unwritable(folder.absolute().parent / f".gpudiag-{os.getpid()}")
        if folder.is_dir():
            return "it is not empty" if any(folder.iterdir()) else why_unwritable(folder / "x")
        if os.path.lexists(folder):
            return "it is not a folder"
        nearest = next(each for each in folder.absolute().parents if each.exists())
        return why_unwritable(nearest / f".gpudiag-{os.getpid()}")
    except OSError as error:
        return error.strerror


def _fresh(folder: Path) -> Path:
    """An empty folder: this one, or one with a number after its name if this one is in use."""
    target, number = folder, 0
    while os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        number += 1
        target = (
            folder.with_name(f"{folder.name}-{number}") if folder.name else folder / str(number)
        )
    target.mkdir(parents=True, exist_ok=True)
    return target


def deliver(fault: Fault | None, found: Inquiry, scratch: Path, folder: Path) -> Outcome:
    if not fault or found.ours:
        return not_applicable("there was no fault to capture")
    if fault.kind is Kind.FREED:
        return not_applicable("the fault is in the host's code, and no launch was made")
    if not (launch := fault.launch):
        return blocked("the launch at fault is not known")
    if not launch.module:
        return blocked("the kernel's code, or one of its arguments, could not be saved")
    plan = found.plan or Plan.as_it_ran(launch)
    outcome = fault.error or "a write outside a buffer"
    about = f"Launching {findings.short_name(launch.kernel)}, which gave {outcome}."
    try:
        target = _fresh(folder)
        bundle.write(launch, plan, scratch, target, about)
        script = target / bundle.SCRIPT
        script = script if found.plan else script.rename(target / UNCONFIRMED)
        total = sum(path.stat().st_size for path in target.iterdir())
    except OSError as error:
        return blocked(f"{folder} could not be written: {error.strerror}")
    data_bytes = sum(launch.buffers[number].size for number in plan.kept)
    metrics: dict[str, Metric] = {"script": str(script), "confirmed": bool(found.plan)}
    metrics |= {"size_bytes": total, "data_bytes": data_bytes}
    files = "; ".join(
        f"buffer-{n}.bin is {findings.describe(launch.buffers[n], launch)}"
        for n in sorted(plan.kept)
    )
    if not found.plan:
        message = (
            f"{script} is no reproducer: replayed in a fresh process, the launch gave "
            f"{found.replayed}. The fault may need earlier launches, a module's global variables, "
            f"or a race. The folder holds {size(data_bytes)} of your data."
        )
        finding = Finding("not-reproduced", Blame.UNKNOWN, message, "Do not pass it on as one.")
        return replace(blocked("the replay did not fail alike", finding), metrics=metrics)
    said = f"`python {shlex.quote(str(script))}` fails alike in a fresh process ({size(total)})"
    if not plan.kept:
        kept = "it has the kernel's code and scalar arguments, and none of your data"
        return passed(f"{said}; every buffer is zeros, so {kept}", **metrics)
    message = (
        f"{said}. It still holds {size(data_bytes)} of your data, which the fault needs: {files}."
    )
    action = "Look at that before you share the folder. The other buffers are zeros."
    return noted(Finding("holds-data", Blame.CODE, message, action, path=str(target)), **metrics)
