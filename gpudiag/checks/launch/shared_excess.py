"""Ask for more OpenCL local memory than the limit, which makes some drivers abort."""

from gpudiag.checks.launch.trials import LaunchTrial, attempt, judge_trials
from gpudiag.checks.recovery import AFTER, still_works
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding, How, Status
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, MayHaveCrashed, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, driver_fault, failed, passed, warned, wrong_result

EXCESS = "4 B more local memory than the limit"


def probe(bench: Bench) -> LaunchTrial:
    from gpudiag.checks.workloads.mirror import mirrors

    context = bench.context()
    kernel, shared = context.load("launch.cl").kernel("mirror"), context.limits.shared + 4
    return attempt(EXCESS, lambda: mirrors(context, kernel, shared, bench.rng()), allowed=False)


def judge(excess: MayHaveCrashed[LaunchTrial], works_after: bool) -> Outcome:
    if excess.ending.hung:
        return failed(driver_fault("hang", f"The driver hung: {excess.ending}."))
    if not works_after:
        return failed(wrong_result(AFTER))
    if excess.ending.how is How.RAISED:
        return passed(f"reported late, by {excess.ending.detail} in {excess.ending.call}")
    if excess.seen is None:
        message = f"The driver ends the process where it should refuse the launch: {excess.ending}."
        action = "Compare a kernel's local memory with CL_DEVICE_LOCAL_MEM_SIZE before launching."
        return warned(Finding("abort-on-excess", Blame.DRIVER, message, action))
    if (outcome := judge_trials([excess.seen])).status is Status.FAIL:
        return outcome
    return passed(f"refused with {excess.seen.refusal}" if excess.seen.refusal else "ran in full")


CHECK = Check(
    "launch.shared-excess",
    "A launch with too much local memory is refused, or else runs in full.",
    (Step(probe, may_crash_at=EXCESS), Step(still_works)),
    judge,
    level=Level.GATE,
    backends=(Backend.OPENCL,),
    isolation=Isolation.ALONE,
    provokes=True,
)
