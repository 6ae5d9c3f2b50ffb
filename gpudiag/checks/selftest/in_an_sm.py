"""Make one SM get one bit of one operation wrong, which compute.integer must catch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from gpudiag.checks.compute import units
from gpudiag.checks.compute.tally import PREEMPTED, UNKNOWN_SM, Tally
from gpudiag.checks.selftest.verdict import caught, selftest
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome


@dataclass(frozen=True)
class PlantedSmError:
    place: str
    lane: int
    tally: Tally


def probe(bench: Bench) -> tuple[PlantedSmError, ...]:
    import numpy as np

    from gpudiag.checks.workloads import answers
    from gpudiag.checks.workloads.blocks import kernel_of
    from gpudiag.checks.workloads.grid import Grid

    context, rng = bench.context(), bench.rng()
    kernel = kernel_of(context, "units.cl", "integer", "-DPLANTED")
    grid = Grid(context, kernel, units.BLOCKS_PER_SM)
    seeds = np.frombuffer(rng.randbytes(4 * grid.lanes), np.uint32)
    expected = answers.integer(seeds, units.ROUNDS)

    def launch(*plant: int) -> Tally:
        grid.set_inputs(np.concatenate([seeds, np.array(plant, np.uint32)]))
        grid.start(units.ROUNDS)
        return grid.tally(expected)

    sms, trials = grid.cover(1, lambda: launch(UNKNOWN_SM, 0, 0, 0)).sms, []
    for _ in range(bench.options.places):
        where, lane = rng.choice(sms or range(grid.blocks)), rng.randrange(grid.lanes)
        plant = where, lane, rng.randrange(units.ROUNDS), 1 << rng.randrange(32)
        tally = grid.cover(1, functools.partial(launch, *plant))
        trials.append(PlantedSmError(f"{'SM' if sms else 'block'} {where}", lane, tally))
    grid.free()
    return tuple(trials)


def judge(trials: Sequence[PlantedSmError]) -> Outcome:
    def located(trial: PlantedSmError) -> bool:
        """Ignore preempted blocks, which rightly name no SM."""
        named = {(wrong.place, wrong.lane) for wrong in trial.tally.wrong if wrong.sm != PREEMPTED}
        return named == {(trial.place, trial.lane)}

    return caught(
        [(f"lane {t.lane} of {t.place}", units.INTEGER.judge(t.tally), located(t)) for t in trials]
    )


CHECK = selftest(
    "wrong-sm", "One SM, or one block if the API has no SM ids, miscalculates.", probe, judge
)
