"""Everything that is looked for in one case, in an order in which nothing hides what follows."""

from collections.abc import Callable
from dataclasses import replace

from gpudiag.backends.protocol import Fence
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.replay import fit, probes, traits
from gpudiag.replay.bounds import Bounds
from gpudiag.replay.case import Case, Fill
from gpudiag.replay.defect import Defect, Proof, never
from gpudiag.replay.protocol import LaunchRequest, LaunchResult, Signature
from gpudiag.replay.session import ReplaySession

LAUNCH, BOUNDS, RACE, UNINITIALIZED = STAGES = tuple(
    f"kernel.{name}" for name in ("launch", "bounds", "race", "uninitialized")
)


class Examiner:
    def __init__(self, session: ReplaySession, signature: Signature) -> None:
        self._session, self._signature = session, signature
        self._bounds = Bounds(session, signature)
        self.passed: dict[str, str] = {}  # of the last case. Stage: what was looked for
        self._mirrors = signature.can_mirror

    @property
    def so_far(self) -> list[Defect]:
        """What an examination had found when it was cancelled."""
        return self._bounds.so_far

    async def examine(self, case: Case, repeat_s: float) -> list[Defect]:
        self.passed, self._bounds.so_far = {}, []
        if defects := self._broken_limits(case):
            return defects
        first = await self._session.ask(probes.once, LaunchRequest(case))
        if first.refused or first.timed_out:
            return [self._refused(first.refused) if first.refused else self._timed_out(case)]
        shape = f"{counted(case.thread_count, 'thread')}" + (
            f", block {case.block}" * bool(case.block)
        )
        self.passed[LAUNCH] = f"{shape}: within the limits" + ", and it ended" * (not first.fault)
        if defects := await self._bounds.look(case, first):
            return defects
        self.passed[BOUNDS] = self._looked_for_bounds(case)
        if defect := await self._race(case, repeat_s):
            return [defect]
        if defect := await self._unfenced_reads(case):
            del self.passed[BOUNDS]
            return [defect]
        return [defect] if (defect := await self._uninitialized(case)) else []

    def _name(self, number: int) -> str:
        return self._signature.parameters[number].name

    def _broken_limits(self, case: Case) -> list[Defect]:
        async def shows_in(other: Case) -> bool:
            return any(fit.broken_limits(other, self._signature))

        broken = fit.broken_limits(case, self._signature)
        return [Defect(LAUNCH, "invalid-launch", *said, Proof.LAUNCH, shows_in) for said in broken]

    def _refused(self, error: str) -> Defect:
        async def shows_in(other: Case) -> bool:
            return (await self._session.ask(probes.once, LaunchRequest(other))).refused == error

        message = f"The driver refused the launch ({error}), though it is within the stated limits."
        action = "Halve the block: the kernel may need more registers than one of this size has."
        return Defect(LAUNCH, "invalid-launch", message, action, Proof.LAUNCH, shows_in)

    def _timed_out(self, case: Case) -> Defect:
        async def shows_in(other: Case) -> bool:
            return (await self._session.ask(probes.once, LaunchRequest(other))).timed_out

        action = (
            "Look for a loop that never ends, a barrier that only some threads reach, or a wait "
            "for another block. If it is only slow, raise --timeout."
        )
        message = f"The kernel had not ended after {case.timeout:g} s."
        return Defect(LAUNCH, "timeout", message, action, Proof.TIMEOUT, shows_in)

    def _looked_for_bounds(self, case: Case) -> str:
        fence, buffers = self._signature.fence, counted(len(case.buffers), "buffer")
        unseen = "shared and private arrays were not checked"
        if fence is Fence.CANARY:
            return (
                f"no write beside {buffers}; this device has only canary bytes, so a read shows "
                f"only if it changes a result; {unseen}"
            )
        gaps = "".join(
            f"; `{self._name(n)}` must be aligned, so a read of the "
            f"{self._bounds.gap(case, n, edge)} B after it shows only if it changes a result"
            for n, edge in self._bounds.unfenced(case)
        )
        return f"no read or write beside {buffers}, fenced by {fence}{gaps}; {unseen}"

    async def _varies(self, probe: Callable[[Bench], LaunchResult], ask: LaunchRequest) -> bool:
        seen = await self._session.ask(probe, ask)
        return bool(seen.difference or seen.fault)

    def _what_differs(self, seen: LaunchResult) -> str:
        if not (found := seen.difference):
            return f"The kernel {f'faults ({seen.fault})' if seen.fault else 'does not end'}"
        name, (a, b) = self._name(found.argument), found.values
        count = counted(found.elements, "element")
        return f"{count} of `{name}` can differ ({name}[{found.first}] is {a} or {b})"

    async def _race(self, case: Case, repeat_s: float) -> Defect | None:
        runs = 0
        for mirrored in (False, True) if self._mirrors else (False,):
            ask = LaunchRequest(case, mirrored=mirrored, seconds=repeat_s / (4 if mirrored else 1))
            seen = await self._session.ask(probes.repeat, ask)
            runs += seen.runs
            if mirrored and (seen.timed_out or seen.refused):
                self._mirrors = False  # it waits for earlier blocks, or is at the register limit
            elif seen.difference or seen.fault or seen.timed_out:
                return self._raced(ask, seen)
        if traits.halves(case):
            ask = LaunchRequest(case)
            if (seen := await self._session.ask(probes.in_halves, ask)).difference:
                when = f"{self._what_differs(seen)} by whether threads see each other's writes."
                defect = replace(self._raced(ask, seen), message=when, proof=Proof.HALVES)
                return self._shown_by(defect, probes.in_halves, ask)
        orders = "in two orders of threads" if self._mirrors else "in the device's own order only"
        unsplit = self._signature.fence is Fence.GUARD_PAGE and not traits.halves(case)
        missed = "on a CPU, a lost update" if unsplit else "a rare race"
        allowed = ", but for the order of atomics" * self._signature.has_atomics
        self.passed[RACE] = f"{runs} runs {orders} agree{allowed}; {missed} can be missed"
        return None

    def _raced(self, ask: LaunchRequest, seen: LaunchResult) -> Defect:
        when = "when threads run in another order" if ask.mirrored else "from run to run"
        action = (
            "Threads use the same memory with nothing to order them. Put a barrier between a write "
            "and another thread's read, and use an atomic for a shared total. --deep can name the "
            "lines."
        )
        number = seen.difference.argument if seen.difference else None
        return Defect(
            RACE,
            "race",
            f"{self._what_differs(seen)} {when}, with the same inputs.",
            action,
            Proof.MIRROR if ask.mirrored else Proof.REPEAT,
            lambda other: self._varies(probes.repeat, replace(ask, case=other)),
            number,
            None if number is None else self._name(number),
        )

    async def _unfenced_reads(self, case: Case) -> Defect | None:
        for number, edge in self._bounds.unfenced(case):
            ask = LaunchRequest(case, argument=number, edge=edge)
            if await self._varies(probes.other_canary, ask):
                defect = self._bounds.defect(case, (number, edge), "read", None, Proof.BESIDE)
                return await self._unless_a_race(
                    case, self._shown_by(defect, probes.other_canary, ask)
                )
        return None

    def _shown_by(
        self, defect: Defect, probe: Callable[[Bench], LaunchResult], ask: LaunchRequest
    ) -> Defect:
        return replace(defect, shows_in=lambda other: self._varies(probe, replace(ask, case=other)))

    async def _unless_a_race(self, case: Case, defect: Defect) -> Defect | None:
        """A rare race can make any two runs differ; the flaws told by comparing runs never miss."""
        if all([await defect.shows_in(case) for _ in range(2)]):
            return defect
        if self._signature.has_atomics:  # one odd order of them is no evidence
            return None
        del self.passed[RACE]
        raced = self._raced(LaunchRequest(case, seconds=1), LaunchResult())
        return replace(raced, message="Results differ now and then, with the same inputs.")

    async def _uninitialized(self, case: Case) -> Defect | None:
        empty = [number for number in case.buffers if case.args[number].fill is Fill.EMPTY]
        for number in empty:
            ask, name = LaunchRequest(case, argument=number), self._name(number)
            seen = await self._session.ask(probes.other_garbage, ask)
            if seen.difference or seen.fault or seen.timed_out:
                what = self._what_differs(seen)
                message = f"The kernel reads `{name}` before writing it. {what}, by what it held."
                action = f"Clear `{name}` before the launch, or have the kernel write it first."
                defect = Defect(
                    UNINITIALIZED,
                    "uninitialized",
                    message,
                    action,
                    Proof.GARBAGE,
                    never,
                    number,
                    name,
                )
                defect = self._shown_by(defect, probes.other_garbage, ask)
                return defect if not seen.difference else await self._unless_a_race(case, defect)
        if empty:
            names = ", ".join(f"`{self._name(number)}`" for number in empty)
            self.passed[UNINITIALIZED] = f"no result depends on what {names} held"
        return None
