"""A block may be as large as the least of the device's, the dimension's and the kernel's limit."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpudiag.backends.protocol import Dim3, Limits, dim3
from gpudiag.checks.launch.trials import LaunchTrial, judge_trials, try_launch
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome

GRID = (2, 1, 1)
OWN_LIMIT = 64  # of the kernel `count_threads_limited`


@dataclass(frozen=True)
class BlockTrials:
    limits: Limits
    trials: tuple[LaunchTrial, ...]


def blocks(limits: Limits, kernel_limit: int) -> Iterator[Dim3]:
    threads = min(limits.threads, kernel_limit)
    for axis, most in enumerate(limits.block):
        edges = min(most, threads), min(most, limits.threads)
        for size in sorted({edge + past for edge in edges for past in (0, 1)}):
            yield dim3([size if other == axis else 1 for other in range(3)])
    # Each dimension is within its limit; only their product may not be.
    rows = min(32, threads, limits.block[1])
    yield threads // rows, rows, 1
    yield threads // rows + 1, rows, 1
    yield 2500, 6, 1


def probe(bench: Bench) -> BlockTrials:
    context = bench.context()
    limits, module = context.limits, context.load("launch.cl")
    kernel = module.kernel("count_threads")
    trials = [
        try_launch(context, kernel, GRID, block) for block in blocks(limits, kernel.max_threads)
    ]
    if min(limits.threads, limits.block[0]) >= OWN_LIMIT:
        limited, note = (
            module.kernel("count_threads_limited"),
            f", for a kernel limited to {OWN_LIMIT}",
        )
        for size in (OWN_LIMIT, OWN_LIMIT + 1):
            trials.append(try_launch(context, limited, GRID, dim3(size), note))
    trials.append(try_launch(context, kernel, GRID, dim3(1), ", after a refusal"))
    return BlockTrials(limits, tuple(trials))


def judge(seen: BlockTrials) -> Outcome:
    return judge_trials(seen.trials, max_threads=seen.limits.threads)


CHECK = Check(
    "launch.limits",
    "Blocks at each limit run in full, larger ones are refused, and the context still works.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
)
