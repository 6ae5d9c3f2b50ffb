"""A host callback fires, once, when the work before it is done."""

import functools
import queue
from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.outcome import Outcome, driver_fault, failed, passed

CALLBACKS = 3
TIMEOUT_S = 2.0


@dataclass(frozen=True)
class Callbacks:
    fired: tuple[int, ...]
    early: bool  # one fired while the work before it was still reported unfinished


def probe(bench: Bench) -> Callbacks:
    from gpudiag.checks.workloads.chain import Chain

    context = bench.context()
    chain, stream = Chain(context, bench.rng()), context.new_stream()
    steps, early = chain.steps_for(0.005), False
    arrivals: queue.SimpleQueue[int] = queue.SimpleQueue()

    def arrived() -> list[int]:
        try:
            return [arrivals.get(timeout=TIMEOUT_S)]
        except queue.Empty:
            return []

    fired: list[int] = []
    for number in range(CALLBACKS):
        breadcrumbs.at(f"awaiting callback {number + 1}")
        chain.advance(stream, steps)
        work = stream.record()
        stream.notify(functools.partial(arrivals.put, number))
        if new := arrived():
            early |= not work.done()
        stream.synchronize()  # on a busy device the work itself may have been late
        fired += new or arrived()
        if len(fired) <= number:
            break
    while not arrivals.empty():
        fired.append(arrivals.get())
    return Callbacks(tuple(fired), early)


def judge(seen: Callbacks) -> Outcome:
    if len(set(seen.fired)) < CALLBACKS:
        message = (
            f"A host callback had not fired {TIMEOUT_S:g} s after its stream finished. "
            "A library that waits for one will hang."
        )
        return failed(driver_fault("lost-callback", message))
    if len(seen.fired) > CALLBACKS:
        return failed(driver_fault("repeated-callback", "A host callback fired more than once."))
    if seen.early:
        message = "A host callback fired before the work ahead of it had finished."
        return failed(driver_fault("early-callback", message))
    return passed(f"{CALLBACKS} callbacks fired, each after its kernel")


CHECK = Check(
    "stream.callback",
    "Host callbacks fire once each, after the work ahead of them.",
    (Step(probe),),
    judge,
    isolation=Isolation.SHARED,
    streams=True,
)
