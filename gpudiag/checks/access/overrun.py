"""A real write one element past a fenced buffer is reported, and does no lasting harm."""

from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Edge, Fence
from gpudiag.checks.recovery import AFTER, still_works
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

ELEMENTS = 496
OVERRUN = "writing one element past the buffer"


@dataclass(frozen=True)
class Survived:
    fence: Fence
    canary_changed: bool


def probe(bench: Bench) -> Survived:
    import numpy as np

    context = bench.context()
    stream, poke = context.stream, context.load("poke.cl").kernel("poke")
    fenced = context.alloc_fenced(4 * ELEMENTS, Edge.END)
    margin = fenced.margins.get(Edge.END)
    if margin:
        stream.write(margin, bytes(margin.nbytes))
    for index, place in ((ELEMENTS - 1, "writing the last element"), (ELEMENTS, OVERRUN)):
        breadcrumbs.at(place)
        stream.launch(poke, 1, 1, fenced.buffer, np.uint32(index), np.uint32(1))
        stream.synchronize()
    return Survived(context.fence, bool(margin and any(stream.read(margin))))


def judge(overrun: MayHaveCrashed[Survived], works_after: bool) -> Outcome:
    if overrun.ending.hung:
        return failed(driver_fault("hang", f"The driver hung after an overrun: {overrun.ending}."))
    if not works_after:
        return failed(wrong_result(AFTER))
    if overrun.seen is None:
        report = overrun.ending.detail
    elif overrun.seen.canary_changed:
        report = "canary bytes"
    elif overrun.seen.fence is Fence.CANARY:
        return not_applicable("the device drops writes beyond a buffer, as OpenCL allows")
    else:
        message = f"A write into {overrun.seen.fence} was not reported. Overruns go unseen here."
        return failed(driver_fault("unreported-overrun", message))
    return passed(f"reported by {report}; a fresh process works", reported_by=report)


CHECK = Check(
    "access.overrun",
    "A real overrun of one element is reported, and a fresh process works afterwards.",
    (Step(probe, may_crash_at=OVERRUN), Step(still_works)),
    judge,
    level=Level.GATE,
    isolation=Isolation.ALONE,
    provokes=True,
)
