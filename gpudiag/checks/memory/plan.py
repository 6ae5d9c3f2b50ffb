"""The passes over memory, by fault model and level."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from gpudiag.probe.level import Level

ONES = 0xFFFFFFFF
OWN_ADDRESS = "own address"


class PatternKind(IntEnum):
    """The values must match the enum in memory.cl."""

    NOTHING = 0
    CONSTANT = 1
    ADDRESS = 2
    WALKING = 3
    RANDOM = 4
    MODULO = 5


@dataclass(frozen=True)
class Pattern:
    kind: PatternKind = PatternKind.NOTHING
    mask: int = 0  # every word is XORed with it
    key: int = 0  # the first bit, the seed, or which word of 20

    def __invert__(self) -> "Pattern":
        return replace(self, mask=self.mask ^ ONES)

    @classmethod
    def random(cls, rng: random.Random) -> "Pattern":
        return cls(PatternKind.RANDOM, key=rng.getrandbits(32))


class Action(Enum):
    SWEEP = auto()  # verify what is there, and write the pattern
    DISTURB = auto()  # write 19 words of every 20 again
    EXCHANGE = auto()  # move each half of a piece over the other
    REST = auto()


@dataclass(frozen=True)
class Pass:
    model: str
    pattern: Pattern = Pattern()
    descending: bool = False
    action: Action = Action.SWEEP


def _and_inverse(model: str, pattern: Pattern) -> list[Pass]:
    return [Pass(model, pattern), Pass(model, ~pattern, descending=True)]


def _inversions(word: int) -> list[Pass]:
    model, pattern = "moving inversions", Pattern(PatternKind.CONSTANT, word)
    return [Pass(model, pattern), Pass(model, ~pattern), Pass(model, pattern, descending=True)]


def patterns(level: Level, rng: random.Random) -> Iterator[Pass]:
    """Yield the passes for a level. Below `deep`, the seed picks among each model's variants."""

    def by_level(*counts: int) -> int:
        return counts[list(Level).index(level)]

    # Verified without writing, so that an aliased word is found with its twin's address in it.
    upward, downward = _and_inverse(OWN_ADDRESS, Pattern(PatternKind.ADDRESS))
    yield from (upward, Pass(OWN_ADDRESS), downward)
    for bit in rng.sample(range(32), by_level(1, 1, 32)):
        yield from _and_inverse("walking bits", Pattern(PatternKind.WALKING, key=bit))
    words = [0, 0x01010101 << rng.randrange(8), rng.getrandbits(32)]
    for word in [*words, *(word ^ ONES for word in words)][: by_level(1, 3, 6)]:
        yield from _inversions(word)
    for _ in range(by_level(1, 1, 4)):
        yield from _and_inverse("random", Pattern.random(rng))
    if moves := by_level(0, 2, 16):  # an even number brings everything back
        yield Pass("block move", Pattern.random(rng))
        yield from (Pass("block move", action=Action.EXCHANGE) for _ in range(moves))
    for word in rng.sample(range(20), by_level(0, 2, 20)):
        yield Pass("modulo 20", Pattern(PatternKind.MODULO, words[2], word))
        yield from (Pass("modulo 20", action=Action.DISTURB) for _ in range(by_level(0, 1, 2)))


def fade() -> Iterator[Pass]:
    for word in (0, ONES):
        yield Pass("bit fade", Pattern(PatternKind.CONSTANT, word))
        yield Pass("bit fade", action=Action.REST)
