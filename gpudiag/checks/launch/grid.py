"""A grid may be as long as advertised in each dimension, and no longer."""

import time

from gpudiag.backends.errors import Absent
from gpudiag.backends.protocol import dim3
from gpudiag.checks.launch.trials import LaunchTrial, judge_trials, try_launch
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level

ONE = dim3(1)
SAMPLE = 1 << 22


def probe(bench: Bench) -> tuple[LaunchTrial, ...]:
    context = bench.context()
    kernel = context.load("launch.cl").kernel("count_threads")
    x, y, z = context.limits.grid or ONE
    grids = [(1, y, 1), (1, y + 1, 1), (1, 1, z), (1, 1, z + 1), (0, 1, 1), (x + 1, 1, 1)]
    grids.append((min(x, max(y, z) + 1), 1, 1))  # the edge of x takes seconds: see below
    return tuple(try_launch(context, kernel, grid, ONE) for grid in grids)


def probe_x(bench: Bench) -> tuple[LaunchTrial, ...]:
    context = bench.context()
    kernel = context.load("launch.cl").kernel("count_threads")
    longest = (context.limits.grid or ONE)[0]
    trials, took = [], []
    for blocks in (SAMPLE, SAMPLE, 4 * SAMPLE):  # the first only warms up
        started = time.perf_counter()
        trials.append(try_launch(context, kernel, dim3(blocks), ONE))
        took.append(time.perf_counter() - started)
    seconds = took[-1] * longest / (4 * SAMPLE)
    if seconds > (bound := 1 if bench.device.watchdog else 10):
        raise Absent(f"{longest:,} blocks would take {seconds:.0f} s; the bound is {bound} s")
    return (trials[-1], try_launch(context, kernel, dim3(longest), ONE))


CHECK = Check(
    "launch.grid",
    "Grids at the limits of y and z run in full; one past any limit, or empty, they are refused.",
    (Step(probe),),
    judge_trials,
    level=Level.GATE,
    backends=(Backend.CUDA,),
    isolation=Isolation.SHARED,
)
LONGEST = Check(
    "launch.grid-x",
    "A grid at the limit of x, 2^31 - 1 blocks, runs in full.",
    (Step(probe_x),),
    judge_trials,
    level=Level.DEEP,
    backends=(Backend.CUDA,),
    isolation=Isolation.SHARED,
)
