"""Give a buffer its placement: real margins nearby, and zero pages as far as was asked."""

from collections.abc import Callable

from gpudiag.backends.errors import Unavailable
from gpudiag.backends.protocol import Edge
from gpudiag.replay.protocol import Placement
from gpudiag.standalone.buffers import GUARD_BYTES, MARGIN, GuardedBuffer


def place(allocate: Callable[..., GuardedBuffer], page: int, placement: Placement) -> GuardedBuffer:
    """`allocate` takes the reach, and then the edge and the slack by name."""

    def pages(nbytes: int) -> int:
        return -(-max(0, nbytes) // page) * page

    edge = placement.exact
    slack = {Edge.START: placement.before, Edge.END: placement.after, None: placement.shift}[edge]
    slack = min(slack, pages(MARGIN) + slack % page)  # whole zero pages make up the rest
    readable = GUARD_BYTES if placement.readable_beyond else 0
    reach = pages(max(placement.before, placement.after)) + readable + page
    try:  # far from any other memory, so that a wild access cannot land in another buffer
        buffer = allocate(reach + GUARD_BYTES, edge=edge, slack=slack)
    except (MemoryError, Unavailable):  # address space may be limited, as by ulimit -v
        buffer = allocate(reach, edge=edge, slack=slack)

    front, back = pages(placement.before - buffer.before), pages(placement.after - buffer.after)
    first, last = -buffer.before - front, buffer.size + buffer.after + back
    beyond = first - readable if edge is Edge.START else last
    for offset, count, writable in (
        (first, front, True),
        (last - back, back, True),
        (beyond, readable, False),
    ):
        if count:
            buffer.map_zeros(offset, count, writable)
    return buffer
