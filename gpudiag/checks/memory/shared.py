"""The shared memory of every SM holds what is written to it."""

import functools
from dataclasses import dataclass, replace

from gpudiag.backends import breadcrumbs
from gpudiag.checks.compute.tally import Tally, judge_tally
from gpudiag.checks.memory.errors import Errors, memory_error
from gpudiag.model.device import Backend
from gpudiag.model.wording import size
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, failed

# Eight rounds cover each pattern and its inverse; the walking bit advances every eight.
ROUNDS = {Level.GATE: 8, Level.STANDARD: 64, Level.DEEP: 256}
_ROUNDS_PER_LAUNCH = 64  # llvmpipe cuts longer loops short, which launch.loops reports
BLOCKS_PER_SM = 4
_IN_A_BLOCK = (1 << 34) - 1  # the kernel logs the block's number above these bits


@dataclass(frozen=True)
class SharedMemoryTest:
    nbytes: int  # of each block
    tally: Tally
    errors: Errors


def probe(bench: Bench) -> SharedMemoryTest:
    import numpy as np

    from gpudiag.checks.workloads.blocks import kernel_of
    from gpudiag.checks.workloads.grid import Grid
    from gpudiag.checks.workloads.region import ErrorLog

    context, rng = bench.context(), bench.rng()
    sized = kernel_of(context, "memory.cl", "march_shared")
    kernel = sized.kernel
    # On CUDA, a block that takes all that it may has the SM to itself.
    nbytes = (context.limits.shared_opt_in - kernel.static_shared) // 16 * 16
    if bench.device.backend is Backend.CUDA:
        from gpudiag.backends.cuda.module import CudaKernel

        assert isinstance(kernel, CudaKernel)
        kernel.opt_in(nbytes)
    grid, log = Grid(context, sized, BLOCKS_PER_SM), ErrorLog(context, context.stream)

    rounds = ROUNDS[bench.options.level]

    def launch(first: int) -> Tally:
        grid.set_inputs(np.array([rng.getrandbits(32), first], np.uint32))
        grid.start(min(rounds, _ROUNDS_PER_LAUNCH), nbytes // 4, log.buffer, shared=nbytes)
        return grid.tally(np.zeros(grid.lanes, np.uint32))

    breadcrumbs.at("marching through shared memory")
    firsts = range(0, rounds, _ROUNDS_PER_LAUNCH)
    tallies = [grid.cover(1, functools.partial(launch, first)) for first in firsts]
    tally, errors = sum(tallies[1:], tallies[0]), log.take()
    grid.free()
    words = tuple(replace(word, address=word.address & _IN_A_BLOCK) for word in errors.words)
    return SharedMemoryTest(nbytes, tally, replace(errors, words=words))


def judge(seen: SharedMemoryTest) -> Outcome:
    tally, right = seen.tally, f"{size(seen.nbytes)} held"
    outcome = judge_tally(tally, "shared memory", right, tested_bytes=seen.nbytes)
    if not seen.errors:
        return outcome
    places = ", ".join(wrong.place for wrong in tally.wrong[:4]) or "an SM"
    blocks = f"{tally.wrong_blocks:,} of {tally.blocks:,} blocks"
    where = f"in the shared memory of {places}, in {blocks}"
    return failed(memory_error(seen.errors, where), **outcome.metrics, **seen.errors.metrics)


CHECK = Check(
    "memory.shared",
    "All the shared memory that a block can have holds addresses, walking bits and random data, on "
    "every SM.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
    hardware=True,
)
