"""One counter, incremented by every thread at once, loses no update."""

from dataclasses import dataclass

from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import TRY_ANOTHER_DEVICE, Outcome, failed, passed

BLOCKS = 1024


@dataclass(frozen=True)
class AtomicCounts:
    threads: int
    counted: int
    tickets: int  # distinct values from 0 to threads - 1 that the threads got


def probe(bench: Bench) -> AtomicCounts:
    import numpy as np

    context = bench.context()
    stream, kernel = context.stream, context.load("launch.cl").kernel("take_ticket")
    block = min(256, kernel.max_threads, context.limits.block[0])
    threads = BLOCKS * block
    counter, tickets = context.alloc(4), context.alloc(4 * threads)
    stream.write(counter, bytes(4))
    stream.write(tickets, b"\xff" * tickets.nbytes)
    stream.launch(kernel, BLOCKS, block, counter, tickets)
    counted, drawn = (np.frombuffer(stream.read(b), np.uint32) for b in (counter, tickets))
    counter.free()
    tickets.free()
    given_out = np.zeros(threads, bool)
    given_out[drawn[drawn < threads]] = True
    return AtomicCounts(threads, int(counted[0]), int(given_out.sum()))


def judge(seen: AtomicCounts) -> Outcome:
    if seen.counted == seen.tickets == seen.threads:
        return passed(f"{seen.threads:,} threads counted exactly", threads=seen.threads)
    message = (
        f"{seen.threads:,} threads each added 1 atomically, but the counter reads "
        f"{seen.counted:,} and they saw {seen.tickets:,} of its values."
    )
    return failed(Finding("lost-update", Blame.UNKNOWN, message, TRY_ANOTHER_DEVICE))


CHECK = Check(
    "launch.atomics",
    "A contended atomic counter is exact, and gives each thread a different value.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
)
