"""Spoil one bit of a product or a collective, which the check of that path must catch."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpudiag.backends.errors import Absent
from gpudiag.backends.protocol import Buffer
from gpudiag.checks.compute import libraries, units
from gpudiag.checks.compute.libraries import LibraryCalls
from gpudiag.checks.compute.tally import PREEMPTED, UNKNOWN_SM, Tally, judge_tally
from gpudiag.checks.link import collective
from gpudiag.checks.link.collective import RankResult
from gpudiag.checks.memory.errors import Errors
from gpudiag.checks.selftest.verdict import caught, selftest
from gpudiag.model.device import Backend
from gpudiag.model.result import Ending, How
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, MayHaveCrashed
from gpudiag.probe.outcome import Outcome

_RETURNED = Ending(How.RETURNED)


@dataclass(frozen=True)
class PlantedFactor:
    name: str
    sm: int
    tally: Tally


@dataclass(frozen=True)
class Flip:
    """Of one bit in a buffer, at the same share of its length whatever its size."""

    share: float
    bit: int

    def address(self, buffer: Buffer) -> int:
        return int(self.share * (buffer.nbytes // 4)) * 4

    def is_all_of(self, errors: Errors) -> bool:
        return errors.count == 1 and errors.words[0].bits == [self.bit]


def probe_tensor(bench: Bench) -> tuple[PlantedFactor, ...]:
    import numpy as np

    from gpudiag.checks.workloads import products
    from gpudiag.checks.workloads.blocks import kernel_of
    from gpudiag.checks.workloads.grid import Grid

    context, rng, trials = bench.context(), bench.rng(), []
    present = (name for name in products.IN_BLOCKS if units.has_tensor(bench, name))
    if not (names := [name for name in present if units.can_compile(bench, name)]):
        raise Absent("the GPU's tensor cores, if any, have no TF32, FP8 or wgmma")
    for number in range(bench.options.places):
        name = names[number % len(names)]
        grid = Grid(context, kernel_of(context, "mma.cu", name, "-DPLANTED"), units.BLOCKS_PER_SM)
        work = products.blocks(rng, name, cancelling=False)

        def launch(*plant: int, grid: Grid = grid, work: products.Products = work) -> Tally:
            grid.set_inputs(np.append(work.inputs.view(np.uint32), np.array(plant, np.uint32)))
            grid.start(1)
            return grid.tally(work.answers(1, 1))

        sm = rng.choice(grid.cover(1, functools.partial(launch, UNKNOWN_SM, 0, 0)).sms)
        exponent = 1 << 29  # of a number in any of the types
        tally = grid.cover(
            1, functools.partial(launch, sm, rng.randrange(128), exponent | exponent << 1)
        )
        trials.append(PlantedFactor(name, sm, tally))
        grid.free()
    return tuple(trials)


def judge_tensor(trials: Sequence[PlantedFactor]) -> Outcome:
    def located(trial: PlantedFactor) -> bool:
        return {wrong.sm for wrong in trial.tally.wrong} - {PREEMPTED} == {trial.sm}

    return caught(
        [(f"SM {t.sm}, in {t.name}", judge_tally(t.tally, t.name), located(t)) for t in trials]
    )


def _flipping(bench: Bench) -> tuple[Flip, Callable[[Buffer], object]]:
    from gpudiag.checks.workloads.region import Region

    flip = Flip((rng := bench.rng()).random(), rng.randrange(32))

    def spoil(buffer: Buffer) -> None:
        Region(bench.context(), [buffer]).word(flip.address(buffer), flip=1 << flip.bit)

    return flip, spoil


def probe_cublas(bench: Bench) -> tuple[Flip, LibraryCalls]:
    flip, spoil = _flipping(bench)
    return flip, libraries.probe_cublas(bench, lambda output, run: run == 1 and spoil(output))


def probe_cudnn(bench: Bench) -> tuple[Flip, LibraryCalls]:
    flip, spoil = _flipping(bench)
    return flip, libraries.probe_cudnn(bench, lambda output, run: run == 1 and spoil(output))


def judge_library(seen: tuple[Flip, LibraryCalls]) -> Outcome:
    flip, calls = seen
    trials = []
    for call in calls.calls:
        outcome = libraries.CUBLAS.judge(MayHaveCrashed(replace(calls, calls=(call,)), _RETURNED))
        located = [flip.is_all_of(each) for each in call.errors if each] == [True]
        trials.append((f"bit {flip.bit} of {call.name}", outcome, located))
    return caught(trials)


def probe_collective(bench: Bench) -> tuple[Flip, RankResult]:
    flip, spoil = _flipping(bench)
    return flip, collective.probe(bench, spoil)


def judge_collective(seen: tuple[Flip, RankResult]) -> Outcome:
    flip, rank = seen
    trials = []
    for each in rank.collectives:
        outcome = collective.judge([MayHaveCrashed(replace(rank, collectives=(each,)), _RETURNED)])
        trials.append((f"bit {flip.bit} of an {each.name}", outcome, flip.is_all_of(each.errors)))
    return caught(trials)


def _of_a_library(
    name: str, purpose: str, probe: Callable[[Bench], object], judge: Callable[..., Outcome]
) -> Check:
    check = selftest(name, purpose, probe, judge)
    return replace(check, backends=(Backend.CUDA,), isolation=Isolation.ISOLATED)


CHECKS = (
    replace(
        selftest(
            "wrong-tensor",
            "One SM's tensor cores get a wrong factor, in TF32, FP8 or wgmma.",
            probe_tensor,
            judge_tensor,
        ),
        backends=(Backend.CUDA,),
    ),
    _of_a_library(
        "wrong-cublas", "A bit changes in cuBLAS's product.", probe_cublas, judge_library
    ),
    _of_a_library("wrong-cudnn", "A bit changes in cuDNN's result.", probe_cudnn, judge_library),
    _of_a_library(
        "wrong-collective",
        "A bit changes in what a rank receives.",
        probe_collective,
        judge_collective,
    ),
)
