"""A bit changes on its way to the device or back, beneath link.host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpudiag.checks.link import host
from gpudiag.checks.selftest.in_memory import addresses
from gpudiag.checks.selftest.verdict import caught, selftest
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome


@dataclass(frozen=True)
class Trial:
    address: int
    bit: int
    upward: bool
    seen: host.Observed


def probe(bench: Bench) -> tuple[Trial, ...]:
    from gpudiag.checks.workloads.round_trip import round_trip

    context, rng, trials = bench.context(), bench.rng(), []
    nbytes = host.buffer_bytes(bench, context)
    with round_trip(context, nbytes, rng) as trip:
        for number, address in enumerate(addresses(nbytes, bench.options.places, rng)):
            bit, upward = rng.randrange(32), number % 2 == 0
            up = trip.verified_upload(partial(trip.flip_on_the_host, address, flip=upward << bit))
            down = trip.verified_download(
                partial(trip.region.word, address, flip=(not upward) << bit)
            )
            trials.append(Trial(address, bit, upward, host.Observed(nbytes, up, down, 0, 0)))
    return tuple(trials)


def judge(trials: Sequence[Trial]) -> Outcome:
    def located(trial: Trial) -> bool:
        spoilt, other = (trial.seen.up, trial.seen.down)[:: 1 if trial.upward else -1]
        return not other and [(w.address, w.bits) for w in spoilt.words] == [
            (trial.address, [trial.bit])
        ]

    def place(trial: Trial) -> str:
        return (
            f"bit {trial.bit} of {trial.address:#x}, on the way {'up' if trial.upward else 'down'}"
        )

    return caught([(place(t), host.judge(t.seen), located(t)) for t in trials])


CHECK = selftest("corrupted-copy", "A bit changes in a copy, one way or the other.", probe, judge)
