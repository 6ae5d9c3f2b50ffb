"""The gemv of `stream.pool`, through the user's own cuBLAS."""

import functools
from dataclasses import replace

from gpudiag.backends import breadcrumbs
from gpudiag.checks.stream import pool
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding, How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, MayHaveCrashed, Step
from gpudiag.probe.outcome import Outcome, failed, warned

STARTING = "starting "


def probe(bench: Bench) -> tuple[str, pool.PoolRounds]:
    from gpudiag.backends.cuda.toolkit import Blas
    from gpudiag.checks.workloads.zgemv import COLUMNS, ROWS, in_pooled_memory

    blas = Blas()
    context = bench.context()
    a, x, y = (context.alloc(16) for _ in range(3))
    breadcrumbs.at(STARTING + blas.path)
    blas.start()
    blas.zgemv(context.stream, a, x, y, 1, 1)  # fails if it has no code for this GPU
    context.stream.synchronize()
    breadcrumbs.at("")
    product = functools.partial(blas.zgemv, rows=ROWS, columns=COLUMNS)
    rounds = in_pooled_memory(context, product, bench.rng())
    return blas.path, pool.PoolRounds(*rounds)


def judge(attempt: MayHaveCrashed[tuple[str, pool.PoolRounds]]) -> Outcome:
    if attempt.seen:
        path, seen = attempt.seen
        outcome = pool.judge(seen)
        return replace(outcome, metrics={**outcome.metrics, "library": path})
    action = (
        "Programs that load this copy will fail too. Install a cuBLAS that supports this GPU and "
        "driver, with the libcublasLt of the same version, or take it off LD_LIBRARY_PATH."
    )
    finding = Finding("cublas-unusable", Blame.SETUP, f"cuBLAS failed: {attempt.ending}.", action)
    # One stray copy that refuses to start says nothing against the GPU.
    return warned(finding) if attempt.ending.how is How.RAISED else failed(finding)


CHECK = Check(
    "stream.cublas",
    "The same products through cublasZgemv, where a cuBLAS can be loaded.",
    (Step(probe, may_crash_at=STARTING),),
    judge,
    backends=(Backend.CUDA,),
)
