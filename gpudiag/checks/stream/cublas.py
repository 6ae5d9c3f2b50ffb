"""The gemv of `stream.pool`, through the user's own cuBLAS."""

import functools
from dataclasses import replace

from gpudiag.backends import breadcrumbs
from gpudiag.checks import user_libraries
from gpudiag.checks.stream import pool
from gpudiag.checks.user_libraries import STARTING
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, MayHaveCrashed, Step
from gpudiag.probe.outcome import Outcome


def probe(bench: Bench) -> tuple[str, pool.PoolRounds]:
    from gpudiag.backends.cuda.toolkit import Blas
    from gpudiag.checks.workloads.zgemv import COLUMNS, ROWS, in_pooled_memory

    blas = Blas(user_libraries.copies(bench))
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
    return user_libraries.unusable("cuBLAS", attempt.ending)


CHECK = Check(
    "stream.cublas",
    "The same products through cublasZgemv, where a cuBLAS can be loaded.",
    (Step(probe, may_crash_at=STARTING),),
    judge,
    backends=(Backend.CUDA,),
    streams=True,
    company=user_libraries.COMPANY,
)
