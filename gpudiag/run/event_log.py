"""Read the events that the agents wrote."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gpudiag.inject.events import EVENTS, CoverageGap, Fault, FenceStarted, PaddingWrite
from gpudiag.model.codec import decode


@dataclass
class EventLog:
    faults: list[Fault] = field(default_factory=list)  # the earliest first
    padding_writes: list[PaddingWrite] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)  # details, by code
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def fault(self) -> Fault | None:
        """A refused launch leaves the program running, so any other fault comes before it."""
        return min(self.faults, key=lambda each: each.kind == "refused", default=None)


def read(folder: Path) -> EventLog:
    log, timed = EventLog(), list[tuple[float, object]]()
    for path in folder.glob("*.jsonl"):
        lines = map(json.loads, path.read_bytes().split(b"\n")[:-1])  # the last may be cut off
        events = [(line["time"], decode(EVENTS[line["event"]], line)) for line in lines]
        timed += events
        try:
            log.counts.update(json.loads(path.with_suffix(".totals").read_bytes()))
        except (OSError, ValueError):
            if any(isinstance(event, FenceStarted) for _, event in events):
                log.gaps["cut-short"] = ""
    for _, event in sorted(timed, key=lambda each: each[0]):
        if isinstance(event, CoverageGap):
            log.gaps.setdefault(event.code, event.detail)
        elif isinstance(event, PaddingWrite):
            log.padding_writes.append(event)
        elif isinstance(event, Fault):
            log.faults.append(event)
    return log
