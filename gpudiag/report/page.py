"""Wrapped terminal text, with control characters escaped so that input cannot move the cursor."""

import re
import textwrap

import click

from gpudiag.report.formats import Look

_COLORS = {
    "pass": "green",
    "warn": "yellow",
    "fail": "red",
    "error": "magenta",
    "blocked": "magenta",
    "incomplete": "magenta",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_source(text: str) -> str:
    """Escape control characters, but keep a program's tabs, line ends and non-ASCII text."""
    return _CONTROL.sub(lambda match: printable(match[0]), text)


class Page:
    def __init__(self, look: Look) -> None:
        self.look = look
        self._lines: list[str] = []

    def add(self, text: str, *, lead: str = "", mark: str = "", wrap: bool = True) -> None:
        """Add `text` with a hanging indent after `lead`, and colour the word `mark` in `lead`."""
        lead, text = printable(lead), printable(text)
        room = max(30, self.look.width - len(lead))
        rows = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
        first, *rest = (rows if wrap else [text]) or [""]
        indent = " " * min(len(lead), self.look.width - room)
        if mark and self.look.color:
            before, _, after = lead.rpartition(mark)
            lead = before + click.style(mark, fg=_COLORS.get(mark.lower()), bold=True) + after
        self._lines += [(lead + first).rstrip(), *(indent + row for row in rest)]

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip("\n") + "\n"
