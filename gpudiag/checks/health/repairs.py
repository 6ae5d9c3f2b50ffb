"""Remapped rows and retired pages, and whether the GPU is waiting for a reset."""

from dataclasses import asdict, astuple

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Repairs
from gpudiag.checks.health.counters import before_and_after, growth, read_sensor
from gpudiag.checks.health.ecc import RESET_IT
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, failed, not_applicable, passed, warned

MOST_RETIRED_PAGES = 60  # of the 64 that a GPU can retire
# The nvmlDeviceGpuRecoveryAction_t values that mean the GPU cannot be used as it is.
NEEDED = {
    1: "a reset",
    2: "a reboot of the machine",
    6: "a reset of its bus",
    7: "a reboot of the machine",
}
RECOVER_IMEX_DOMAIN = 5


def probe(bench: Bench) -> Repairs:
    return read_sensor(bench, sensors.repairs, lambda repairs: set(astuple(repairs)) != {None})


def judge(before: Repairs, after: Repairs) -> Outcome:
    metrics = {name: value for name, value in asdict(after).items() if value is not None}
    if not metrics:
        return not_applicable("the GPU does not report remapped rows, retired pages or resets")
    if after.failed or (after.retired_pages or 0) >= MOST_RETIRED_PAGES:
        what = f"{after.retired_pages} pages have been retired"
        if after.failed:
            what = "A failing row could not be remapped"
        action = "Take the GPU out of service, and send this report to its vendor."
        message = f"{what}, so the GPU can no longer be relied on to repair its memory."
        return failed(Finding("out-of-spares", Blame.HARDWARE, message, action), **metrics)
    if needed := NEEDED.get(after.recovery_action or 0):
        message = f"The driver says that the GPU needs {needed} before it is used again."
        return failed(Finding("reset-needed", Blame.UNKNOWN, message, RESET_IT), **metrics)
    if after.recovery_action == RECOVER_IMEX_DOMAIN and not after.pending:
        message = (
            "The driver asks that the IMEX domain, which shares GPU memory between nodes, be "
            "recovered. The GPU itself reports no fault."
        )
        action = "Look at the nvidia-imex service and its log on each node of the domain."
        return warned(Finding("imex-recovery", Blame.SETUP, message, action), **metrics)
    if after.pending or after.recovery_action:
        if after.pending:
            message = "Failing memory is taken out of use only by a reset."
        else:
            message = "The driver asks that work be drained, for a reset."
        return warned(Finding("reset-pending", Blame.HARDWARE, message, RESET_IT), **metrics)
    spent = [(each.remapped_rows or 0) + (each.retired_pages or 0) for each in (before, after)]
    if new := growth(*spent):
        repaired = counted(new, "row or page", "rows or pages")
        message = f"The GPU took {repaired} out of use during this run."
        return warned(Finding("new-repairs", Blame.HARDWARE, message, RESET_IT), **metrics)
    counts = {"remapped row": after.remapped_rows, "retired page": after.retired_pages}
    past = "".join(f"; {counted(n, noun)}" for noun, n in counts.items() if n is not None)
    return passed(f"no reset is pending{past}", **metrics)


CHECK = before_and_after(
    "health.repairs",
    "No remapped row or retired page is new, failed or pending, and the driver asks for no reset.",
    probe,
    judge,
)
