"""Everything that is looked for in one case, in an order in which nothing hides what follows."""

from collections.abc import Callable
from dataclasses import replace

from gpudiag.backends.protocol import Fence
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.replay import fit, probes, traits
from gpudiag.replay.bounds import Bounds
from gpudiag.replay.case import Case, Fill
from gpudiag.replay.defect import Flaw, Proof, never
from gpudiag.replay.protocol import Ask, Seen, Signature
from gpudiag.replay.session import Lab

LAUNCH, BOUNDS, RACE, UNINITIALIZED = STAGES = tuple(
    f"kernel.{name}" for name in ("launch", "bounds", "race", "uninitialized")
)


class Examiner:
    def __init__(self, lab: Lab, signature: Signature) -> None:
        self._lab, self._signature = lab, signature
        self._bounds = Bounds(lab, signature)
        self.passed: dict[str, str] = {}  # of the last case. Stage: what was looked for
        self._mirrors = signature.can_mirror

    @property
    def so_far(self) -> list[Flaw]:
        """What an examination had found when it was cancelled."""
        return self._bounds.so_far

    async def examine(self, case: Case, repeat_s: float) -> list[Flaw]:
        self.passed, self._bounds.so_far = {}, []
        if flaws := self._broken_limits(case):
            return flaws
        first = await self._lab.ask(probes.once, Ask(case))
        if first.refused or first.timed_out:
            return [self._refused(first.refused) if first.refused else self._timed_out(case)]
        shape = f"{counted(case.thread_count, 'thread')}" + (
            f", block {case.block}" * bool(case.block)
        )
        self.passed[LAUNCH] = f"{shape}: within the limits" + ", and it ended" * (not first.fault)
        if flaws := await self._bounds.look(case, first):
            return flaws
        self.passed[BOUNDS] = self._looked_for_bounds(case)
        if flaw := await self._race(case, repeat_s):
            return [flaw]
        if flaw := await self._unfenced_reads(case):
            del self.passed[BOUNDS]
            return [flaw]
        return [flaw] if (flaw := await self._uninitialized(case)) else []

    def _name(self, number: int) -> str:
        return self._signature.parameters[number].name

    def _broken_limits(self, case: Case) -> list[Flaw]:
        async def shows_in(other: Case) -> bool:
            return any(fit.broken_limits(other, self._signature))

        broken = fit.broken_limits(case, self._signature)
        return [Flaw(LAUNCH, "invalid-launch", *said, Proof.LAUNCH, shows_in) for said in broken]

    def _refused(self, error: str) -> Flaw:
        async def shows_in(other: Case) -> bool:
            return (await self._lab.ask(probes.once, Ask(other))).refused == error

        message = f"The driver refused the launch ({error}), though it is within the stated limits."
        action = "Halve the block: the kernel may need more registers than one of this size has."
        return Flaw(LAUNCH, "invalid-launch", message, action, Proof.LAUNCH, shows_in)

    def _timed_out(self, case: Case) -> Flaw:
        async def shows_in(other: Case) -> bool:
            return (await self._lab.ask(probes.once, Ask(other))).timed_out

        action = (
            "Look for a loop that never ends, a barrier that only some threads reach, or a wait "
            "for another block. If it is only slow, raise --timeout."
        )
        message = f"The kernel had not ended after {case.timeout:g} s."
        return Flaw(LAUNCH, "timeout", message, action, Proof.TIMEOUT, shows_in)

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

    async def _varies(self, probe: Callable[[Bench], Seen], ask: Ask) -> bool:
        seen = await self._lab.ask(probe, ask)
        return bool(seen.difference or seen.fault)

    def _what_differs(self, seen: Seen) -> str:
        if not (found := seen.difference):
            return f"The kernel {f'faults ({seen.fault})' if seen.fault else 'does not end'}"
        name, (a, b) = self._name(found.argument), found.values
        count = counted(found.elements, "element")
        return f"{count} of `{name}` can differ ({name}[{found.first}] is {a} or {b})"

    async def _race(self, case: Case, repeat_s: float) -> Flaw | None:
        runs = 0
        for mirrored in (False, True) if self._mirrors else (False,):
            ask = Ask(case, mirrored=mirrored, seconds=repeat_s / (4 if mirrored else 1))
            seen = await self._lab.ask(probes.repeat, ask)
            runs += seen.runs
            if mirrored and (seen.timed_out or seen.refused):
                self._mirrors = False  # it waits for earlier blocks, or is at the register limit
            elif seen.difference or seen.fault or seen.timed_out:
                return self._raced(ask, seen)
        if traits.halves(case):
            ask = Ask(case)
            if (seen := await self._lab.ask(probes.in_halves, ask)).difference:
                when = f"{self._what_differs(seen)} by whether threads see each other's writes."
                flaw = replace(self._raced(ask, seen), message=when, proof=Proof.HALVES)
                return self._shown_by(flaw, probes.in_halves, ask)
        orders = "in two orders of threads" if self._mirrors else "in the device's own order only"
        unsplit = self._signature.fence is Fence.GUARD_PAGE and not traits.halves(case)
        missed = "on a CPU, a lost update" if unsplit else "a rare race"
        allowed = ", but for the order of atomics" * self._signature.has_atomics
        self.passed[RACE] = f"{runs} runs {orders} agree{allowed}; {missed} can be missed"
        return None

    def _raced(self, ask: Ask, seen: Seen) -> Flaw:
        when = "when threads run in another order" if ask.mirrored else "from run to run"
        action = (
            "Threads use the same memory with nothing to order them. Put a barrier between a write "
            "and another thread's read, and use an atomic for a shared total. --deep can name the "
            "lines."
        )
        number = seen.difference.argument if seen.difference else None
        return Flaw(
            RACE,
            "race",
            f"{self._what_differs(seen)} {when}, with the same inputs.",
            action,
            Proof.MIRROR if ask.mirrored else Proof.REPEAT,
            lambda other: self._varies(probes.repeat, replace(ask, case=other)),
            number,
            None if number is None else self._name(number),
        )

    async def _unfenced_reads(self, case: Case) -> Flaw | None:
        for number, edge in self._bounds.unfenced(case):
            ask = Ask(case, argument=number, edge=edge)
            if await self._varies(probes.other_canary, ask):
                flaw = self._bounds.flaw(case, (number, edge), "read", None, Proof.BESIDE)
                return await self._unless_a_race(
                    case, self._shown_by(flaw, probes.other_canary, ask)
                )
        return None

    def _shown_by(self, flaw: Flaw, probe: Callable[[Bench], Seen], ask: Ask) -> Flaw:
        return replace(flaw, shows_in=lambda other: self._varies(probe, replace(ask, case=other)))

    async def _unless_a_race(self, case: Case, flaw: Flaw) -> Flaw | None:
        """A rare race can make any two runs differ; the flaws told by comparing runs never miss."""
        if all([await flaw.shows_in(case) for _ in range(2)]):
            return flaw
        if self._signature.has_atomics:  # one odd order of them is no evidence
            return None
        del self.passed[RACE]
        raced = self._raced(Ask(case, seconds=1), Seen())
        return replace(raced, message="Results differ now and then, with the same inputs.")

    async def _uninitialized(self, case: Case) -> Flaw | None:
        empty = [number for number in case.buffers if case.args[number].fill is Fill.EMPTY]
        for number in empty:
            ask, name = Ask(case, argument=number), self._name(number)
            seen = await self._lab.ask(probes.other_garbage, ask)
            if seen.difference or seen.fault or seen.timed_out:
                what = self._what_differs(seen)
                message = f"The kernel reads `{name}` before writing it. {what}, by what it held."
                action = f"Clear `{name}` before the launch, or have the kernel write it first."
                flaw = Flaw(
                    UNINITIALIZED,
                    "uninitialized",
                    message,
                    action,
                    Proof.GARBAGE,
                    never,
                    number,
                    name,
                )
                flaw = self._shown_by(flaw, probes.other_garbage, ask)
                return flaw if not seen.difference else await self._unless_a_race(case, flaw)
        if empty:
            names = ", ".join(f"`{self._name(number)}`" for number in empty)
            self.passed[UNINITIALIZED] = f"no result depends on what {names} held"
        return None
