"""`gpudiag kernel`, from the first case to the exported script."""

import asyncio
import contextlib
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpudiag.engine.task import Task
from gpudiag.host.files import write_atomically
from gpudiag.kernel import search
from gpudiag.kernel.spec import LaunchSpec
from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, blocked, failed, not_applicable, passed
from gpudiag.replay import export, fit, probes, sanitizers, scripts
from gpudiag.replay.case import BadCase, Case
from gpudiag.replay.defect import Defect, Proof
from gpudiag.replay.examine import LAUNCH, STAGES, UNINITIALIZED, Examiner
from gpudiag.replay.protocol import LaunchRequest, Signature
from gpudiag.replay.scripts import Script
from gpudiag.replay.session import ProbeFailed, ReplaySession
from gpudiag.report import excerpt
from gpudiag.workers.pool import WorkerPool

REPEAT_S, REPEAT_IN_SEARCH_S = 0.5, 0.02
SEARCH, DEEP, EXPORT = "kernel.search", "kernel.deep", "kernel.export"


def _spell(values: search.Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


@dataclass
class KernelTask(Task):
    recipe: LaunchSpec
    base: Case
    deep: bool
    export: Path | None

    def __post_init__(self) -> None:
        """Whatever is wrong with the description is found before any device is touched."""
        super().__init__()
        self._ranges, rng = self.recipe.ranges(), random.Random(self.base.seed)
        largest = self.recipe.case(
            self.base, {name: high for name, (_, high) in self._ranges.items()}
        )
        self._candidates = (
            search.candidates(self._ranges, largest.block or (32,), rng) if self._ranges else []
        )
        self._case = largest
        self._found: list[Defect] = []  # in that case, while a smaller one is looked for
        if not (largest.thread_count or largest.program.backend == "cuda"):
            raise BadCase("The launch has no threads.")
        self.planned = [
            *STAGES,
            *[SEARCH] * bool(self._ranges),
            *[DEEP] * self.deep,
            *[EXPORT] * bool(self.export),
        ]

    def choose(self, devices: Sequence[Device]) -> Device | None:
        fitting = [device for device in devices if device.backend is self.base.program.backend]
        return min(fitting, key=lambda device: device.kind is not DeviceKind.GPU, default=None)

    @property
    def without_device(self) -> str:
        return f"No {self.base.program.backend.label} device was found to run the kernel on."

    async def run(self, pool: WorkerPool, device: Device) -> None:
        session = ReplaySession(pool, device)
        try:
            await self._run(session)
        except ProbeFailed as failure:
            self.give_up(failure.outcome, failure.attempt)
        await session.close()

    async def _run(self, session: ReplaySession) -> None:
        signature = (await session.ask(probes.inspect, LaunchRequest(self._case))).signature
        assert signature
        fit.check_arguments(self._case, signature)
        examiner = Examiner(session, signature)
        try:
            if self._ranges:
                defects = await self._search(examiner, signature)
            else:
                fit.check_memory(self._case, signature)
                defects = await examiner.examine(self._case, REPEAT_S)
        except asyncio.CancelledError:  # by the deadline or a signal
            self._report(examiner, self._found or examiner.so_far, session, finished=False)
            raise
        self._report(examiner, defects, session)
        await session.close()
        if self.deep:
            cannot = defects and defects[0].check == LAUNCH
            outcome = (
                not_applicable("the launch fails")
                if cannot
                else await sanitizers.look(session, self._case, signature)
            )
            self.outcomes[DEEP] = outcome
        if self.export:
            self.outcomes[EXPORT] = await self._export(
                session, signature, defects[0] if defects else None, self.export
            )

    def _report(
        self,
        examiner: Examiner,
        defects: Sequence[Defect],
        session: ReplaySession,
        *,
        finished: bool = True,
    ) -> None:
        more = [
            "--device",
            session.device.id,
            "--seed",
            str(self.base.seed),
            *["--deep"] * self.deep,
        ]
        more += ["--timeout", f"{self.base.timeout:g}"] * (self.base.timeout != Case.timeout)
        self.rerun = self.recipe.command(self._case.lets, *more)
        at = f" With {_spell(dict(self._case.lets))}." * bool(self._ranges)
        for stage in STAGES:
            if found := [defect for defect in defects if defect.check == stage]:
                name = self._case.program.kernel
                findings = [
                    replace(f.finding(), message=f.message + at, fingerprint=f"{name} {f.kind}")
                    for f in found
                ]
                self.outcomes[stage] = failed(
                    *findings, **found[0].metrics, faults_caused=session.faults
                )
            elif not finished and (self._ranges or stage not in examiner.passed):
                continue  # in a search, one size that passes says little of the others
            elif stage in examiner.passed:
                self.outcomes[stage] = passed(examiner.passed[stage])
            elif stage == UNINITIALIZED and not defects:
                self.outcomes[stage] = not_applicable("not looked for: no buffer is =empty")
            else:
                self.outcomes[stage] = not_applicable("not looked for, until the fault is fixed")

    def _case_at(self, values: search.Values, signature: Signature) -> Case | None:
        """None for sizes that give no launch at all."""
        with contextlib.suppress(BadCase):
            case = self.recipe.case(self.base, values)
            fit.check_memory(case, signature)
            return case if case.thread_count else None
        return None

    async def _search(self, examiner: Examiner, signature: Signature) -> list[Defect]:
        end, tried = time.monotonic() + search.SEARCH_S, list[Case]()
        for values in self._candidates:
            if time.monotonic() < end and (case := self._case_at(values, signature)):
                tried.append(case)
                self._case = case
                if defects := await examiner.examine(case, REPEAT_IN_SEARCH_S):
                    return await self._shrink(examiner, signature, case, defects)
        if not tried:
            fit.check_memory(self._case, signature)
            raise BadCase("No size in the range gives a launch.")
        # The largest once more, for longer: it has the best odds of showing a race.
        self._case = max(tried, key=lambda case: (case.thread_count, sum(case.lets.values())))
        if defects := await examiner.examine(self._case, REPEAT_S):
            return await self._shrink(examiner, signature, self._case, defects)
        left = len(self._candidates) - len(tried)
        skipped = f"; {left} more gave no launch, did not fit, or ran out of time" * bool(left)
        largest = _spell(dict(self._case.lets))
        summary = f"{counted(len(tried), 'size')} tried, edges first, up to {largest}"
        self.outcomes[SEARCH] = passed(summary + skipped, cases=len(tried))
        return []

    async def _shrink(
        self, examiner: Examiner, signature: Signature, case: Case, defects: list[Defect]
    ) -> list[Defect]:
        self._case, self._found, stages = case, defects, examiner.passed

        async def fails(values: search.Values) -> bool:
            other = self._case_at(values, signature)
            launches = other and (
                defects[0].code == "invalid-launch" or not any(fit.broken_limits(other, signature))
            )
            return bool(other and launches and await defects[0].shows_in(other))

        values, least = await search.shrink(dict(case.lets), self._ranges, fails)
        if values != case.lets and (smaller := self._case_at(values, signature)):
            again = await examiner.examine(smaller, REPEAT_S)
            if alike := [defect for defect in again if defect.kind == defects[0].kind]:
                self._case, defects = smaller, alike
            else:
                examiner.passed, least = stages, False
        found = dict(self._case.lets)
        which = (
            "the smallest case that fails this way" if least else "the smallest failing case found"
        )
        self.outcomes[SEARCH] = passed(
            f"{_spell(found)} is {which}", **{f"let.{k}": v for k, v in found.items()}
        )
        return defects

    async def _export(
        self, session: ReplaySession, signature: Signature, defect: Defect | None, path: Path
    ) -> Outcome:
        text = export.script(self._case, signature, defect)
        try:
            write_atomically(path, text.encode())
        except OSError as error:
            return blocked(f"{path} could not be written: {error.strerror}")
        holds = "; it holds the data of your .npy files" * any(arg.file for arg in self._case.args)
        ran = await scripts.run(session, Script(text, seconds=60 + self._case.timeout))
        if defect is None and ran.code == 0:
            if DEEP in self.outcomes and self.outcomes[DEEP].findings:
                return not_applicable(f"{path} shows the fault only under the --deep tool{holds}")
            return passed(f"{path} runs the case, and does not fail{holds}")
        if defect and export.fails_alike(defect, ran):
            return passed(f"{path} was run, and fails alike ({ran.ending}){holds}")
        luck = "; a race may take more runs" * bool(defect and defect.proof is Proof.REPEAT)
        last = excerpt.head("".join(ran.output.splitlines()[-1:]), 200)
        return blocked(f"{path} was written, but did not end alike: {ran.ending}, {last!r}{luck}")
