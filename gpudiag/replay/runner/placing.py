"""A buffer, with what lies around it under our control."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpudiag.backends.errors import Unavailable
from gpudiag.backends.protocol import Edge
from gpudiag.replay.protocol import GUARD_BYTES, MARGIN, Placement
from gpudiag.replay.runner.spaces import Space


@dataclass
class Placed:
    """Offsets count from the buffer's start, and reach into the margins on both sides."""

    argument: Any
    before: int
    after: int
    write: Callable[[int, bytes], None]
    read: Callable[[int, int], bytes]
    free: Callable[[], object]


def in_space(
    space: Space, nbytes: int, placement: Placement, as_argument: Callable[[int], Any]
) -> Placed:
    """Far from any other memory, so that a wild access cannot land in some other buffer."""
    granule, undo = space.granule, contextlib.ExitStack()

    def down(address: int) -> int:
        return address // granule * granule

    def up(address: int) -> int:
        return -down(-address)

    reach = (
        up(max(placement.before, placement.after, GUARD_BYTES * placement.readable_beyond) + MARGIN)
        + 2 * granule
    )
    try:
        base, release = space.reserve(2 * (guard := GUARD_BYTES + reach) + up(nbytes))
    except Unavailable:  # address space is limited, as by ulimit -v
        base, release = space.reserve(2 * (guard := reach) + up(nbytes))
    undo.callback(release)
    offsets = {
        Edge.START: placement.before,
        Edge.END: -nbytes - placement.after,
        None: placement.shift,
    }
    start = base + guard + offsets[placement.exact] % granule
    end = start + nbytes

    low, high = down(start - min(placement.before, MARGIN)), up(end + min(placement.after, MARGIN))
    undo.callback(space.map(low, high - low))
    first, last = down(start - placement.before), up(end + placement.after)
    scraps = [(first, low, True), (high, last, True)]
    if placement.readable_beyond:
        scraps.append(
            (first - GUARD_BYTES, first, False)
            if placement.exact is Edge.START
            else (last, last + GUARD_BYTES, False)
        )
    for begin, stop, writable in scraps:
        if begin < stop:
            undo.callback(space.map_scrap(begin, stop - begin, writable=writable))
    return Placed(
        as_argument(start),
        start - low,
        high - end,
        lambda offset, data: space.write(start + offset, data),
        lambda offset, count: space.read(start + offset, count),
        undo.close,
    )
