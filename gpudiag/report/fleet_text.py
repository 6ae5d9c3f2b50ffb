"""A merged report on one screen, however many nodes it has."""

from gpudiag.model.report import Report
from gpudiag.report import summary, suspects
from gpudiag.report.device_lines import count_models
from gpudiag.report.formats import Look
from gpudiag.report.page import Page

_MODELS, _GROUPS_IN_FULL, _GROUPS = 2, 2, 6
_LONGEST_TEXT, _LONGEST_COMMAND = 220, 240


def _short(text: str, look: Look, most: int = _LONGEST_TEXT) -> str:
    return text if look.verbose or len(text) <= most else text[:most] + "..."


def render(report: Report, look: Look) -> str:
    page = Page(look)
    for count, model in count_models(report.devices)[: None if look.verbose else _MODELS]:
        page.add(model, lead=f"{count:,} x ")
    groups = summary.groups(report)
    for number, (heading, group) in enumerate(groups if look.verbose else groups[:_GROUPS]):
        first, in_full = group[0], look.verbose or number < _GROUPS_IN_FULL
        if in_full or number == _GROUPS_IN_FULL:
            page.gap()
        label = summary.label(first)
        page.add(_short(heading, look, 2 * look.width - 40), lead=f"{label} ", mark=label)
        for result in group if look.verbose else group[:1]:
            said = result.findings[0].message if result.findings else result.summary
            where = f"{summary.place(result)}: " if look.verbose or group[1:] else ""
            most = _LONGEST_TEXT if in_full else look.width - 5
            page.add(_short(where + said, look, most), lead="  ")
        if in_full and first.findings:
            page.add(_short(first.findings[0].action, look), lead="  Next: ")
    if not look.verbose and groups[_GROUPS:]:
        page.add(f"And {len(groups) - _GROUPS:,} more kinds of finding, which -v shows.")
    page.gap()
    for purpose, command in suspects.commands(report):
        if len(command) > _LONGEST_COMMAND and not look.verbose:
            command = "too many nodes for this screen; -v shows them"
        page.add(command, lead=f"{purpose}:".ljust(9), wrap=False)
    for note in (*suspects.caveats(report), *(report.gaps if look.verbose else ())):
        page.add(note)
    page.gap()
    verdict = report.verdict.upper()
    page.add(summary.conclusion(report), lead=f"{verdict}: ", mark=verdict)
    return str(page)
