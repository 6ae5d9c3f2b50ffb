"""A wait with a timeout gives up on a kernel that is still running, and a longer one succeeds."""

import time
from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.outcome import (
    Outcome,
    driver_fault,
    failed,
    not_applicable,
    passed,
    wrong_result,
)

TIMEOUT_S = 0.005
# Synchronizing a finished stream returns within this time, allowing for host delays.
AT_ONCE_S = 0.1


@dataclass(frozen=True)
class TimedWait:
    timed_out: bool
    done_after_s: float
    synchronized_after_s: float
    right: bool


def probe(bench: Bench) -> TimedWait:
    from gpudiag.checks.workloads.chain import Chain, poll

    context = bench.context()
    stream, chain = context.stream, Chain(context, bench.rng())
    steps = chain.steps_for(10 * TIMEOUT_S)
    breadcrumbs.at("waiting for a kernel of bounded length")
    for stretch in (1, 4, 16):  # it may be shorter than planned, or this process may be held up
        chain.advance(stream, steps * stretch)
        started = time.perf_counter()
        timed_out = not poll(stream.done, TIMEOUT_S)
        poll(stream.done)
        done_after = time.perf_counter() - started
        stream.synchronize()
        synchronized_after = time.perf_counter() - started
        if timed_out:
            break
    return TimedWait(timed_out, done_after, synchronized_after, chain.is_right(stream))


def judge(seen: TimedWait) -> Outcome:
    if not seen.right:
        return failed(wrong_result("after a wait that timed out"))
    if seen.timed_out:
        summary = f"timed out at {TIMEOUT_S * 1e3:g} ms, done at {seen.done_after_s * 1e3:.0f} ms"
        return passed(summary, kernel_s=round(seen.done_after_s, 4))
    if (late := seen.synchronized_after_s - seen.done_after_s) > AT_ONCE_S:
        message = f"The stream reported its work done {late:.2f} s before the work ended."
        return failed(driver_fault("done-too-early", message))
    return not_applicable("each kernel had ended by the time its launch returned")


CHECK = Check(
    "stream.wait",
    "Polling a kernel of known, bounded length times out, and then sees it complete.",
    (Step(probe),),
    judge,
    isolation=Isolation.SHARED,
)
