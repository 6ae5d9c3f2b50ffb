"""Each way of waiting returns only when the work is done, and the others then agree."""

from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import TRY_ANOTHER_DEVICE, Outcome, driver_fault, failed, passed


@dataclass(frozen=True)
class WaitResult:
    how: str
    stream_done: bool
    event_done: bool
    right: bool  # the result, read at once through a stream that does not wait for the work


def probe(bench: Bench) -> tuple[WaitResult, ...]:
    from gpudiag.checks.workloads.chain import Chain, poll

    context = bench.context()
    chain, stream = Chain(context, bench.rng()), context.new_stream()
    # The work must outlast the start of the wait, and on a CPU it can keep us from our core.
    steps, waits = chain.steps_for(0.15 if context.on_cpu else 0.005), []
    for verb in ("synchronizing", "polling"):
        for target in ("stream", "event"):
            how = f"{verb} the {target}"
            breadcrumbs.at(how)
            chain.advance(stream, steps)
            event = stream.record()
            if verb == "polling":
                poll(stream.done if target == "stream" else event.done)
            elif target == "stream":
                stream.finish()
            else:
                event.synchronize()
            stream_done, event_done = stream.done(), event.done()
            # In OpenCL, an event's status promises nothing about what other queues can see.
            in_order = verb == "polling" and bench.device.backend is Backend.OPENCL
            right = chain.is_right(stream if in_order else context.stream)
            waits.append(WaitResult(how, stream_done, event_done, right))
            stream.synchronize()
    return tuple(waits)


def judge(waits: tuple[WaitResult, ...]) -> Outcome:
    for wait in waits:
        if not (wait.stream_done and wait.event_done):
            which = "event" if wait.stream_done else "stream"
            message = f"After {wait.how} had ended, the {which} still reported unfinished work."
            return failed(driver_fault("waits-disagree", message))
        if not wait.right:
            message = f"A kernel's result was wrong, or not there yet, after {wait.how}."
            return failed(Finding("wrong-result", Blame.UNKNOWN, message, TRY_ANOTHER_DEVICE))
    return passed(f"{len(waits)} ways to wait agree")


CHECK = Check(
    "stream.agree",
    "Synchronizing and polling, on streams and on events, agree with each other and with the data.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
    streams=True,
)
