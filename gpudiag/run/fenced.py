"""Turn what the fence saw into results, and into a verdict where that needs no checks."""

from collections.abc import Sequence
from dataclasses import replace

from gpudiag.explain.diagnosis import Diagnosis, of_advice
from gpudiag.knowledge import error_codes
from gpudiag.knowledge.advice import Advice
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.probe.outcome import Outcome, failed, warned
from gpudiag.recording.fence import FAULTS, FenceTotals
from gpudiag.recording.process import C
from gpudiag.run import (
    capture,
    coverage,
    escapes,
    fence_faults,
    findings,
    localize,
    logs,
    races,
    recorded,
)
from gpudiag.run.incident import Trouble
from gpudiag.run.localize import Localized
from gpudiag.run.observed import Observed
from gpudiag.run.recorded import RecordedRun
from gpudiag.run.replay_task import Replayer
from gpudiag.run.verdict import Conclusion

_OUR_OWN_DOING = ("fence-alignment", "unwatched-unsupported", "unwatched-out-of-memory")
_MOST_SUSPECTS = 8


def _candidates(
    run: RecordedRun, logged: Sequence[int]
) -> tuple[list[Localized], Localized | None]:
    """Return the launches that may be at fault, and the fault if it turns out to be none's."""
    recordings = run.monitor.recordings.all
    if seen := fence_faults.evidence_of(recordings, *FAULTS):
        return [found := fence_faults.of_evidence(*seen[0])], found
    incident = recorded.first_incident(run)
    if incident and incident.trouble is Trouble.FAULT and incident.error.startswith("CUDA"):
        return fence_faults.of_a_cuda_fault(incident, logged)
    # An OpenCL error has other causes too, and results can differ by chance. A replay decides.
    suspects = fence_faults.evidence_of(recordings, C.SAW_ERROR, C.SAW_DIFFERENCE)
    if len(suspects) > _MOST_SUSPECTS:
        run.monitor.recordings.fence_totals.notes.setdefault("suspects", {""})
    return [fence_faults.of_evidence(*each) for each in suspects[:_MOST_SUSPECTS]], None


def _fault(
    run: RecordedRun, logged: Sequence[int], replayer: Replayer
) -> tuple[Localized | None, Outcome | None]:
    """Return the fault, and the outcome of any capture."""
    wanted = bool(run.settings.capture)

    def replay(launches: Sequence[Localized]) -> Outcome | None:
        several = len(launches) > 1
        worth = [e for e in launches if localize.is_worth_replaying(e, capture=wanted or several)]
        return replayer.with_capture(localize.by_replay, worth) if worth else None

    candidates, unplaced = _candidates(run, logged)
    captured = replay(candidates)
    if unplaced:
        return fence_faults.guilty(candidates) or unplaced, captured
    if confirmed := next((each for each in candidates if each.defects), None):
        return confirmed, captured
    refusal, _ = recorded.last_refusal(run)
    if not refusal:
        return None, None
    (refused,) = refusal.candidates
    fault = fence_faults.launched_by(
        refusal.recording, refused.recorded.running, refused.found.fault
    )
    found = replace(refused.found, fault=fault)
    return found, replay([found])


def _totals(run: RecordedRun) -> FenceTotals:
    """Add the notes that only gpudiag itself can make."""
    ran, recordings = run.ran, run.monitor.recordings
    totals = recordings.fence_totals
    notes = {
        "cut-short": {""} if ran.stopped and totals.counts["launches"] else None,
        "no-record": {""} if recordings.some_are_missing else None,
        "unsupported": {logs.blames_the_fence(ran.outputs)} - {""} if run.failed else None,
        "unplaced": {""} if run.failure_class == "illegal-access" else None,
    }
    kept = {k: v for k, v in totals.notes.items() if k != "out-of-memory" or run.failed}
    return FenceTotals(totals.counts, {**kept, **{k: v for k, v in notes.items() if v}})


def _coverage(run: RecordedRun, totals: FenceTotals) -> Outcome:
    assert run.settings.fence
    escaped = escapes.findings(run, "--fence", coverage.or_a_sanitizer(run.ran.loaded))
    covered = coverage.judge(totals, run.settings.fence, run.ran.loaded, escaped)
    writes = findings.in_padding(list(fence_faults.writes_in_padding(run.monitor.recordings.all)))
    if writes and covered.status is Status.PASS:
        said = "a write into a buffer's padding"
        return replace(warned(*writes, **covered.metrics), summary=said)
    return replace(covered, findings=(*covered.findings, *writes))


def results(run: RecordedRun, logged: Sequence[int], replayer: Replayer) -> Observed:
    """`logged` are the addresses of new Xids."""
    found, captured = _fault(run, logged, replayer)
    raced, unsettled = races.look_for(run.monitor.recordings.all, replayer.examine)
    totals = _totals(run)
    if unsettled:
        totals.notes.setdefault("suspects", {""})
    outcome = covered = _coverage(run, totals)
    if found:
        outcome = findings.judge(found, command_failed=run.failed)
        more = covered.findings if outcome.status is Status.WARN else ()
        outcome = replace(
            outcome,
            findings=(*outcome.findings, *raced, *more),
            metrics={**outcome.metrics, **coverage.metrics(totals)},
        )
    is_at_fault = bool(found) and outcome.status is Status.FAIL
    if raced and not is_at_fault:
        outcome = replace(failed(*raced, **coverage.metrics(totals)), summary="stream race")
    outcomes, caught = {"fence": outcome}, next(iter(outcome.findings), None)
    if folder := run.settings.capture:
        outcomes["capture"] = captured or capture.without_a_reproducer(found, folder)
    if found and caught and is_at_fault:
        return Observed(outcomes, caught, _settled(found, caught), _diagnosis(found, caught))
    if caught and raced:
        return Observed(outcomes, caught, Conclusion(Blame.CODE, caught.action))
    for finding in outcome.findings if run.failed else ():
        if finding.code in _OUR_OWN_DOING:
            evidence = ("The fence itself may have ended the run.",)
            return Observed(outcomes, None, Conclusion(Blame.UNKNOWN, finding.action, evidence))
    return Observed(outcomes)


def _settled(found: Localized, caught: Finding) -> Conclusion | None:
    if caught.blame is Blame.CODE and found.defects and found.launch:
        zeros = "" if any(each.data for each in found.launch.buffers) else ", with zeros for data"
        said = f"The launch fails the same way when it is replayed alone in a fresh process{zeros}."
        return Conclusion(Blame.CODE, caught.action, (said,))
    if caught.blame is Blame.CODE and (found.culprit or found.fault.kind == "refused"):
        return Conclusion(Blame.CODE, caught.action)
    return None


def _diagnosis(found: Localized, caught: Finding) -> Diagnosis:
    error = error_codes.errors().get(found.fault.error)
    advice = error.advice if error else Advice("illegal-access", "", caught.blame, caught.action)
    return replace(of_advice(advice, found.fault.error), blame=caught.blame, action=caught.action)
