"""Ever smaller copies of a report. Each keeps the verdict, and lists its cuts in `omitted`."""

from collections.abc import Iterator
from dataclasses import replace

from gpudiag.model.report import Node, Report
from gpudiag.report import summary
from gpudiag.report.excerpt import tail


def smaller_copies(report: Report) -> Iterator[Report]:
    yield report
    if summary.reproducers(report):
        results = tuple(
            replace(r, metrics={k: v for k, v in r.metrics.items() if k != summary.REPRODUCER})
            for r in report.results
        )
        note = "The reproducer is left out of the report data."
        yield (report := replace(report, results=results, omitted=(*report.omitted, note)))

    notes = report.omitted
    results = tuple(replace(r, output=tail(r.output, 300), series={}) for r in report.results)
    note = "Only the end of each worker's output is kept, and no series of samples."
    yield replace(report, results=results, omitted=(*notes, note))

    results = tuple(replace(r, output="", findings=r.findings[:5]) for r in results)
    notes += ("The workers' output, and findings after the fifth of a check, are left out.",)
    if any(result.series for result in report.results):
        notes += ("So are the series of samples.",)
    yield (report := replace(report, results=results, omitted=notes))

    worst_first = sorted(results, key=summary.rank)
    count = len(results)
    while count := count * 2 // 3:
        note = f"Only the worst {count:,} of {len(results):,} results are kept."
        yield replace(report, results=tuple(worst_first[:count]), omitted=(*notes, note))
    yield Report(
        tool_version=report.tool_version[:40],
        command=(),
        started_at=report.started_at[:40],
        seed=report.seed,
        verdict=report.verdict,
        redacted=report.redacted,
        omitted=(*notes[:-1][:3], "Everything but the verdict is left out."),
        nodes=(Node(""),),
        devices=(),
        results=(),
    )
