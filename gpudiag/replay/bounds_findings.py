"""Word a bad memory access, and what to do about it."""

import re

from gpudiag.backends.protocol import Edge
from gpudiag.launch.record import Launch
from gpudiag.model.result import Metric
from gpudiag.replay import traits, wording
from gpudiag.replay.defect import BOUNDS, Defect, Proof

Side = tuple[int, Edge]  # a buffer's number, and one of its edges
KEEP_A_REFERENCE = "Keep a reference to the buffer for as long as kernels are given its address."
_OVERFLOWED = 1 << 24  # elements


def out_of_bounds(
    launch: Launch, side: Side, access: str | None, reach: tuple[int, int] | None, proof: Proof
) -> Defect:
    """`reach` is the least and the most that the farthest access can be away, in bytes."""
    (number, edge), buffer = side, launch.buffers[side[0]]
    does = f"{access}s" if access else "reads or writes"
    where = f"{wording.SIDES[edge]} {wording.describe(launch, number)}"
    metrics: dict[str, Metric] = {"access": access or "read or write", "edge": str(edge)}
    elements = None
    if reach:
        message = f"The kernel {does} {wording.distance(buffer, reach)} {where}."
        if buffer.dtype:
            least, elements = (-(-nbytes // buffer.itemsize) for nbytes in reach)
            metrics["elements"] = elements
            index = buffer.count - 1 + elements if edge is Edge.END else -elements
            if least == elements:
                message += f" It gets as far as index {index:,}."
    elif proof is Proof.FENCE:
        message = f"The kernel {does} {where}. The run was stopped before it found how far."
    else:
        message = f"The kernel {does} {where}. What lies there changes its results."
    return Defect(
        BOUNDS,
        "out-of-bounds",
        message,
        _advice(launch, side, elements),
        proof,
        buffer=number,
        edge=edge,
        reach=reach[1] if reach else None,
        metrics=metrics,
    )


def use_after_free(launch: Launch, number: int) -> Defect:
    message = f"The kernel uses memory that had been freed: {wording.describe(launch, number)}."
    return Defect(BOUNDS, "use-after-free", message, KEEP_A_REFERENCE, Proof.LAUNCH, buffer=number)


def elsewhere(fault: str, *, bad_address: bool) -> Defect:
    """Word a fault that no placement of the buffers prevents."""
    if bad_address:
        message = f"The kernel faults ({fault}), and no buffer is near the address."
        action = "Look at indexes into shared and private arrays; --deep may name the line."
        return Defect(BOUNDS, "out-of-bounds", message, action, Proof.LAUNCH)
    message = f"The kernel ends with {fault}, wherever its buffers lie."
    action = "Look for a failed assert, a trap, or a pointer cast to a wider type; try --deep."
    return Defect(BOUNDS, "kernel-fault", message, action, Proof.LAUNCH)


def _advice(launch: Launch, side: Side, elements: int | None) -> str:
    if elements and elements >= _OVERFLOWED:
        advice = "So far off, suspect an index that overflowed: compute it in 64 bits."
    elif side[1] is Edge.START:
        advice = "Look for an index that goes below 0, as i - 1 does in the first thread."
    elif elements == launch.thread_count - launch.buffers[side[0]].count:
        advice = f"There are {launch.thread_count:,} threads: guard the index, as in if (i < n)."
    else:
        advice = "Check the bound on the index (< or <=), the strides, and the size of the buffer."
    if re.search(r"(?s)\breturn\b.*\b(barrier|__syncthreads)\b", traits.own_text(launch)):
        advice += " A return before a barrier is undefined, and can do this even with a guard."
    if any(b.fill and b.fill.kind == "random" and not b.is_float for b in launch.buffers):
        advice += " If a random buffer holds indexes, give it a range: =0..n-1."
    return advice
