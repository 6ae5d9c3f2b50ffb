"""Accesses outside a buffer: which one, at which edge, a read or a write, and how far.

Canary bytes show a write that is near. Anything else shows only as a fault, with no address. So
from a placement that passes, one edge at a time is brought up against unmapped memory.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from gpudiag.backends.protocol import Edge, Fence
from gpudiag.model.result import Metric
from gpudiag.model.wording import counted
from gpudiag.replay import probes, traits
from gpudiag.replay.case import Case, Fill, Role
from gpudiag.replay.defect import Defect, Proof, never
from gpudiag.replay.protocol import (
    ALIGNMENT,
    GUARD_BYTES,
    MARGIN,
    LaunchRequest,
    LaunchResult,
    OutOfBoundsWrite,
    Placement,
    Signature,
)
from gpudiag.replay.reduce import narrow
from gpudiag.replay.session import ReplaySession

CHECK, CODE = "kernel.bounds", "out-of-bounds"
FAULTS_FOR_DISTANCE, SECONDS_FOR_DISTANCE = 3, 15.0
ADDRESS_FAULTS = ("SIGSEGV", "SIGBUS", "CUDA_ERROR_ILLEGAL_ADDRESS")
# The usual margins are rounded up to whole pages, so only these are sure to be no smaller.
_ROOM = MARGIN + (4 << 20)
_ROOMY, _LENIENT = Placement(_ROOM, _ROOM), Placement(GUARD_BYTES, GUARD_BYTES)
Side = tuple[int, Edge]


class Bounds:
    def __init__(self, session: ReplaySession, signature: Signature) -> None:
        self._session, self._signature = session, signature
        self.alignments: dict[int, int] = {}  # of the buffers that need more than their element's
        self.so_far: list[
            Defect
        ] = []  # what is known of the current case, should the run be stopped

    def _unit(self, case: Case, number: int) -> int:
        return max(case.args[number].itemsize, self.alignments.get(number, 0))

    def gap(self, case: Case, number: int, edge: Edge) -> int:
        return -case.args[number].nbytes % self._unit(case, number) if edge is Edge.END else 0

    def unfenced(self, case: Case) -> list[Side]:
        sides = [(number, edge) for number in case.buffers for edge in Edge]
        everywhere = self._signature.fence is Fence.CANARY
        return [side for side in sides if everywhere or self.gap(case, *side)]

    def _against(self, case: Case, side: Side, base: Placement, units: int = 0) -> Placement:
        number, edge = side
        slack = self.gap(case, number, edge) + units * self._unit(case, number)
        if edge is Edge.END:
            return replace(base, after=slack, exact=edge)
        return replace(base, before=slack, exact=edge)

    async def _run(
        self, case: Case, base: Placement, changed: dict[int, Placement]
    ) -> LaunchResult:
        placements = tuple(changed.get(number, base) for number in range(len(case.args)))
        return await self._session.ask(probes.once, LaunchRequest(case, placements))

    async def _faults(self, case: Case, side: Side, base: Placement, units: int = 0) -> bool:
        seen = await self._run(case, base, {side[0]: self._against(case, side, base, units)})
        return bool(seen.fault)

    async def look(self, case: Case, first: LaunchResult) -> list[Defect]:
        """`first` is what a run with the usual placement gave."""
        fenced = self._signature.fence is not Fence.CANARY
        sides = [(number, edge) for edge in (Edge.END, Edge.START) for number in case.buffers]
        if first.fault:
            message = (
                f"The kernel faults ({first.fault}). The run was stopped before it found where."
            )
            action = "Rerun with a longer --deadline."
            self.so_far = [Defect(CHECK, "kernel-fault", message, action, Proof.LAUNCH, never)]
            lenient = (
                await self._run(case, _LENIENT, {})
                if fenced and first.fault in ADDRESS_FAULTS
                else first
            )
            found = (
                None
                if lenient.fault or lenient.timed_out
                else await self._locate(case, sides, _LENIENT)
            )
            return [found or self._elsewhere(case, first.fault)]
        strays = (
            first.strays
            or (await self._session.ask(probes.once, LaunchRequest(case, canary=1))).strays
        )
        self.so_far = defects = [self._written(case, stray) for stray in strays]
        if defects:  # an index that was read from beside its buffer would be the cause of the write
            written = {stray.argument for stray in strays}
            sides = [s for s in sides if not case.args[s[0]].is_float and s[0] not in written]
        found = await self._locate(case, sides, _ROOMY) if fenced else None
        if not (defects or found) and self.unfenced(case):  # now that no index can come from there
            strays = (await self._session.ask(probes.once, LaunchRequest(case, canary=2))).strays
            defects = [self._written(case, stray) for stray in strays]
        return [*defects, *([found] if found else [])]

    async def _locate(self, case: Case, sides: Sequence[Side], base: Placement) -> Defect | None:
        for side in sides:
            while await self._faults(case, side, base):
                if not await self._is_our_fault(case, side, base):
                    return await self._measure(case, side, base)
        return None

    async def _is_our_fault(self, case: Case, side: Side, base: Placement) -> bool:
        """Does it fault at the same alignment with room to spare? Then align it better."""
        number, edge = side
        shift = -(case.args[number].nbytes + self.gap(case, number, edge)) % ALIGNMENT
        if edge is Edge.START or not shift:
            return False
        if not (await self._run(case, base, {number: replace(base, shift=shift)})).fault:
            return False
        self.alignments[number] = max(16, 2 * (shift & -shift))
        return True

    async def _measure(self, case: Case, side: Side, base: Placement) -> Defect:
        number, edge = side
        tight = self._against(case, side, base)
        written = [defect for defect in self.so_far if defect.proof is Proof.CANARY]
        self.so_far = [*written, self.defect(case, side, "reads or write", None, Proof.FENCE)]
        writes = bool(
            (await self._run(case, base, {number: replace(tight, readable_beyond=True)})).fault
        )
        access = "write" if writes else "read"
        self.so_far = [*written, self.defect(case, side, access, None, Proof.FENCE)]
        unit, end = self._unit(case, number), time.monotonic() + SECONDS_FOR_DISTANCE
        passing, failing = base.after // unit, 0
        while passing > 1 and not failing and time.monotonic() < end:
            fewer = 1 << (passing - 1).bit_length() - 1
            passing, failing = (
                (passing, fewer) if await self._faults(case, side, base, fewer) else (fewer, 0)
            )
        passing, failing = await narrow(
            lambda units: self._faults(case, side, base, units),
            passing,
            failing,
            failures=FAULTS_FOR_DISTANCE,
            seconds=end - time.monotonic(),
        )
        gap = self.gap(case, number, edge)

        async def shows_in(other: Case) -> bool:
            faults = await self._faults(other, side, base)
            return faults and not await self._is_our_fault(other, side, base)

        reach = gap + (failing + 1) * unit, gap + passing * unit
        defect = self.defect(case, side, access, reach, Proof.FENCE)
        return replace(defect, shows_in=shows_in, gap=gap)

    def _written(self, case: Case, stray: OutOfBoundsWrite) -> Defect:
        side = stray.argument, stray.edge

        async def shows_in(other: Case) -> bool:
            for canary in (0, 1, 2):
                seen = await self._session.ask(probes.once, LaunchRequest(other, canary=canary))
                if side in [(each.argument, each.edge) for each in seen.strays]:
                    return True
            return False

        reach = stray.farthest, stray.farthest
        return replace(self.defect(case, side, "write", reach, Proof.CANARY), shows_in=shows_in)

    def defect(
        self, case: Case, side: Side, access: str, reach: tuple[int, int] | None, proof: Proof
    ) -> Defect:
        """`reach` is the least and the most that the farthest access can be away, in bytes."""
        (number, edge), arg = side, case.args[side[0]]
        name = self._signature.parameters[number].name
        where = "past the end" if edge is Edge.END else "before the start"
        buffer = f"{where} of `{name}` (argument {number + 1}, {arg.dtype}[{arg.count}])"
        metrics: dict[str, Metric] = {"access": access, "edge": str(edge)}
        if reach is None and proof is Proof.FENCE:
            message = f"The kernel {access}s {buffer}. The run was stopped before it found how far."
        elif reach is None:
            message = f"The kernel {access}s {buffer}. What lies there changes its results."
        else:
            least, most = (-(-nbytes // arg.itemsize) for nbytes in reach)
            far = counted(most, "element") if least == most else f"{least:,} to {most:,} elements"
            index = arg.count - 1 + most if edge is Edge.END else -most
            exact = f" It gets as far as index {index:,}." * (least == most)
            message = f"The kernel {access}s {far} {buffer}.{exact}"
            metrics["elements"] = most
        return Defect(
            CHECK,
            CODE,
            message,
            _advice(case, side, metrics),
            proof,
            never,
            number,
            name,
            edge,
            metrics=metrics,
        )

    def _elsewhere(self, case: Case, fault: str) -> Defect:
        async def shows_in(other: Case) -> bool:
            return (await self._session.ask(probes.once, LaunchRequest(other))).fault == fault

        if fault in ADDRESS_FAULTS or self._signature.fence is Fence.CANARY:
            code, message = CODE, f"The kernel faults ({fault}), and no buffer is near the address."
            action = "Look at indexes into shared and private arrays; --deep may name the line."
        else:
            code, message = (
                "kernel-fault",
                f"The kernel ends with {fault}, wherever its buffers lie.",
            )
            action = (
                "Look for a failed assert, a trap, or a pointer cast to a wider type; try --deep."
            )
        return Defect(CHECK, code, message, action, Proof.LAUNCH, shows_in)


def _advice(case: Case, side: Side, metrics: dict[str, Metric]) -> str:
    arg, elements = case.args[side[0]], metrics.get("elements")
    if isinstance(elements, int) and elements >= 1 << 24:
        advice = "So far off, suspect an index that overflowed: compute it in 64 bits."
    elif side[1] is Edge.START:
        advice = "Look for an index that goes below 0, as i - 1 does in the first thread."
    elif elements == case.thread_count - arg.count:
        advice = f"There are {case.thread_count:,} threads: guard the index, as in if (i < n)."
    else:
        advice = "Check the bound on the index (< or <=), the strides, and the size of the buffer."
    if re.search(r"(?s)\breturn\b.*\b(barrier|__syncthreads)\b", traits.own_text(case.program)):
        advice += " A return before a barrier is undefined, and can do this even with a guard."
    indexes = (
        a for a in case.args if a.role is Role.BUFFER and a.fill is Fill.RANDOM and not a.is_float
    )
    return advice + " If a random buffer holds indexes, give it a range: =0..n-1." * any(indexes)
