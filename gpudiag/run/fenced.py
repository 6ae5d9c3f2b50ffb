"""What the fence saw: its results, and the verdict where that needs no checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpudiag.explain.diagnosis import Diagnosis, of_advice
from gpudiag.knowledge import error_codes
from gpudiag.knowledge.advice import Advice
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.probe.outcome import Outcome, warned
from gpudiag.run import capture, coverage, event_log, findings, logs
from gpudiag.run.command import Ran
from gpudiag.run.event_log import EventLog, Fault, Kind
from gpudiag.run.localize import Inquiry, inquire
from gpudiag.run.replayer import Replayer
from gpudiag.run.settings import Fence
from gpudiag.run.verdict import Verdict

_OUR_OWN_DOING = ("fence-alignment", "unwatched-unsupported", "unwatched-out-of-memory")


@dataclass(frozen=True)
class Run:
    ran: Ran
    folder: Path
    failed: bool
    diagnosis: Diagnosis | None  # of its output


@dataclass(frozen=True)
class Seen:
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    caught: Finding | None = None
    settled: Verdict | None = None
    diagnosis: Diagnosis | None = None  # of the fault, to choose checks by


def look(fence: Fence, run: Run, logged: Sequence[int], stopped: Callable[[], object]) -> Seen:
    heard, found = event_log.read(run.folder), Inquiry()
    if fault := heard.fault:
        replay, launch = None, fault.launch
        if launch and launch.module and fault.kind is not Kind.FREED:
            python = run.ran.census.pythons.get(fault.pid)
            replay = Replayer(fault, launch, run.folder, python, stopped)
        found = inquire(fault, logged, replay, shrink=bool(fence.capture))
    outcomes = {"fence": (outcome := _outcome(fence, run, heard, found))}
    if fence.capture:
        outcomes["capture"] = capture.deliver(fault, found, run.folder, fence.capture)
    if fault and outcome.status is Status.FAIL:
        caught = outcome.findings[0]
        return Seen(outcomes, caught, _settled(fault, found, caught), _diagnosis(fault, caught))
    for finding in outcome.findings if run.failed else ():
        if finding.code in _OUR_OWN_DOING:
            evidence = ("The fence itself ended the run.",)
            return Seen(outcomes, settled=Verdict(Blame.UNKNOWN, finding.action, evidence))
    return Seen(outcomes)


def _outcome(fence: Fence, run: Run, heard: EventLog, found: Inquiry) -> Outcome:
    gaps = {code: findings.short_name(detail) for code, detail in heard.gaps.items()}
    if run.ran.stopped and heard.counts:
        gaps["cut-short"] = ""
    if others := run.ran.census.without_agent:
        gaps["not-python"] = ", ".join(others)
    if run.failed and (feature := logs.needs_native_allocator(run.ran.outputs)):
        gaps["unsupported"] = feature
    if run.diagnosis and run.diagnosis.failure_class == "illegal-access":
        gaps["unplaced"] = ""
    covered = coverage.judge(replace(heard, gaps=gaps), fence)
    if spilled := findings.spilled(heard.spills):
        if covered.status is Status.PASS:
            said = "a write into a buffer's padding"
            covered = replace(warned(*spilled, **covered.metrics), summary=said)
        else:
            covered = replace(covered, findings=(*covered.findings, *spilled))
    if not (fault := heard.fault):
        return covered
    outcome = findings.judge(fault, found, command_failed=run.failed)
    notes = () if fault.launch else coverage.unnamed(heard)
    more = covered.findings if outcome.status is Status.WARN else notes
    figures = {**outcome.metrics, **coverage.metrics(heard)}
    return replace(outcome, findings=(*outcome.findings, *more), metrics=figures)


def _settled(fault: Fault, found: Inquiry, caught: Finding) -> Verdict | None:
    if caught.blame is Blame.CODE and found.plan:
        said = "The launch fails alike when it is replayed alone, in a fresh process."
        return Verdict(Blame.CODE, caught.action, (said,))
    if caught.blame is Blame.CODE and (found.culprit or fault.kind is Kind.REFUSED):
        return Verdict(Blame.CODE, caught.action)
    return None


def _diagnosis(fault: Fault, caught: Finding) -> Diagnosis:
    error = error_codes.errors().get(fault.error)
    advice = error.advice if error else Advice("illegal-access", "", caught.blame, caught.action)
    return replace(of_advice(advice, fault.error), blame=caught.blame, action=caught.action)
