"""Launches at and past a limit, and the rule that judges all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import LaunchRefused
from gpudiag.backends.protocol import Context, Dim3, Kernel
from gpudiag.model.result import Finding, Metric
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, driver_fault, failed, passed, wrong_result


@dataclass(frozen=True)
class LaunchTrial:
    what: str
    allowed: bool  # within every limit that the driver advertises
    refusal: str | None = None
    right: bool = False


def attempt(what: str, launch: Callable[[], bool], *, allowed: bool) -> LaunchTrial:
    breadcrumbs.at(what)
    try:
        return LaunchTrial(what, allowed, right=launch())
    except LaunchRefused as refusal:
        return LaunchTrial(what, allowed, refusal=refusal.name)


def try_launch(
    context: Context, kernel: Kernel, grid: Dim3, block: Dim3, note: str = ""
) -> LaunchTrial:
    from gpudiag.checks.workloads.thread_count import all_ran

    limits = context.limits
    allowed = (
        block[0] * block[1] * block[2] <= min(limits.threads, kernel.max_threads)
        and all(size <= most for size, most in zip(block, limits.block, strict=True))
        and all(0 < size <= most for size, most in zip(grid, limits.grid or grid, strict=True))
    )
    what = f"grid {grid}, block {block}{note}"
    return attempt(what, lambda: all_ran(context, kernel, grid, block), allowed=allowed)


def _fault(trial: LaunchTrial) -> Finding | None:
    if trial.refusal and trial.allowed:
        message = f"A launch within the advertised limits got {trial.refusal}: {trial.what}."
        return driver_fault("limit-refused", message)
    if trial.refusal or trial.right:
        return None
    if trial.allowed:
        return wrong_result(f"with {trial.what}")
    message = f"A launch past the limits was accepted, and then did not run in full: {trial.what}."
    return driver_fault("silent-launch-failure", message)


def judge_trials(trials: Sequence[LaunchTrial], **metrics: Metric) -> Outcome:
    """A launch past a limit may be run rather than refused, so long as all of it runs."""
    if faults := [fault for fault in map(_fault, trials) if fault]:
        return failed(*faults, **metrics)
    ran = sum(trial.allowed for trial in trials)
    refused = sum(trial.refusal is not None for trial in trials)
    summary = f"{counted(ran, 'launch', 'launches')} at the limits ran in full"
    if refused:
        summary += f", {refused} past them refused"
    if lenient := len(trials) - ran - refused:
        summary += f", {lenient} past them ran all the same"
    return passed(summary, ran=ran, refused=refused, lenient=lenient, **metrics)
