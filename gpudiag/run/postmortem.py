"""After the command has ended: from its logs, the fence's faults and the checks, to a report."""

import contextlib
import os
import platform
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from gpudiag import __version__
from gpudiag.checks.catalogue import CATALOGUE
from gpudiag.checks.selection import select
from gpudiag.engine.interruption import Interruption
from gpudiag.engine.request import Request
from gpudiag.engine.results import to_result
from gpudiag.explain import notes
from gpudiag.explain.diagnosis import Diagnosis
from gpudiag.explain.facts import Machine
from gpudiag.explain.reading import read
from gpudiag.host import environment
from gpudiag.knowledge.advice import classes
from gpudiag.model.report import Grounds, Node, Report, decide
from gpudiag.model.result import Blame, Finding, Metric, Result, Status
from gpudiag.probe.bench import Options
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, blocked, passed
from gpudiag.run import (
    logs,
    memory_sampler,
    observers,
    ordinary,
    stacks,
    traits,
    verdict,
)
from gpudiag.run.command import CommandResult, Stop
from gpudiag.run.observed import Observed
from gpudiag.run.recorded import RecordedRun
from gpudiag.run.replay_task import Replayer
from gpudiag.run.settings import RunSettings
from gpudiag.run.verdict import Conclusion
from gpudiag.run.xids import Xids

CHECKS_S = 120.0
_HUNG = (
    "Look at each thread's stack. One that waits on the GPU has a kernel that does not end, or a "
    "collective that another rank never joined."
)
_MAY_BE_THE_FENCE = (
    "If the command works without --fence, this is the fence's own doing, since it changes where "
    "memory comes from. Otherwise:"
)


@dataclass(frozen=True)
class RunContext:
    settings: RunSettings
    folder: Path
    xids: Xids
    interruption: Interruption
    request: Request  # for the checks, of which it has none yet
    execute: Callable[[Request], Report]
    started_at: datetime


def _working_folder() -> str | None:
    with contextlib.suppress(OSError):  # the command may have removed it
        return os.getcwd()
    return None


class Postmortem:
    def __init__(self, context: RunContext, ran: CommandResult) -> None:
        self._context, self._ran, self._node = context, ran, platform.node()
        self._failed = bool(ran.code) and not ran.signalled and not ran.unstarted
        self._events = logs.events_in(ran.outputs if self._failed else [])
        self._reading = read(self._events, command=" ".join(context.settings.command))
        self._diagnosis = self._reading.root
        self._ordinary = ordinary.conclusion(ran, self._reading) if self._failed else None
        self._checked: Report | None = None
        self._stacks = stacks.read(context.folder) if ran.hung else {}

    def _observe(self) -> Observed:
        context, ran = self._context, self._ran
        if ran.unstarted:
            return Observed()
        if context.settings.dump:
            dumped = observers.by_a_dump(context.folder, context.started_at, failed=bool(ran.code))
        else:
            dumped = Observed()
        if dumped.caught or not ran.monitor:
            return (
                dumped if dumped.outcomes else observers.without_the_recorder(context.settings, ran)
            )
        run = RecordedRun(
            context.settings,
            ran,
            ran.monitor,
            self._failed,
            self._diagnosis,
            bool(self._ordinary),
            self._stacks,
        )
        replayer = Replayer(context.request, context.execute, context.settings.capture)
        seen = observers.by_the_recorder(run, context.xids.addresses, replayer)
        return replace(seen, outcomes={**dumped.outcomes, **seen.outcomes})

    def report(self) -> Report:
        context, ran = self._context, self._ran
        # Replays and checks are to see what the program saw, which a wrapper may have changed.
        os.environ.update(
            {k: v for k, v in (ran.loaded.variables or {}).items() if k != "PYTHONPATH"}
        )
        seen = self._observe()
        outcomes, caught, settled = dict(seen.outcomes), seen.caught, seen.settled
        if not (caught or settled or context.xids.new):
            settled = self._ordinary
        open_question = bool(self._failed or caught) and not settled
        told = self._diagnosis
        if open_question:
            self._diagnosis = seen.diagnosis or self._diagnosis
            self._checked = self._run_checks()
            if self._checked and told and not seen.diagnosis:
                told = self._diagnosis = self._on_this_machine(self._checked)
        checked = self._checked
        if ran.loaded.uses_nvidia:
            outcomes["memory"] = memory_sampler.outcome(context.folder)
        if ran.loaded.uses_nvidia or context.xids.new:
            outcomes["xid"] = xids = self._xids()
            if caught and xids.status is Status.PASS:  # the fence has told of it, and better
                outcomes["xid"] = replace(xids, findings=())
        results = {name: self._result(name, outcome) for name, outcome in outcomes.items()}
        decided = self._decide(results.get("xid"), seen) if open_question else settled
        if decided and (noted := results.get("xid")) and noted.status is Status.PASS:
            same_step = (replace(each, action=decided.action) for each in noted.findings)
            results["xid"] = replace(noted, findings=tuple(same_step))  # one next step, not two
        if "recorder" in outcomes:  # the command's own finding still goes by its output
            self._diagnosis = told
        first = self._result("command", self._of_the_command(decided, seen))
        output = logs.end_of(ran.outputs) if self._failed else ""
        everything = [
            replace(first, duration_s=round(ran.seconds, 3), output=output),
            *results.values(),
        ]
        everything += checked.results if checked else ()
        stopped_by = ran.signalled or context.interruption.signal
        gaps = [f"The run was stopped by {stopped_by.name}."] if stopped_by else []
        facts = checked.nodes[0].environment if checked else environment.describe(os.environ)
        return Report(
            tool_version=__version__,
            command=context.request.command,
            started_at=context.started_at.isoformat(timespec="seconds"),
            duration_s=round((datetime.now(timezone.utc) - context.started_at).total_seconds(), 3),
            seed=context.request.seed,
            verdict=decide(everything, gaps, strict=False),
            cause=decided.cause if decided else None,
            grounds=decided.grounds if decided and decided.blame is not Blame.UNKNOWN else None,
            gaps=tuple(gaps),
            nodes=(
                Node(
                    self._node,
                    {**facts, **ran.loaded.facts(), "working_folder": _working_folder()},
                    ranks=seen.ranks,
                ),
            ),
            devices=checked.devices if checked else (),
            results=tuple(everything),
        )

    def _on_this_machine(self, checked: Report) -> Diagnosis | None:
        """Rank the causes again, with the versions that the checks and the processes showed."""
        facts = {**checked.nodes[0].environment, **self._ran.loaded.facts()}
        command = " ".join(self._context.settings.command)
        return read(self._events, Machine(facts, checked.devices), command).root

    def _result(self, name: str, outcome: Outcome) -> Result:
        return to_result(f"run.{name}", outcome, node=self._node)

    def _run_checks(self) -> Report | None:
        context, loaded, diagnosis = self._context, self._ran.loaded, self._diagnosis
        if (
            not context.settings.checks
            or context.interruption.signal
            or not (diagnosis or loaded.users or self._reading.unrecognised)
        ):
            return None
        name = diagnosis.failure_class if diagnosis else "timeout" if self._ran.stopped else None
        patterns, level = (classes()[name].checks, Level.STANDARD) if name else ((), Level.GATE)
        on_the_cpu = (
            "libOpenCL" in loaded.libraries and not loaded.uses_nvidia and name != "no-device"
        )
        request = replace(
            context.request,
            checks=select(CATALOGUE, patterns, level, provoke=False),
            deadline=CHECKS_S,
            allow_cpu=on_the_cpu,
            options=Options(python=loaded.python, level=level),
        )
        return context.execute(request)

    def _xids(self) -> Outcome:
        outcome = self._context.xids.outcome(self._checked.devices if self._checked else ())
        if outcome.status is Status.FAIL and not self._checked:  # it may be another job's GPU
            return replace(outcome, status=Status.WARN)
        return outcome

    def _decide(self, xids: Result | None, seen: Observed) -> Conclusion:
        caught, reading = seen.caught, self._reading
        decided = verdict.decide(
            self._diagnosis,
            self._checked,
            xids,
            located=bool(self._context.settings.fence or caught),
            unrecognised=notes.not_recognised(reading) if reading.unrecognised else None,
        )
        if seen.replayed and decided.blame is Blame.CODE:
            decided = replace(decided, grounds=Grounds.EXPERIMENT)
        if caught and decided.action == verdict.CHECK_IT and not self._checked:
            return replace(decided, action=caught.action)
        if self._ran.hung and not self._diagnosis and decided.blame is Blame.UNKNOWN:
            return replace(decided, action=_HUNG)
        if self._context.settings.fence and not caught and decided.blame is not Blame.HARDWARE:
            return replace(decided, action=f"{_MAY_BE_THE_FENCE} {decided.action}")
        return decided

    def _threads(self) -> str:
        recordings = self._ran.monitor.recordings.all if self._ran.monitor else []
        names = {each.pid: f"rank {each.rank}" for each in recordings if each.rank is not None}
        return stacks.spell(self._stacks, names)

    def _of_the_command(self, decided: Conclusion | None, seen: Observed) -> Outcome:
        ran, folder, diagnosis = self._ran, self._context.folder, self._diagnosis
        metrics: dict[str, Metric] = {"exit_code": ran.code}
        if ran.unstarted:
            program = self._context.settings.command[0]
            message = f"{program} cannot be run: {ran.unstarted.strerror}."
            action, mark = "Check its name, PATH and mode.", str(ran.unstarted.errno)
            if program.endswith(".py") and os.path.isfile(program):
                action = f"Name its interpreter: `gpudiag run -- python {shlex.quote(program)}`."
            finding = Finding("not-started", Blame.SETUP, message, action, mark)
            return Outcome(Status.FAIL, "it could not be started", (finding,), metrics)
        metrics["driver_log"] = "" if self._context.settings.fence else logs.driver_log(folder)
        if not decided:
            if ran.code:
                return replace(
                    blocked(f"it was stopped, and ended with {ran.ending}"), metrics=metrics
                )
            return passed("it ended with exit code 0", **metrics)
        ending = {
            Stop.TIMEOUT: f"had not ended after {self._context.settings.timeout or 0:g} s",
            Stop.STALL: f"had made no progress for {self._context.settings.stall or 0:g} s",
            Stop.FAULT: "was stopped, as it went on after the fault",
            None: f"ended with {ran.ending}",
        }[ran.stopped]
        evidence = [*decided.evidence, *seen.evidence]
        if diagnosis and diagnosis.quote and not diagnosis.quote.startswith("gpudiag stops"):
            evidence.insert(0, f"Its output says: {diagnosis.quote}")
        if any(spool.cut for spool in ran.outputs):
            evidence.append("The middle of its long output was not read.")
        metrics |= {"cause": decided.cause.value, "evidence": "\n".join(evidence)}
        metrics |= {"waits": seen.waits, "threads": self._threads()}
        by_the_recorder = "recorder" in seen.outcomes
        says_it_all = seen.caught and seen.caught.blame is decided.blame and not by_the_recorder
        if says_it_all or (by_the_recorder and not ran.code):
            status = Status.FAIL if ran.code else Status.PASS
            return Outcome(status, f"it {ending}", (), metrics)
        code = diagnosis.failure_class if diagnosis else "timeout" if ran.stopped else "failed"
        meaning = f" {diagnosis.title}. {diagnosis.message}".rstrip() if diagnosis else ""
        if diagnosis and diagnosis.causes and decided.action == diagnosis.action:
            likeliest, *others = diagnosis.causes
            meaning += "" if likeliest.cause in meaning else f" Likeliest: {likeliest.cause}"
            metrics["other_causes"] = "\n".join(f"{each.cause} {each.action}" for each in others)
        exited = not ran.stopped and (ran.status or 0) > 0
        how = ran.stopped.name if ran.stopped else ran.ending
        mark = traits.of_a_failure(logs.end_of(ran.outputs), how, diagnosis, exited=exited)
        message = f"The command {ending}.{meaning}"
        finding = Finding(code, decided.blame, message, decided.action, mark)
        return Outcome(Status.FAIL, f"it {ending}", (finding,), metrics)
