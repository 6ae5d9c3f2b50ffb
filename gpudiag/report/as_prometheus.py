"""The report for node_exporter's textfile collector."""

import contextlib
from collections import Counter

from gpudiag.model.report import Report, Verdict, parse_time
from gpudiag.report import summary
from gpudiag.report.formats import Look
from gpudiag.report.page import printable

_HELP = {
    "verdict": "1 for the verdict of the last run, and 0 for the others.",
    "last_run_timestamp_seconds": "When the last run started.",
    "run_duration_seconds": "How long the last run took.",
    "node_verdict": "1, with the verdict on a node of a merged report in the label.",
    "device_info": "A device, as one API sees it.",
    "check_status": "1, with the status of a check in the label.",
    "check_duration_seconds": "How long a check took.",
    "findings": "How many findings of one code a check gave.",
    "measurement": "A number that a check measured; the end of its name gives the unit.",
}


def _quoted(value: object) -> str:
    return '"' + printable(str(value or "")).replace("\\", "\\\\").replace('"', '\\"') + '"'


def render(report: Report, _look: Look) -> str:
    # Samples are keyed by their labels, since the collector refuses a file that repeats one.
    series: dict[str, dict[str, float]] = {name: {} for name in _HELP}

    def sample(metric: str, value: float, /, **labels: object) -> None:
        spelled = ",".join(f"{key}={_quoted(label)}" for key, label in labels.items())
        series[metric][f"{{{spelled}}}" if spelled else ""] = value

    for verdict in Verdict:
        sample("verdict", int(verdict is report.verdict), verdict=verdict)
    with contextlib.suppress(ValueError, OverflowError):
        sample("last_run_timestamp_seconds", parse_time(report.started_at).timestamp())
    sample("run_duration_seconds", report.duration_s)
    for node in report.nodes:
        if node.verdict:
            sample("node_verdict", 1, node=node.id, verdict=node.verdict)
    for d in report.devices:
        for key, number in d.measured.items():
            check, _, name = key.partition("@")[0].partition("/")
            sample("measurement", number, node=d.node, device=d.id, check=check, name=name)
        about = {"physical_id": d.physical_id, "kind": d.kind, "name": d.name, "uuid": d.uuid}
        sample("device_info", 1, node=d.node, device=d.id, **about, driver=d.driver)
    for result in report.results:
        where = {"node": result.node, "device": result.device, "check": result.check}
        where |= {"peer": result.peer} if result.peer else {}
        sample("check_status", 1, **where, status=summary.word(result))
        sample("check_duration_seconds", result.duration_s, **where)
        for code, count in Counter(finding.code for finding in result.findings).items():
            sample("findings", count, **where, code=code)
        for name, number in summary.numbers(result).items():
            sample("measurement", number, **where, name=name)

    lines = []
    for metric, samples in series.items():
        if metric == "node_verdict" and not samples:
            continue
        lines += [f"# HELP gpudiag_{metric} {_HELP[metric]}", f"# TYPE gpudiag_{metric} gauge"]
        lines += [f"gpudiag_{metric}{labels} {value}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
