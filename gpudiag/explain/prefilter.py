"""The fast pass over a log, which finds the few lines that are worth a close look."""

import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gpudiag.explain.patterns import Finder, Hit, cues, squeeze, squeeze_lines
from gpudiag.explain.source import SOFT_BREAK

BEFORE, AFTER = 30, 8  # lines around a hit
LONGEST = 2000  # a longer line is taken in pieces
LOOKS_AT_A_MESSAGE = 8  # lines that differ only in numbers are one message; more are only counted
# A text that floods a log is no longer searched for once it has cost this much. A hit costs 1, and
# a close look 1 for every 100 bytes. So the time follows from the size of a log.
CREDIT = 20_000
_MARGIN = 8192  # bytes of lines before or after a hit
_MOST_MESSAGES = 50_000
_BLANK = re.compile(rb"\n+")
_NUMBERS = b"0123456789abcdef"
_NUMBER_AT_MOST = 22  # characters after its text, as in "Xid (" and "PCI:0000:41:00): 119"


@dataclass(frozen=True)
class Spot:
    line: int  # counted from 1
    before: list[bytes]
    own: bytes
    after: list[bytes]
    message: int


@dataclass(frozen=True)
class Repeats:
    message: int
    lines: list[bytes]  # squeezed


def _in_pieces(text: bytes) -> bytes:
    def pieces(line: bytes) -> bytes:
        return SOFT_BREAK.join(line[at : at + LONGEST] for at in range(0, len(line), LONGEST))

    return b"\n".join(map(pieces, text.split(b"\n")))


def _lines(text: bytes) -> list[bytes]:
    return text.replace(SOFT_BREAK, b"\n").split(b"\n")


class _Block:
    """Most blocks are only squeezed and searched, so all else is worked out when it is needed."""

    def __init__(self, before: bytes, text: bytes, after: bytes) -> None:
        self._before, self._text, self._after = before, text, after
        self._squeezed = squeeze_lines(text)
        self._joined = self._squeezed.replace(b"\n", b"")
        breaks = len(self._squeezed) - len(self._joined)
        self.line_count = text.count(b"\n") if SOFT_BREAK in text else breaks

    def search(self, finder: Finder) -> list[Hit]:
        hits = finder.find(self._joined + squeeze(self._after[:400]))
        return [hit for hit in hits if hit[1] < len(self._joined)]

    def _placed(self, hits: list[Hit]) -> Iterator[tuple[int, int, bytes, int]]:
        """Each hit's text, its line's index, that line squeezed, and where in it the hit ends."""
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
        """The lines in which hits start. Where a number is the message, it is part of the key."""
        lines: dict[int, tuple[int, bytes]] = {}
        numbers, numbered, ruled = dict[int, bytes](), cues().numbered, cues().ruled
        for text, index, line, end in self._placed(hits):
            if len(line) > LONGEST:
                self._text = _in_pieces(self._text)
                self._squeezed = squeeze_lines(self._text)
                return self.by_message(hits)
            if index not in lines or text not in ruled:  # a rule's texts are common in sound logs
                lines[index] = text, line
            if text in numbered:
                numbers[index] = line[end : end + _NUMBER_AT_MOST]
        groups: dict[tuple[int, bytes], dict[int, bytes]] = {}
        for index, (text, line) in lines.items():
            message = line.translate(None, _NUMBERS) + numbers.get(index, b"")
            groups.setdefault((text, message), {})[index] = line
        return groups

    @cached_property
    def _own_lines(self) -> list[bytes]:
        return _lines(self._text)

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((len(line) + 1 for line in self._own_lines), initial=0))

    def spot(self, index: int, lines_before: int, message: int) -> Spot:
        start, end = self._starts[index : index + 2]
        before = (self._before + self._text[max(0, start - _MARGIN) : start])[-_MARGIN:]
        after = (self._text[end : end + _MARGIN] + self._after)[:_MARGIN]
        return Spot(
            lines_before + self._text.count(b"\n", 0, start) + 1,
            _lines(_in_pieces(before))[-BEFORE - 1 : -1],
            self._own_lines[index],
            _lines(_in_pieces(after))[:AFTER],
            message,
        )


class Sieve:
    def __init__(self) -> None:
        self.line_count = 0
        self.muted: set[int] = set()  # the texts that are no longer searched for
        self._finder = cues().finder
        self._looks: Counter[int] = Counter()  # by message
        self._spent: Counter[int] = Counter()  # by text

    def sift(self, blocks: Iterable[bytes]) -> Iterator[Spot | Repeats]:
        before = b""
        for text, following in itertools.pairwise(itertools.chain(blocks, [b""])):
            block = _Block(before, text, following[:_MARGIN])
            if hits := block.search(self._finder):
                yield from self._sift_block(block, hits)
                self._mute_floods(hits)
            self.line_count += block.line_count
            before = text[-_MARGIN:]

    def _sift_block(self, block: _Block, hits: list[Hit]) -> Iterator[Spot | Repeats]:
        if len(self._looks) > _MOST_MESSAGES:
            self._looks.clear()
        looks, repeats = [], []
        for key, members in block.by_message(hits).items():
            message = hash(key)
            fresh = list(members)[: LOOKS_AT_A_MESSAGE - self._looks[message]]
            self._looks[message] += len(fresh)
            looks += [(index, key[0], message) for index in fresh]
            if rest := list(members.values())[len(fresh) :]:
                repeats.append(Repeats(message, rest))
        for index, text, message in sorted(looks):
            if self._spent[text] > CREDIT:
                continue
            spot = block.spot(index, self.line_count, message)
            self._spent[text] += sum(map(len, (*spot.before, spot.own, *spot.after))) // 100
            yield spot
        yield from repeats

    def _mute_floods(self, hits: list[Hit]) -> None:
        """Xids get ten times the credit: the one that matters often follows thousands of others."""
        for text, count in Counter(map(operator.itemgetter(0), hits)).items():
            self._spent[text] += count // 10 if text in cues().of_xids else count
        floods = {text for text, spent in self._spent.items() if spent > CREDIT}
        if floods != self.muted:
            self.muted, self._finder = floods, cues().finder_without(floods)
