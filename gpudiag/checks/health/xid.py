"""The NVIDIA driver's Xids, from the kernel's log.

It is a check of the host, because a GPU that has fallen off the bus is no longer a device.
"""

from dataclasses import dataclass

from gpudiag.backends.errors import Absent
from gpudiag.checks.health.counters import before_and_after
from gpudiag.host import kernel_log, pci, system
from gpudiag.host.kernel_log import Xid
from gpudiag.host.tree import Tree
from gpudiag.knowledge import error_codes
from gpudiag.knowledge.advice import Role
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Scope
from gpudiag.probe.outcome import Outcome, failed, noted, passed, warned

RECENT_S = 24 * 3600
_WORST_FIRST = {Status.FAIL: failed, Status.WARN: warned, Status.PASS: noted}


@dataclass(frozen=True)
class XidLog:
    xids: tuple[Xid, ...]
    uptime_s: float | None
    checked: dict[str, str]  # PCI slot: id, for the GPUs that this run checks


def probe(bench: Bench) -> XidLog:
    tree, gpus = Tree(bench.environ), bench.inventory.nvidia_gpus
    if not (gpus or any(card.vendor == pci.NVIDIA for card in pci.cards(tree))):
        raise Absent("there is no NVIDIA GPU")
    try:
        xids = kernel_log.xids(tree)
    except OSError as error:
        raise Absent(f"the kernel's log cannot be read (/dev/kmsg: {error.strerror})") from error
    checked = {gpu.pci.partition(".")[0]: gpu.id for gpu in gpus if gpu.chosen and gpu.pci}
    return XidLog(xids, system.uptime_s(tree), checked)


def _ago(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600))
    unit, length = next((u for u in units if seconds >= 2 * u[1]), ("minute", 60))
    count = round(seconds / length)
    return f"{counted(count, unit)} ago" if count else "less than a minute ago"


def _weigh(xid: Xid, seen: XidLog, *, new: bool) -> tuple[Status, Finding]:
    error = error_codes.xid(xid.number)
    age = None if seen.uptime_s is None else max(0.0, seen.uptime_s - xid.uptime_s)
    serious = error.grave or error.blame is Blame.HARDWARE
    # The log is the whole machine's, and other jobs may have its other GPUs.
    ours = xid.slot in seen.checked or not seen.checked
    if not ours or error.blame is Blame.CODE:
        status = Status.PASS
    elif new:
        status = Status.FAIL if error.grave else Status.WARN
    else:
        status = Status.WARN if serious and (age is None or age < RECENT_S) else Status.PASS
    when = "during this run" if new else "before this run" if age is None else _ago(age)
    note = "" if ours else " (not checked here)"
    gpu = seen.checked.get(xid.slot) or f"the GPU at {xid.slot}{note}"
    whose = "It is a program's fault, not the GPU's. " if error.blame is Blame.CODE else ""
    times = f" {xid.count:,} times, last" if xid.count > 1 else ""
    message = f"Xid {xid.number} was logged for {gpu}{times} {when}. {whose}{error.means}"
    return status, Finding(f"xid-{xid.number}", error.blame, message, error.action)


def judge(before: XidLog, after: XidLog) -> Outcome:
    last = max((xid.sequence for xid in before.xids), default=-1)
    relevant = [xid for xid in after.xids if error_codes.xid(xid.number).role is not Role.HARMLESS]
    metrics = {"xids": sum(xid.count for xid in after.xids)}
    relevant.sort(key=lambda xid: -xid.sequence)
    weighed = [_weigh(xid, after, new=xid.sequence > last) for xid in relevant]
    for worst, outcome in _WORST_FIRST.items():
        if findings := [finding for status, finding in weighed if status is worst]:
            return outcome(*findings, **metrics)
    return passed("the kernel's log has no Xid that indicates a fault", **metrics)


CHECK = before_and_after(
    "health.xid",
    "The kernel's log has no new Xid (a program's own aside), and no hardware Xid in the last day.",
    probe,
    judge,
    Scope.HOST,
)
