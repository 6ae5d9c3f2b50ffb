"""A long loop in a kernel runs to its end."""

from dataclasses import dataclass

from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, failed, passed, wrong_result


@dataclass(frozen=True)
class LoopCount:
    asked: int
    ran: int | None  # None if the result fits no number of iterations


def probe(bench: Bench) -> LoopCount:
    from gpudiag.checks.workloads.chain import LONG_LOOP, Chain

    return LoopCount(LONG_LOOP, Chain(bench.context(), bench.rng()).count_iterations())


def judge(seen: LoopCount) -> Outcome:
    if seen.ran is None:
        return failed(wrong_result(f"in a loop of {seen.asked:,} iterations"))
    if seen.ran == seen.asked:
        return passed(f"a loop ran all of its {seen.asked:,} iterations", iterations=seen.ran)
    message = (
        f"The driver ended a loop of {seen.asked:,} iterations after {seen.ran:,}, with no error. "
        "Any kernel with longer loops gives wrong results."
    )
    action = "Mesa's llvmpipe has this limit. Use another driver for the CPU, such as PoCL."
    return failed(Finding("loop-cut-short", Blame.DRIVER, message, action), iterations=seen.ran)


CHECK = Check(
    "launch.loops",
    "A loop of 131,072 iterations runs to its end.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
)
