"""Processes that fill one cache at the same time leave it sound."""

import time

from gpudiag.backends import breadcrumbs
from gpudiag.checks.cache.entries import NO_CACHE, snapshot
from gpudiag.checks.stages import Stages, all_right
from gpudiag.model.result import Status
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Step
from gpudiag.probe.outcome import Outcome, not_applicable

WRITERS = 3
MUSTER_S = 5.0


def _run(bench: Bench, bias: int) -> bool:
    from gpudiag.checks.workloads import gemv

    context, source = bench.context(), gemv.source(gemv.cached_file(bench.device.backend), bias)
    return gemv.run(context, context.build(source), bench.rng()) == (1, bias)


def write(bench: Bench) -> Stages:
    """All build one and the same kernel, and then each its own."""
    import numpy.random  # noqa: F401 (before the others are waited for, so that all start level)

    bench.context()
    (bench.folder / f"ready-{bench.copy}").touch()
    limit = time.monotonic() + MUSTER_S
    while len(list(bench.folder.glob("ready-*"))) < WRITERS and time.monotonic() < limit:
        breadcrumbs.at("waiting for the other writers")
        time.sleep(0.001)
    breadcrumbs.at(stage := f"in writer {bench.copy + 1} of {WRITERS}")
    return {stage: _run(bench, 0) and _run(bench, bench.copy + 1)}


def read(bench: Bench) -> tuple[int, Stages]:
    files = len(snapshot(bench))
    breadcrumbs.at(stage := f"from a cache that {WRITERS} processes wrote at once")
    return files, {stage: all(_run(bench, bias) for bias in range(WRITERS + 1))}


def judge(writers: tuple[Stages, ...], reader: tuple[int, Stages]) -> Outcome:
    files, stages = reader
    outcome = all_right(f"{WRITERS} writers at once left a sound cache")(*writers, stages)
    return not_applicable(NO_CACHE) if outcome.status is Status.PASS and not files else outcome


CHECK = Check(
    "cache.concurrent",
    "Processes build into one cache at the same time, and another then loads all that they built.",
    (Step(write, copies=WRITERS), Step(read)),
    judge,
)
