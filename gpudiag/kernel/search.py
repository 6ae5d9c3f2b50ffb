"""Which sizes to try, and making a failing case as small as it goes."""

import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

from gpudiag.replay.reduce import narrow

MOST_CASES, SEARCH_S, SHRINK_S = 100, 60.0, 20.0
Ranges = Mapping[str, tuple[int, int]]
Values = dict[str, int]


def edges(low: int, high: int, blocks: Iterable[int]) -> list[int]:
    """The ends, and each side of the block sizes, their multiples and the powers of two."""
    marks = {size * times for size in blocks for times in (1, 2, 3, high // size)}
    marks |= {1 << bits for bits in range(high.bit_length())}
    values = {mark + by for mark in (low, high, *marks) for by in (-1, 0, 1)}
    return sorted(value for value in values if low <= value <= high)


def candidates(ranges: Ranges, blocks: Iterable[int], rng: random.Random) -> list[Values]:
    """Edges first, and among them the small ones, which are quick and need least shrinking."""
    options = [edges(low, high, tuple(blocks)) for low, high in ranges.values()]
    if sum(high - low for low, high in ranges.values()) < MOST_CASES:
        options = [list(range(low, high + 1)) for low, high in ranges.values()]
    chosen = list(itertools.islice(itertools.product(*options), MOST_CASES + 1))
    if len(chosen) > MOST_CASES:
        corners = itertools.islice(itertools.product(*ranges.values()), 16)
        drawn = [tuple(map(rng.choice, options)) for _ in range(MOST_CASES * 2 // 3)]
        chosen = sorted({*corners, *drawn}, key=sum)
    chosen += [tuple(rng.randint(*each) for each in ranges.values()) for _ in range(MOST_CASES)]
    return [dict(zip(ranges, values, strict=True)) for values in dict.fromkeys(chosen)][:MOST_CASES]


async def shrink(
    values: Values, ranges: Ranges, fails: Callable[[Values], Awaitable[bool]]
) -> tuple[Values, bool]:
    """The smallest values found, and whether no single one of them can be any smaller."""
    end, values = time.monotonic() + SHRINK_S, dict(values)
    settled: set[str] = set()
    while (name := next((name for name in ranges if name not in settled), None)) is not None:

        async def fails_at(value: int, name: str = name) -> bool:
            return await fails({**values, name: value})

        low, before = ranges[name][0], values[name]
        if before > low and await fails_at(low):
            values[name] = low
        _, values[name] = await narrow(
            fails_at, low, values[name], failures=8, seconds=end - time.monotonic()
        )
        # That supposed that all sizes fail from some size on, which need not be so.
        for value in range(low + 1, values[name] - 1):
            if time.monotonic() > end:
                return values, False
            if await fails_at(value):
                values[name] = value
                break
        settled = {name} if values[name] < before else settled | {name}
    return values, time.monotonic() <= end
