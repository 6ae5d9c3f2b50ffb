"""A line among its neighbours: where its message starts and ends, and whether it is one."""

import re
from collections.abc import Iterator
from functools import cached_property

from gpudiag.explain.prefilter import AFTER, BEFORE, LONGEST, Spot
from gpudiag.explain.unescape import printed

# What CI services and launchers put before every line.
_PREFIX = re.compile(
    r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,20}Z |\[(?:rank|default)\d+\]:|\[\d\d:\d\d:\d\d\] )*"
)
_NEW_RECORD = re.compile(
    r"""\s\s | $ | [\[$*] | \d{4}-\d\d | [IWEF]\d{4}\s | [A-Z][a-z]{2}\s+\d+\s\d\d: | Traceback
    | (?:\w+\.)+_?[A-Z]\w*:(?:\s|$)
    | (?:[A-Z]\S{0,20}\s)?[\w.]{0,60}(?i:error|exception|warning)\w{0,20}:""",
    re.VERBOSE,
)
_WIDTHS, _USUAL_WIDTHS = range(20, 241), (40, 60, 72, 76, 78, 79, 80, 100, 120, 132, 160)
_NO_FAILURE = re.compile(
    r"""^\W{0,40}(?:-+>\s*\d+\s|❱|\d+\s+[│|]\s)
    | ^[\s>\d]*(?:assert|except|elif|case|if)\s(?!.*(?i:error|failed):\s)
    | ^\s*\$\s.*grep
    | \braise\s[\w.]+\((?!.*(?:Error|Exception):\s)
    | \b(?:PASSED|SKIPPED|XFAIL)\b | \[\s+(?:OK|RUN)\s+\] | \.\.\.\sok$""",
    re.VERBOSE,
)
_STRING = re.compile(r'\s\s+f?"(?!.*(?i:error)\w*:)[^"]*"\W*$')
_ARROW, _NUMBERED = re.compile(r"-+>\s*\d+\s"), re.compile(r"\s+\d+\s")


def _start(line: str) -> str:
    return re.sub(r"\d", "", line[:24])[:10]


class Passage:
    def __init__(self, lines: list[str], widths: list[int], index: int) -> None:
        """`lines` have lost their prefixes, which `widths` still count."""
        self.lines, self.index, self.own = lines, index, lines[index]
        self._widths, self._near = widths, slice(max(0, index - 8), None)
        self._width = max(widths[self._near])

    @cached_property
    def nears(self) -> list[str]:
        """All its lines; and again with those that fill a terminal joined to the next."""
        both = zip(self.lines, self._widths, strict=True)
        unwrapped = "".join(line + "\n" * (width != self._width) for line, width in both)
        return ["\n".join(self.lines), *[unwrapped] * (self._width in _WIDTHS)]

    @cached_property
    def is_wrapped(self) -> bool:
        """Any log has a longest line. A wrapped one has several unlike ones about as long."""
        both = zip(self.lines[self._near], self._widths[self._near], strict=True)
        full = {_start(line) for line, width in both if width > self._width - 8}
        return len(full) > 1 or self._width in _USUAL_WIDTHS

    def _wraps(self, index: int) -> bool:
        """Whether the next line goes on with this one, whose next word would not have fitted."""
        if not 0 <= index < len(self.lines) - 1:
            return False
        line, following = self.lines[index : index + 2]
        if self._widths[index] == LONGEST:
            return True
        if self._widths[index] + 1 + len(following.partition(" ")[0]) <= self._width:
            return False
        ended = line.endswith((".", "!")) and self._widths[index] < self._width
        # Where a terminal cuts within a word, the rest can look like anything.
        cut = self._widths[index] == self._width in _USUAL_WIDTHS and following[:1].strip()
        if ended or (_NEW_RECORD.match(following) and not cut) or _start(line) == _start(following):
            return False
        unfinished = line.endswith((":", ",", "=", "_", " ")) or not following[0].isupper()
        return self._width in _WIDTHS and (unfinished or self.is_wrapped)

    @cached_property
    def extent(self) -> range:
        """The lines of its message."""
        first = last = self.index
        most = 1 if len(self.own) > _WIDTHS.stop else 6
        while self.index - first < most and self._wraps(first - 1):
            first -= 1
        while last - self.index < most and self._wraps(last):
            last += 1
        return range(first, last + 1)

    @cached_property
    def readings(self) -> list[str]:
        """Its message. A terminal wraps within a word, and other programs between two."""
        parts = [self.lines[index] for index in self.extent]
        return list(dict.fromkeys((" ".join(parts), "".join(parts))))

    @property
    def only_quotes(self) -> bool:
        """In source code and in the name of a test, a message can stand with no failure."""
        first = self.extent.start
        before = self.lines[first - 1] if first else ""
        column = before.find('File "')
        in_a_list = before.rstrip().endswith(("[", '",'))  # of JSON, not of a call's arguments
        return bool(
            (column >= 0 and self.lines[first][column : column + 2] == "  ")
            or _NO_FAILURE.search(self.readings[0])
            or (_STRING.match(self.own) and not in_a_list)
            or (_NUMBERED.match(self.own) and any(map(_ARROW.match, self.lines)))
        )


def passages(spot: Spot) -> Iterator[Passage]:
    """One for each line that the spot's own line turns out to hold."""
    before, own, after = map(printed, (spot.before, [spot.own], spot.after))
    whole = [*before, *own, *after]
    lines, widths = [_PREFIX.sub("", line, count=1) for line in whole], list(map(len, whole))
    for index in range(len(before), len(before) + len(own)):
        first, end = max(0, index - BEFORE), index + AFTER + 1
        yield Passage(lines[first:end], widths[first:end], index - first)
