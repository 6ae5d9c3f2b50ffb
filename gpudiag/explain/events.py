"""The failures in logs, with repeats folded."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from gpudiag.explain.context import passages
from gpudiag.explain.patterns import squeeze
from gpudiag.explain.prefilter import Repeats, Sieve
from gpudiag.explain.recognise import quote, recognise
from gpudiag.explain.source import Source
from gpudiag.knowledge.advice import Advice

# In a squeezed line: torchrun's, NCCL's and Open MPI's ways to name a rank; and srun's.
_RANK = re.compile(rb"\[(?:rank|default|1,)(\d{1,6})\]|rank[=_](\d{1,6})")
_LABEL, _IS_LABELLED = re.compile(rb"^(\d{1,6}):"), re.compile(rb" *\d{1,6}: ")
_MOST_RANKS = 20_000


@dataclass
class Event:
    """The first of its kind."""

    advice: Advice
    error: str | None
    file: str
    line: int
    quote: str
    near: str  # the lines around it
    labelled: bool  # as by `srun --label`
    count: int = 0
    ranks: set[int] = field(default_factory=set)

    def add(self, lines: Sequence[bytes]) -> None:
        for line in lines[: max(0, _MOST_RANKS - self.count)]:
            if rank := (_LABEL if self.labelled else _RANK).search(line, 0, 120):
                self.ranks.add(int(rank[rank.lastindex or 0]))
        self.count += len(lines)


class Events:
    def __init__(self) -> None:
        self._events: dict[Advice, Event] = {}
        self.line_count = 0
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Event]:
        """In the order of the logs."""
        return iter(self._events.values())

    def read(self, name: str, file: IO[bytes]) -> None:
        source, sieve = Source(file), Sieve()
        latest: dict[int, Event] = {}  # of each message
        for found in sieve.sift(source.blocks()):
            if isinstance(found, Repeats):
                if event := latest.get(found.message):
                    event.add(found.lines)
                continue
            for passage in passages(found):
                if match := recognise(passage):
                    if match.advice not in self._events:
                        first = Event(
                            match.advice,
                            match.error,
                            name,
                            found.line,
                            quote(passage, match),
                            passage.nears[0],
                            bool(_IS_LABELLED.match(found.own)),
                        )
                        self._events[match.advice] = first
                    latest[found.message] = self._events[match.advice]
                    latest[found.message].add([squeeze(found.own[:400])])
        self.line_count += sieve.line_count
        if sieve.muted:
            self.notes.append(
                f"{name} repeats some words so often that they were passed over from some point "
                "on, so counts may be low."
            )
        if source.cut_short:
            self.notes.append(
                f"{name} is damaged or cut short, and was read as far as line {sieve.line_count:,}."
            )
