"""Plant faults in memory between the passes of memory.patterns, which must catch them."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudiag.backends.errors import Absent
from gpudiag.checks.memory import allowance, plan
from gpudiag.checks.memory.allowance import MIB
from gpudiag.checks.memory.march import (
    RETESTS,
    FaultHook,
    MarchResult,
    alias_distance,
    judge_march,
    march,
)
from gpudiag.checks.selftest.verdict import caught, selftest
from gpudiag.probe.bench import Bench
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome

if TYPE_CHECKING:
    from gpudiag.checks.workloads.region import Region

_PIECES = 16


@dataclass(frozen=True)
class PlantedBitError:
    address: int
    bit: int
    marched: MarchResult


@dataclass(frozen=True)
class PlantedAlias:
    address: int  # the start of the first of the two ranges
    other: int
    nbytes: int
    marched: MarchResult


def addresses(nbytes: int, count: int, rng: random.Random) -> Iterator[int]:
    """Yield the last and first words, which a detector most easily misses, then random ones."""
    others = (rng.randrange(0, nbytes, 4) for _ in itertools.count())
    return itertools.islice(itertools.chain((nbytes - 4, 0), others), count)


def _trials(
    bench: Bench, fault: Callable[[Region, int, int, int], FaultHook]
) -> tuple[PlantedBitError, ...]:
    from gpudiag.checks.workloads.region import Region, allocated

    context, rng, trials = bench.context(), bench.rng(), []
    allowed = allowance.allowance(bench, context)
    with allocated(context, allowed.nbytes, spare=allowed.spare) as pieces:
        region = Region(context, pieces)
        for address in addresses(region.nbytes, bench.options.places, rng):
            bit, passes = rng.randrange(32), list(plan.patterns(Level.GATE, rng))
            fault_hook = fault(region, address, 1 << bit, rng.randrange(len(passes)))
            trials.append(
                PlantedBitError(address, bit, march(region, passes, fault_hook=fault_hook))
            )
    return tuple(trials)


def probe_flip(bench: Bench) -> tuple[PlantedBitError, ...]:
    def fault(region: Region, address: int, mask: int, when: int) -> FaultHook:
        passes = itertools.count()
        return lambda: next(passes) == when and region.word(address, flip=mask)

    return _trials(bench, fault)


def probe_stuck(bench: Bench) -> tuple[PlantedBitError, ...]:
    def fault(region: Region, address: int, mask: int, toss: int) -> FaultHook:
        return lambda: region.word(address, keep=plan.ONES ^ mask, flip=mask if toss % 2 else 0)

    return _trials(bench, fault)


def judge_bits(trials: Sequence[PlantedBitError], repeats: int) -> Outcome:
    def located(trial: PlantedBitError) -> bool:
        reported = [(word.address, word.bits, word.repeats) for word in trial.marched.errors.words]
        return trial.marched.errors.count == 1 and reported == [
            (trial.address, [trial.bit], repeats)
        ]

    return caught(
        [(f"bit {t.bit} of {t.address:#x}", judge_march(t.marched), located(t)) for t in trials]
    )


def probe_alias(bench: Bench) -> tuple[PlantedAlias, ...]:
    """Build a region in which two ranges really are the same memory."""
    from gpudiag.checks.workloads.region import Region, allocated

    context, rng, trials = bench.context(), bench.rng(), []
    nbytes = allowance.small(bench, context)
    each = max(1, nbytes // MIB // _PIECES) * MIB
    with allocated(context, nbytes // each * each, each) as pieces:
        if any(piece.nbytes != each for piece in pieces):
            raise Absent("too little memory is free")
        for _ in range(bench.options.places):
            first, second = sorted(rng.sample(range(len(pieces) + 1), 2))
            region = Region(context, [*pieces[:second], pieces[first], *pieces[second:]])
            marched = march(region, plan.patterns(Level.GATE, rng))
            trials.append(PlantedAlias(first * each, second * each, each, marched))
    return tuple(trials)


def judge_alias(trials: Sequence[PlantedAlias]) -> Outcome:
    def located(trial: PlantedAlias) -> bool:
        words = trial.marched.errors.words
        inside = all(0 <= word.address - trial.address < trial.nbytes for word in words)
        return inside and alias_distance(trial.marched) == trial.other - trial.address

    return caught(
        [(f"{t.address:#x} and {t.other:#x}", judge_march(t.marched), located(t)) for t in trials]
    )


CHECKS = (
    selftest(
        "flipped-bit",
        "A bit flips once, after a seeded pass.",
        probe_flip,
        functools.partial(judge_bits, repeats=0),
    ),
    selftest(
        "stuck-bit",
        "A bit stays at 0 or at 1.",
        probe_stuck,
        functools.partial(judge_bits, repeats=RETESTS),
    ),
    selftest("aliased-addresses", "Two ranges are the same memory.", probe_alias, judge_alias),
)
