"""After a kernel faults, a wait for it ends, and says why."""

from gpudiag.backends import breadcrumbs
from gpudiag.checks.recovery import AFTER, still_works
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, MayHaveCrashed, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import (
    Outcome,
    driver_fault,
    failed,
    not_applicable,
    passed,
    wrong_result,
)

FAULT = "after a write through a null pointer"


def probe(bench: Bench) -> Backend:
    import numpy as np

    from gpudiag.checks.workloads.chain import poll

    context = bench.context()
    stream, poke = context.stream, context.load("poke.cl").kernel("poke")
    stream.launch(poke, 1, 1, context.alloc(4), np.uint32(0), np.uint32(1))
    stream.synchronize()
    breadcrumbs.at(FAULT)
    stream.launch(poke, 1, 1, None, np.uint32(0), np.uint32(1))
    # CUDA never runs a host function after a fault, which is why libraries poll.
    poll(stream.done)
    stream.synchronize()
    return bench.device.backend


def judge(wait: MayHaveCrashed[Backend], works_after: bool) -> Outcome:
    if wait.ending.hung:
        return failed(driver_fault("hang", f"A wait never ended: {wait.ending}."))
    if not works_after:
        return failed(wrong_result(AFTER))
    if wait.seen is Backend.CUDA:
        return failed(driver_fault("unreported-fault", f"A wait reported success {FAULT}."))
    if wait.seen is Backend.OPENCL:
        return not_applicable("the device lets a null write pass, as OpenCL allows")
    return passed(f"the wait ended with {wait.ending.detail}", ended_with=wait.ending.detail)


CHECK = Check(
    "stream.fault",
    "After a real fault, a wait ends with an error and does not hang.",
    (Step(probe, may_crash_at=FAULT), Step(still_works)),
    judge,
    level=Level.GATE,
    isolation=Isolation.ALONE,
    provokes=True,
)
