"""What a run without a NaN has shown, and what was not watched."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.wording import counted, first_of
from gpudiag.probe.outcome import Outcome, blocked, passed, warned
from gpudiag.recording.fence import FenceTotals
from gpudiag.run import nan_findings
from gpudiag.run.nan_records import NanCounts, Site

_EXCUSED = {
    "made": "replaced before use",
    "scaled": "in steps that the gradient scaler skipped",
    "unwritten": "from unwritten memory",
}
_WHAT_IS_WATCHED = "--nan watches PyTorch, Triton, CuPy and OpenCL."
_FIND_ITS_SOURCE = (
    "Check the data and the checkpoint for NaN. If they have none, a kernel that is not watched "
    "made it, as one in a CUDA graph or an extension is."
)


def metrics(counts: Sequence[NanCounts], opencl: FenceTotals, launches: int) -> dict[str, Metric]:
    watched = opencl.counts["launches"] + sum(each.launches for each in counts)
    return {
        "operations": opencl.counts["launches"] + sum(each.operations for each in counts),
        "unwatched_launches": max(0, launches - watched),
    }


def _given(counts: Sequence[NanCounts], opencl: FenceTotals) -> list[Finding]:
    sites = [each.first["given"] for each in counts if "given" in each.first]
    sites += [Site(name) for name in sorted(opencl.notes.get("given", ()))]
    if not sites:
        return []
    message = f"A NaN that no watched operation made was given to {nan_findings.where(sites[0])}."
    return [Finding("nan-given", Blame.UNKNOWN, message, _FIND_ITS_SOURCE, sites[0].name)]


def judge(
    counts: Sequence[NanCounts], opencl: FenceTotals, launches: int, escaped: Sequence[Finding]
) -> Outcome:
    """`launches` are all that the recorder has seen."""
    figures = metrics(counts, opencl, launches)
    operations, unwatched = (int(each or 0) for each in figures.values())
    said = f"no NaN from {counted(operations, 'operation')}"
    nans = sum((Counter(each.nans) for each in counts), Counter[str]())
    if excused := [f"{nans[kind]:,} {words}" for kind, words in _EXCUSED.items() if nans[kind]]:
        said += f", but for {' and '.join(excused)}"
    if unwatched:
        said += f"; unwatched, for lack of types: {counted(unwatched, 'launch', 'launches')}"
    gap = ""
    if escaped:
        gap = f"not all was watched; {said}"
    elif troubles := sorted({each.trouble for each in counts} - {""}):
        gap = f"some operations could not be tested: {first_of(troubles, 1)}"
    elif {"cut-short", "still-running"} & {*opencl.notes} or not all(e.is_finished for e in counts):
        gap = f"a process ended before its last operations were tested; {said}"
    elif not operations:
        gap = f"nothing was watched. {_WHAT_IS_WATCHED}"
    given = _given(counts, opencl)
    outcome = blocked(gap, *given, *escaped) if gap else warned(*given) if given else passed(said)
    return replace(outcome, metrics=figures)
