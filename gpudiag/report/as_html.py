"""The report as one page that needs no other file, and runs no script."""

import re
from pathlib import Path

import jinja2

from gpudiag.model.report import Report
from gpudiag.report import embedded, fleet_plots, plots, summary, suspects
from gpudiag.report.device_lines import describe_devices
from gpudiag.report.formats import Look
from gpudiag.report.page import printable, printable_source
from gpudiag.report.populations import populations

_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def _as_text(value: object) -> object:
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def _run_context(report: Report) -> dict[str, object]:
    def column(node: str, device: str | None) -> str:
        return (f"{node} " if report.nodes[1:] else "") + (device or "host")

    grid: dict[str, dict[str, int]] = {}
    for number, result in enumerate(report.results):
        grid.setdefault(result.title, {})[column(result.node, result.device)] = number
    return {
        "devices": describe_devices(report.devices),
        "columns": list(dict.fromkeys(column(r.node, r.device) for r in report.results)),
        "grid": grid,
        "plots": plots,
    }


def _fleet_context(report: Report) -> dict[str, object]:
    groups = populations(report.devices)
    return {
        "suspects": suspects,
        "shades": fleet_plots.SHADES,
        "tiles": fleet_plots.heat_map(report, groups),
        "histograms": list(map(fleet_plots.histogram, groups)),
    }


def render(report: Report, _look: Look) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(split_code=_CODE_SPAN.split, source=printable_source)
    page = templates.get_template("report.html.j2").render(
        report=report,
        summary=summary,
        **(_run_context if report.totals is None else _fleet_context)(report),
        data=embedded.plain(report),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
