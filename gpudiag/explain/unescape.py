"""Undo JSON escaping, quoting and box drawing, to recover the lines that a program printed."""

import json
import re
from collections.abc import Iterator

from gpudiag.explain.source import MAX_LINE
from gpudiag.report import colours

_SPELLED_COLOUR = re.compile(colours.SPELLED.encode())
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|[nrt"'/\\])""")
_ESCAPED = {"n": "\n", "r": "\n", "t": " "}
_WINDOWS_PATH = re.compile(r"\b[A-Z]:\\(?!\\)")
_QUOTING = re.compile(r"^(?:> ?)+")
_FRAME = "│┃"


def _strings(value: object, depth: int = 8) -> Iterator[str]:
    if isinstance(value, str):
        yield value.removesuffix("\n")
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            if key not in ("stream", "time"):  # Docker's own
                yield from _strings(item, depth - 1)
    elif isinstance(value, list) and depth:
        for item in value:
            yield from _strings(item, depth - 1)


def _unescaped(line: str) -> str:
    if line.startswith('{"'):
        try:
            return "\n".join(_strings(json.loads(line)))
        except (ValueError, RecursionError):
            pass
    quoted = len(line) >= MAX_LINE or "'" in line or '"' in line
    if "\\" not in line or not quoted or _WINDOWS_PATH.search(line):
        return line
    text = _ESCAPE.sub(
        lambda m: chr(int(m[1][1:], 16)) if m[1][1:] else _ESCAPED.get(m[1], m[1]), line
    )
    return text.removesuffix("\n")


def _unframed(line: str) -> str:
    line = _QUOTING.sub("", line).replace("\N{NO-BREAK SPACE}", " ")
    return line[2:].rstrip(_FRAME).rstrip() if line.startswith(tuple(_FRAME)) else line


def printed(lines: list[bytes]) -> list[str]:
    if not lines:
        return []
    text = _SPELLED_COLOUR.sub(b"", b"\n".join(lines)).decode(errors="replace")
    return [_unframed(part) for line in text.split("\n") for part in _unescaped(line).split("\n")]
