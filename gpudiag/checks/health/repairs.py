"""Memory that the GPU has taken out of use, and whether it waits for a reset."""

from dataclasses import asdict, astuple

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Repairs
from gpudiag.checks.health.declaring import before_and_after, growth
from gpudiag.checks.health.ecc import RESET_IT
from gpudiag.checks.health.reading import read_sensor
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, failed, not_applicable, passed, warned

MOST_RETIRED_PAGES = 60  # of the 64 that a GPU can retire
# Of nvmlDeviceGpuRecoveryAction_t, those after which the GPU cannot go on as it is.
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
        return not_applicable(
            "the GPU does not tell of remapped rows, retired pages or a pending reset"
        )
    if after.failed or (after.retired_pages or 0) >= MOST_RETIRED_PAGES:
        what = (
            "A failing row could not be remapped"
            if after.failed
            else f"{after.retired_pages} pages have been retired"
        )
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
        why = (
            "Failing memory is taken out of use only by"
            if after.pending
            else "The driver asks that work be drained, for"
        )
        return warned(
            Finding("reset-pending", Blame.HARDWARE, f"{why} a reset.", RESET_IT), **metrics
        )
    spent = [(each.remapped_rows or 0) + (each.retired_pages or 0) for each in (before, after)]
    if new := growth(*spent):
        message = (
            f"The GPU took {counted(new, 'row or page', 'rows or pages')} out of use during this "
            "run."
        )
        return warned(Finding("new-repairs", Blame.HARDWARE, message, RESET_IT), **metrics)
    counts = {"remapped row": after.remapped_rows, "retired page": after.retired_pages}
    past = "".join(
        f"; {counted(count, noun)}" for noun, count in counts.items() if count is not None
    )
    return passed(f"no reset is pending{past}", **metrics)


CHECK = before_and_after(
    "health.repairs",
    "No remapped row or retired page is new, failed or pending, and the driver asks for no reset.",
    probe,
    judge,
)
