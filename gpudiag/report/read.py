"""Reading a report back: JSON, Markdown or HTML, as people save and paste them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from gpudiag.model.codec import DecodeError, decode
from gpudiag.model.report import SCHEMA_VERSION, Report
from gpudiag.report import embedded
from gpudiag.report.encoding import to_text

MOST_BYTES = 256 << 20  # a merged report takes about 7 MiB for 1,000 nodes
MOST_UNPACKED = 32 << 20
DEEPEST = 32
_START = re.compile(rf'\{{\s{{0,99}}"schema_version"\s*:|{embedded.BEGIN}')
# What a reply's quoting, or a CI log's time stamps, put before each line.
_PREFIX = re.compile(r"^(?:[ \t]{0,8}>)+ ?|^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_BASE64_LINE = re.compile(r"^\s+[A-Za-z0-9+/]{76}")
_MOST_TRIES = 200
_COMPARED = 2000  # characters of a possible quotation; the rest may have been cut from the output


class Unreadable(Exception):
    """A file holds no usable report. The message reads on from the file's name."""


class _Truncated(Unreadable):
    """Text starts as a report does, but is cut off or damaged."""


_Found = tuple[Report | Unreadable, str]  # a report or an error, and its source text


def read(data: bytes) -> Report:
    if len(data) > MOST_BYTES:
        raise Unreadable(f"is larger than the limit of {MOST_BYTES >> 20} MiB")
    text = to_text(data).strip()
    if not text:
        raise Unreadable("is empty")
    found = [(_report(document), source) for document, source in _documents(text)]
    if found[1:]:
        found = _without_quotations(found)
    reports: list[Report] = []
    for each, _ in found:
        if isinstance(each, _Truncated):
            raise each  # even beside a whole one: it may be the one that matters
        if isinstance(each, Report) and each not in reports:  # a reply may quote it again
            reports.append(each)
    problem = next((each for each, _ in found if isinstance(each, Unreadable)), None)
    if not reports:
        hint = "; give its JSON, Markdown or HTML form, with the folded report data"
        raise problem or Unreadable(f"holds no gpudiag report{hint}")
    if reports[1:]:
        raise Unreadable(f"holds {len(reports)} different reports; save one to a file of its own")
    return reports[0]


def _without_quotations(found: Sequence[_Found]) -> list[_Found]:
    """Drop what looks like a report, but is a program's output that the real report displays."""
    kept = list(found)
    for place, (report, _) in enumerate(found):
        if isinstance(report, Report):
            texts = (text for r in report.results for text in (r.output, *r.metrics.values()))
            output = _no_spaces(" ".join(map(str, texts)))
            for other in found[:place]:
                # A report that was cut to fit no longer holds all the output that it shows.
                unknowable = report.omitted and isinstance(other[0], Unreadable)
                if other in kept and (unknowable or _no_spaces(other[1])[:_COMPARED] in output):
                    kept.remove(other)
    return kept


def _no_spaces(text: str) -> str:
    return "".join(text.split())


def _documents(text: str) -> Iterator[tuple[Any, str]]:
    """Each JSON value that begins as a report does, or why it is unreadable; and its own text."""
    if text.startswith("{"):  # its keys may be in any order
        document, end = _parse(text, 0)
        yield document, text[:end]
        text = text[end:]
    text, position = _PREFIX.sub("", text), 0
    for _ in range(_MOST_TRIES):
        if not (start := _START.search(text, position)):
            return
        if start[0] == embedded.BEGIN:
            position = start.end()
            source = start[0] + "".join(_BASE64_LINE.findall(text[position : position + 99])[:1])
            try:
                unpacked = embedded.unpack(text[position:], MOST_UNPACKED)
                yield _parse(unpacked if unpacked.startswith("{") else "{}", 0)[0], source
            except embedded.Damaged as error:
                yield _Truncated(f"cannot be read: {error}"), source
        else:
            document, position = _parse(text, start.start())
            yield document, text[start.start() : position]
    if _START.search(text, position):
        raise Unreadable(f"has more than {_MOST_TRIES} places where a report seems to begin")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a number")


def _finite(text: str) -> float:
    return number if abs(number := float(text)) < 1e300 else _refuse(text[:20])


def _integer(text: str) -> int:
    return int(text) if len(text) < 100 else _refuse(text[:20])


def _parse(text: str, start: int) -> tuple[Any, int]:
    """Return the JSON value at `start` or an Unreadable, and the offset to search on from."""
    decoder = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite, parse_int=_integer)
    try:
        value, end = decoder.raw_decode(text, start)
    except RecursionError:
        return Unreadable(f"is nested deeper than the limit of {DEEPEST} levels"), len(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        kind = _Truncated if '"tool_version"' in text[start : start + 99] else Unreadable
        return kind(f"is cut off or damaged at {where}"), max(start + 1, error.pos)
    except ValueError as error:
        return Unreadable(f"is damaged: {error}"), len(text)
    level = [value]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        return Unreadable(f"is nested deeper than the limit of {DEEPEST} levels"), end
    return value, end


def _report(document: dict[str, Any] | Unreadable) -> Report | Unreadable:
    if isinstance(document, Unreadable):
        return document
    version = document.get("schema_version")
    if type(version) is not int or version < 1:
        return Unreadable("is JSON, but not a gpudiag report: it has no schema_version")
    if version > SCHEMA_VERSION:
        return Unreadable(
            f"has schema version {version}, and this gpudiag reads up to {SCHEMA_VERSION}; "
            "upgrade gpudiag"
        )
    try:
        return decode(Report, document)
    except DecodeError as error:
        return Unreadable(f"is not a valid gpudiag report: {error}")
