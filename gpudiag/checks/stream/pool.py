"""Stream-ordered memory is reused across streams only once its last user is done with it."""

from dataclasses import dataclass

from gpudiag.backends.protocol import Buffer, Stream
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.outcome import Outcome, failed, passed, wrong_result


@dataclass(frozen=True)
class PoolRounds:
    right: tuple[bool, ...]
    reused: int


def probe(bench: Bench) -> PoolRounds:
    import numpy as np

    from gpudiag.checks.workloads.zgemv import COLUMNS, ROWS, in_pooled_memory

    context = bench.context()
    kernel = context.load("zgemv.cu").kernel("zgemv")

    def product(stream: Stream, a: Buffer, x: Buffer, y: Buffer) -> None:
        stream.launch(kernel, -(-ROWS // 32), 32, a, x, y, np.int32(ROWS), np.int32(COLUMNS))

    return PoolRounds(*in_pooled_memory(context, product, bench.rng()))


def judge(seen: PoolRounds) -> Outcome:
    rounds = len(seen.right)
    if wrong := seen.right.count(False):
        return failed(wrong_result(f"in {wrong} of {rounds} rounds in stream-ordered memory"))
    summary = f"{rounds} exact products, {seen.reused} in memory that the other stream had freed"
    return passed(summary, reused=seen.reused)


CHECK = Check(
    "stream.pool",
    "Stream-ordered allocations, reused across two streams, feed an exact complex128 gemv.",
    (Step(probe),),
    judge,
    backends=(Backend.CUDA,),
    isolation=Isolation.SHARED,
    streams=True,
)
