"""A stream that waits for another's event starts no work before it."""

from gpudiag.backends import breadcrumbs
from gpudiag.checks.stages import Stages, all_right
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level

HANDOVERS = 6


def probe(bench: Bench) -> Stages:
    from gpudiag.checks.workloads.chain import Chain

    context = bench.context()
    chain, streams = Chain(context, bench.rng()), [context.new_stream() for _ in range(3)]
    steps, stage = chain.steps_for(0.003), "when streams wait for each other's events"
    breadcrumbs.at(stage)
    for turn in range(HANDOVERS):
        producer, consumer = streams[turn % 3], streams[(turn + 1) % 3]
        chain.advance(producer, steps)
        consumer.wait(producer.record())
        chain.advance(consumer, 1)  # would be over long before the other, if it did not wait
    return {stage: chain.is_right(consumer)}


CHECK = Check(
    "stream.order",
    "Kernels on three streams, chained by events alone, run in order.",
    (Step(probe),),
    all_right(f"{HANDOVERS} handovers between streams kept their order"),
    level=Level.GATE,
    isolation=Isolation.SHARED,
    streams=True,
)
