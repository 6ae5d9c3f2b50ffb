"""Ever smaller copies of a report, each of which says what it lacks. The verdict is kept."""

from collections.abc import Iterator
from dataclasses import replace

from gpudiag.model.report import Node, Report
from gpudiag.report import summary
from gpudiag.report.excerpt import tail


def smaller_and_smaller(report: Report) -> Iterator[Report]:
    yield report
    said = report.omitted
    results = tuple(replace(r, output=tail(r.output, 300), series={}) for r in report.results)
    note = "Only the end of each worker's output is kept, and no series of samples."
    yield replace(report, results=results, omitted=(*said, note))

    results = tuple(replace(r, output="", findings=r.findings[:5]) for r in results)
    said += ("The workers' output, and findings after the fifth of a check, are left out.",)
    said += ("So are the series of samples.",) * any(r.series for r in report.results)
    yield (report := replace(report, results=results, omitted=said))

    worst_first = sorted(results, key=summary.rank)
    count = len(results)
    while count := count * 2 // 3:
        note = f"Only the worst {count:,} of {len(results):,} results are kept."
        yield replace(report, results=tuple(worst_first[:count]), omitted=(*said, note))
    yield Report(
        tool_version=report.tool_version[:40],
        command=(),
        started_at=report.started_at[:40],
        seed=report.seed,
        verdict=report.verdict,
        redacted=report.redacted,
        omitted=(*said[:-1][:3], "Everything but the verdict is left out."),
        nodes=(Node(""),),
        devices=(),
        results=(),
    )
