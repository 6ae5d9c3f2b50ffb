"""Turn what `--nan` saw into results. Replays of the operation decide whose fault it is."""

from dataclasses import replace

from gpudiag.explain.diagnosis import of_advice
from gpudiag.knowledge.advice import Advice
from gpudiag.launch.record import Launch
from gpudiag.model.result import Blame
from gpudiag.probe.outcome import Outcome, blocked, failed
from gpudiag.replay import probes, wording
from gpudiag.replay.defect import LAUNCH, Defect, Proof
from gpudiag.replay.protocol import LaunchRequest
from gpudiag.replay.session import ReplaySession
from gpudiag.run import (
    capture,
    escapes,
    localize,
    nan_coverage,
    nan_findings,
    nan_records,
    torch_replay,
)
from gpudiag.run.localize import Localized
from gpudiag.run.nan_records import FirstNan
from gpudiag.run.observed import Observed
from gpudiag.run.recorded import RecordedRun
from gpudiag.run.replay_task import Replayer
from gpudiag.run.verdict import Conclusion

_NOT_AGAIN = (
    "Something else may have written that memory. Rerun with `gpudiag run --fence`, which finds "
    "stream races and bad accesses, and then run `gpudiag check --level deep`."
)


async def _by_replay(found: Localized, session: ReplaySession) -> None:
    launch, number = await localize.inspect(found, session), found.buffer

    async def shows_in(other: Launch) -> bool:
        request = LaunchRequest(other, nan_in=number)
        return bool((await session.submit(probes.digests, request)).runs_with_a_nan)

    found.replayed = "no NaN"
    if number is not None and await shows_in(launch):
        message = f"The kernel writes NaN into {wording.describe(launch, number)}."
        found.defects = [Defect(LAUNCH, "nan", message, "", Proof.NAN, shows_in, number)]


def _replay(
    nan: FirstNan, found: Localized | None, replayer: Replayer
) -> tuple[FirstNan, Outcome | None]:
    """Return the NaN with its arguments' names, and the outcome of any capture."""
    if nan.call:
        return nan, torch_replay.replay(nan, replayer)
    if not (found and found.launch and found.launch.module):
        return nan, blocked("the operation's code or its inputs could not be saved")
    captured = replayer.with_capture(_by_replay, [found])
    if replayer.folder and not captured:
        captured = capture.without_a_reproducer(found, replayer.folder)
    return nan_findings.with_names(nan, found.launch), captured


def results(run: RecordedRun, replayer: Replayer) -> Observed:
    recordings = run.monitor.recordings
    counts = nan_records.counts(recordings.folder)
    seen = counts, recordings.fence_totals, recordings.counts["launches"]
    if not (first := nan_records.first(recordings.folder, recordings.all)):
        return Observed({"nan": nan_coverage.judge(*seen, escapes.findings(run, "--nan"))})
    nan, captured = _replay(*first, replayer)
    compared = replayer.comparisons[0] if replayer.comparisons else None
    finding = nan_findings.finding(nan, compared.blame if compared else Blame.CODE)
    if compared and not compared.has_failed_again:
        finding = replace(finding, action=_NOT_AGAIN)
    outcome = failed(finding, **nan_coverage.metrics(*seen), **nan_findings.metrics(nan))
    outcomes = {"nan": outcome, **({"capture": captured} if replayer.folder and captured else {})}
    if finding.blame is Blame.UNKNOWN:  # then the checks have a say
        advice = Advice("hardware", "", finding.blame, finding.action)
        return Observed(outcomes, finding, diagnosis=of_advice(advice, None))
    evidence = () if compared else ("It could not be replayed, so the GPU was not tested.",)
    return Observed(outcomes, finding, Conclusion(finding.blame, finding.action, evidence))
