"""The report for a bug tracker: verdict and findings first, the rest folded, the JSON last."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from gpudiag.model.report import Report
from gpudiag.model.result import Result
from gpudiag.model.wording import counted
from gpudiag.report import embedded, summary, suspects
from gpudiag.report.device_lines import count_models, describe_devices
from gpudiag.report.formats import Look
from gpudiag.report.page import printable, printable_source
from gpudiag.report.shrink import smaller_copies

# In bytes. GitHub allows 65,536 characters; the rest is for CRLF and the reporter's own words.
LIMIT = 60_000
_FINDINGS, _REPRODUCERS, _STORY, _DEVICES, _LEAST_DATA = 14_000, 26_000, 7_000, 3_000, 12_000
_TABLES = (9_000, 3_000, 0)  # for each folded table, which gives way to a reproducer
_LONGEST_TEXT, _OUTPUT_LINES = 600, 12


def render(report: Report, _look: Look) -> str:
    for table_bytes in _TABLES:
        visible = "\n\n".join(_sections(report, table_bytes))
        if (room := LIMIT - len(visible.encode()) - 1000) >= _LEAST_DATA:
            break
    data, note = _data(report, room)
    title = "Report data, for <code>gpudiag report show</code> and <code>diff</code>"
    return "\n\n".join(filter(None, (visible, note, _folded(title, data)))) + "\n"


def _data(report: Report, room: int) -> tuple[str, str]:
    if len(text := embedded.plain(report)) <= room:
        return f"```json\n{text}\n```", ""
    for smaller in smaller_copies(report):
        if len(text := embedded.packed(smaller)) <= room:
            break
    cut = " ".join(smaller.omitted[len(report.omitted) :])
    return f"```\n{text}\n```", cut and f"**Cut to fit:** {cut} Attach the JSON report for all."


def _sections(report: Report, table_bytes: int) -> Iterator[str]:
    yield f"## gpudiag: {report.verdict.upper()}"
    mark = summary.failure_fingerprint(report)
    yield _text(summary.conclusion(report)) + (f" Fingerprint: **{_text(mark)}**" if mark else "")
    troubles = itertools.starmap(_trouble, summary.groups(report))
    yield from _as_many_as_fit(list(troubles), _FINDINGS, "group")
    scripts = itertools.starmap(_reproducer, summary.reproducers(report))
    yield from _as_many_as_fit(list(scripts), _REPRODUCERS, "reproducer")
    story = [_story_part(*part) for result in report.results for part in summary.story(result)]
    yield from _as_many_as_fit(story, _STORY, "paragraph")
    if report.totals is not None:
        yield from _fleet_sections(report, table_bytes)
        return
    if devices := describe_devices(report.devices):
        yield _table(("Device", "What", "Driver"), devices, _DEVICES)
    if report.results:
        yield _table(("Family", "Worst", "Checks"), summary.families(report.results), 2000)
    yield f"gpudiag {_text(report.tool_version[:40])}, {_text(report.started_at[:40])}. To rerun:"
    yield _fenced(summary.rerun(report)[:1000])
    facts = [row for node in report.nodes for row in summary.flatten(node.environment).items()]
    yield _folded("Environment", _table(("Fact", "Value"), facts, table_bytes))
    yield _folded("All checks", _results(report, table_bytes))


def _fleet_sections(report: Report, table_bytes: int) -> Iterator[str]:
    for purpose, command in suspects.commands(report):
        fits = len(command) <= _DEVICES
        yield f"**{purpose}:**\n\n" + (_fenced(command) if fits else "Too many nodes to list here.")
    yield from map(_text, suspects.caveats(report))
    models = [(f"{count:,}", model) for count, model in count_models(report.devices)]
    yield _table(("Count", "Device"), models, _DEVICES)
    yield _fenced(summary.rerun(report)[:1000])
    yield _folded("What did not pass", _results(report, table_bytes))


def _results(report: Report, budget: int) -> str:
    merged = report.totals is not None
    rows = (
        (r.title, summary.place(r) if merged else r.device or "host", summary.word(r), r.summary)
        for r in sorted(report.results, key=summary.rank)
    )
    return _table(("Check", "Where" if merged else "Device", "Result", "Summary"), rows, budget)


def _reproducer(result: Result, script: str) -> str:
    usage = "Save it as `repro.py`, and run `python repro.py`."
    code = _code_block(printable_source(script).removesuffix("\n"), "python")
    return _folded("Reproducer", f"{usage}\n\n{code}\n\n{_with_code(result.summary)}")


def _story_part(title: str, text: str, verbatim: bool) -> str:
    lines = (line[:160] for line in text.splitlines()[-_OUTPUT_LINES:])
    if verbatim:
        return f"**{title}:**\n\n{_fenced(*lines)}"
    return f"**{title}:** " + _text(" ".join(text.splitlines()))


def _trouble(heading: str, group: Sequence[Result]) -> str:
    first = group[0]
    parts = [f"### {summary.label(first)} {_text(heading)}"]
    said = [
        f"- {_with_code(finding.message)}\n  **Next:** {_with_code(finding.action)}"
        + (f"\n  **Accepted:** {_text(finding.accepted)}" if finding.accepted else "")
        for finding in first.findings
    ]
    parts += _as_many_as_fit(said, 4000, "finding") or [_text(first.summary)]
    if first.rerun:
        parts.append(_fenced(first.rerun[:1000]))
    if lines := first.output.splitlines()[-_OUTPUT_LINES:]:
        parts.append(_folded("The end of its output", _fenced(*(line[:160] for line in lines))))
    return "\n\n".join(parts)


def _count_that_fit(parts: Sequence[str], budget: int) -> int:
    for count, part in enumerate(parts):
        budget -= len(part.encode()) + 2
        if budget < 0:
            return count
    return len(parts)


def _cut(count: int, noun: str) -> str:
    return f"**Cut to fit:** {counted(count, f'more {noun}')}; see the report data."


def _as_many_as_fit(parts: Sequence[str], budget: int, noun: str) -> list[str]:
    count = _count_that_fit(parts, budget)
    return [*parts[:count], *([_cut(len(parts) - count, noun)] if parts[count:] else [])]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], budget: int) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    count = _count_that_fit(lines, budget)
    table = "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines[:count]])
    return table + (f"\n\n{_cut(len(lines) - count, 'row')}" if lines[count:] else "")


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + " [cut]"


def _text(text: str) -> str:
    """Escape the text so that it is no markup, mentions no person and links no issue."""
    text = printable(_shortened(text)).strip()
    text = re.sub(r"[\\`*\[\]<>|&~$!]|(?<!\w)_+|_+(?![^\W_])", _escaped, text)
    text = re.sub(r"^(\d*)([-+=.)#])(?=[-=# ]|$)", r"\1\\\2", text)  # a list or a heading
    return re.sub(r"([@#])(?=\w)", r"\1&#8203;", text)


def _with_code(text: str) -> str:
    """Names and commands in backticks stay code, if they are made of harmless characters only."""
    parts = re.split(r" (`[\w./=\[\]-][\w ./=\[\]-]{0,80}`)", " " + _shortened(text))
    spaced = (
        (" " if n % 2 or part.startswith(" ") else "") + (part if n % 2 else _text(part))
        for n, part in enumerate(parts)
    )
    return "".join(spaced).strip()


def _escaped(match: re.Match[str]) -> str:
    return "".join("\\" + character for character in match[0])


def _fenced(*lines: str) -> str:
    return _code_block("\n".join(map(printable, lines)))


def _code_block(body: str, language: str = "") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", body))]) + "`"
    return f"{fence}{language}\n{body}\n{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
