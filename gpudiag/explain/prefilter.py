"""The fast pass over a log, which finds the few lines that recognise.py must examine."""

import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gpudiag.explain.context import AFTER, BEFORE
from gpudiag.explain.patterns import Hit, LiteralMatcher, pattern_set, squeeze, squeeze_lines
from gpudiag.explain.source import MAX_LINE, SOFT_BREAK

_MAX_EXAMINED = 8  # lines per message, the rest are only counted; a message ignores its numbers
# A text that floods a log is no longer searched for once it has cost this much. A hit costs 1, and
# examining a line 1 for every 100 bytes of context. So the time is bounded by the size of the log.
BUDGET, _BYTES_PER_COST = 20_000, 100
_XID_HITS_PER_COST = 10  # the Xid that matters often follows thousands of others
_MARGIN = 8192  # bytes of context before or after a hit
_OVERLAP = 400  # bytes of the next block that are searched too, for a text that spans both
_MAX_MESSAGES = 50_000
_BLANK = re.compile(rb"\n+")
_HEX_DIGITS = b"0123456789abcdef"
_MAX_CODE_LENGTH = 22  # characters after its text, as in "Xid (" and "PCI:0000:41:00): 119"


@dataclass(frozen=True)
class HitLine:
    line: int  # counted from 1
    before: list[bytes]
    own: bytes
    after: list[bytes]
    message_id: int


@dataclass(frozen=True)
class Repeats:
    message_id: int
    lines: list[bytes]  # squeezed


def _break_long_lines(text: bytes) -> bytes:
    def pieces(line: bytes) -> bytes:
        return SOFT_BREAK.join(line[at : at + MAX_LINE] for at in range(0, len(line), MAX_LINE))

    return b"\n".join(map(pieces, text.split(b"\n")))


def _lines(text: bytes) -> list[bytes]:
    return text.replace(SOFT_BREAK, b"\n").split(b"\n")


class _Block:
    """A block of the log. Most have no hit, so lines and offsets are computed lazily."""

    def __init__(self, before: bytes, text: bytes, after: bytes) -> None:
        self._before, self._text, self._after = before, text, after
        self._squeezed = squeeze_lines(text)
        self._joined = self._squeezed.replace(b"\n", b"")
        breaks = len(self._squeezed) - len(self._joined)
        self.line_count = text.count(b"\n") if SOFT_BREAK in text else breaks

    def search(self, matcher: LiteralMatcher) -> list[Hit]:
        hits = matcher.find(self._joined + squeeze(self._after[:_OVERLAP]))
        return [hit for hit in hits if hit[1] < len(self._joined)]

    def _locate(self, hits: list[Hit]) -> Iterator[tuple[int, int, bytes, int]]:
        """Yield each hit's text id, line index, squeezed line, and end within that line."""
        # `index` line breaks lie up to `at`; the hits' positions count none.
        text, at, index = self._squeezed, -1, 0
        for number, start, end in sorted(hits, key=operator.itemgetter(1)):
            while at < start + index:
                at, index = start + index, index + text.count(b"\n", at + 1, start + index + 1)
                if at < start + index and (blank := _BLANK.match(text, at + 1)):
                    at, index = at + len(blank[0]), index + len(blank[0])
            first = text.rfind(b"\n", 0, at) + 1
            yield number, index, text[first : text.find(b"\n", at)], at - first + end - start

    def by_message(self, hits: list[Hit]) -> dict[tuple[int, bytes], dict[int, bytes]]:
        """Group the lines with hits by text id and message. Only error codes count as numbers."""
        lines: dict[int, tuple[int, bytes]] = {}
        numbers: dict[int, bytes] = {}
        numbered, structural = pattern_set().numbered_ids, pattern_set().structural_ids
        for text, index, line, end in self._locate(hits):
            if len(line) > MAX_LINE:
                self._text = _break_long_lines(self._text)
                self._squeezed = squeeze_lines(self._text)
                return self.by_message(hits)
            if index not in lines or text not in structural:  # those are common in healthy logs
                lines[index] = text, line
            if text in numbered:
                numbers[index] = line[end : end + _MAX_CODE_LENGTH]
        groups: dict[tuple[int, bytes], dict[int, bytes]] = {}
        for index, (text, line) in lines.items():
            message = line.translate(None, _HEX_DIGITS) + numbers.get(index, b"")
            groups.setdefault((text, message), {})[index] = line
        return groups

    @cached_property
    def _own_lines(self) -> list[bytes]:
        return _lines(self._text)

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((len(line) + 1 for line in self._own_lines), initial=0))

    def hit_line(self, index: int, lines_before: int, message: int) -> HitLine:
        start, end = self._starts[index : index + 2]
        before = (self._before + self._text[max(0, start - _MARGIN) : start])[-_MARGIN:]
        after = (self._text[end : end + _MARGIN] + self._after)[:_MARGIN]
        return HitLine(
            lines_before + self._text.count(b"\n", 0, start) + 1,
            _lines(_break_long_lines(before))[-BEFORE - 1 : -1],
            self._own_lines[index],
            _lines(_break_long_lines(after))[:AFTER],
            message,
        )


class Prefilter:
    def __init__(self) -> None:
        self.line_count = 0
        self.muted: set[int] = set()  # ids of the texts that are no longer searched for
        self._matcher = pattern_set().matcher
        self._examined: Counter[int] = Counter()  # lines examined, by message id
        self._spent: Counter[int] = Counter()  # cost so far, by text id

    def scan(self, blocks: Iterable[bytes]) -> Iterator[HitLine | Repeats]:
        before = b""
        for text, following in itertools.pairwise(itertools.chain(blocks, [b""])):
            block = _Block(before, text, following[:_MARGIN])
            if hits := block.search(self._matcher):
                yield from self._scan_block(block, hits)
                self._mute_floods(hits)
            self.line_count += block.line_count
            before = text[-_MARGIN:]

    def _scan_block(self, block: _Block, hits: list[Hit]) -> Iterator[HitLine | Repeats]:
        if len(self._examined) > _MAX_MESSAGES:
            self._examined.clear()
        to_examine, repeats = [], []
        for key, members in block.by_message(hits).items():
            message = hash(key)
            fresh = list(members)[: _MAX_EXAMINED - self._examined[message]]
            self._examined[message] += len(fresh)
            to_examine += [(index, key[0], message) for index in fresh]
            if rest := list(members.values())[len(fresh) :]:
                repeats.append(Repeats(message, rest))
        for index, text, message in sorted(to_examine):
            if self._spent[text] > BUDGET:
                continue
            hit = block.hit_line(index, self.line_count, message)
            size = sum(map(len, (*hit.before, hit.own, *hit.after)))
            self._spent[text] += size // _BYTES_PER_COST
            yield hit
        yield from repeats

    def _mute_floods(self, hits: list[Hit]) -> None:
        """Charge each text for its hits, and stop searching for those over the budget."""
        for text, count in Counter(map(operator.itemgetter(0), hits)).items():
            is_xid = text in pattern_set().xid_ids
            self._spent[text] += count // _XID_HITS_PER_COST if is_xid else count
        floods = {text for text, spent in self._spent.items() if spent > BUDGET}
        if floods != self.muted:
            self.muted, self._matcher = floods, pattern_set().matcher_without(floods)
