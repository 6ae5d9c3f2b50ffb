"""What the agents wrote: see agent/journal.py."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpudiag.model.codec import decode
from gpudiag.model.strenum import StrEnum

Place = tuple[str, int]
Pointer = tuple[int, int, int]  # where it stands, which buffer, and how far into that


class Kind(StrEnum):
    ERROR = "error"  # from the driver, or a signal
    CANARY = "canary"
    FREED = "freed"  # seen before the launch
    REFUSED = "refused"


@dataclass(frozen=True)
class Buffer:
    address: int
    size: int
    guard: str
    span: tuple[int, int]  # of the addresses that are nearer to it than to any other
    allocated: Place | None = None
    freed: Place | None = None
    data: str | None = None  # the file of its snapshot
    pointers: tuple[Pointer, ...] = ()


@dataclass(frozen=True)
class Argument:
    bytes: str = ""  # in hexadecimal
    pointers: tuple[Pointer, ...] = ()
    local: int = 0
    name: str | None = None


@dataclass(frozen=True)
class Limits:
    threads: int
    block: tuple[int, ...]
    shared: int
    grid: tuple[int, ...] = ()
    kernel_threads: int | None = None
    static_shared: int | None = None
    dynamic_shared: int | None = None  # what the kernel has opted in to
    registers: int | None = None
    wide_clusters: int | None = None  # whether it has opted in to those that are not portable
    resident_blocks: int | None = None  # how many the device can run at once
    required_block: tuple[int, ...] = ()


@dataclass(frozen=True)
class Launch:
    api: str
    kernel: str
    module: str | None  # the file of its cubin or source
    arguments: tuple[Argument, ...]
    buffers: tuple[Buffer, ...]
    block: tuple[int, ...]
    limits: Limits | None = None  # only of one that was refused
    # CUDA
    grid: tuple[int, ...] = ()
    shared: int = 0
    cooperative: bool = False
    cluster: tuple[int, ...] = ()
    # OpenCL
    threads: tuple[int, ...] = ()
    offset: tuple[int, ...] = ()
    options: str = ""
    device: str = ""
    python_path: str = ""
    folder: str = ""


@dataclass(frozen=True)
class Fault:
    kind: Kind
    time: float
    pid: int
    error: str = ""
    launch: Launch | None = None
    library: str | None = None  # whose kernel it is, if not the user's
    place: Place | None = None
    in_graph: bool = False
    culprit: Buffer | None = None
    offset: int | None = None
    in_padding: bool = False  # a write that any kernel may have made, and that would do no harm
    address: int | None = None
    blocks: tuple[Buffer, ...] = ()  # all that are fenced
    device: str | None = None  # the UUID


@dataclass(frozen=True)
class PaddingWrite:
    """A write into a buffer's usual padding, by no kernel of the user's."""

    buffer: Buffer
    offset: int


@dataclass
class EventLog:
    faults: list[Fault] = field(default_factory=list)  # the earliest first
    spills: list[PaddingWrite] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)  # details, by code
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def fault(self) -> Fault | None:
        """A refused launch leaves the program running, so any other comes before it."""
        return min(self.faults, key=lambda each: each.kind is Kind.REFUSED, default=None)


def _events(path: Path) -> list[dict[str, Any]]:
    """A process may be killed in the middle of a line."""
    whole = path.read_bytes().split(b"\n")[:-1]
    return [json.loads(line) for line in whole]


def read(folder: Path) -> EventLog:
    heard = EventLog()
    for path in folder.glob("*.jsonl"):
        events = _events(path)
        try:
            heard.counts.update(json.loads(path.with_suffix(".totals").read_bytes()))
        except (OSError, ValueError):
            if any(event["event"] == "fencing" for event in events):
                heard.gaps["cut-short"] = ""
        for event in events:
            if event["event"] == "gap":
                heard.gaps.setdefault(event["code"], event["detail"])
            elif event["event"] == "spill":
                heard.spills.append(decode(PaddingWrite, event))
            elif event["event"] == "fault":
                heard.faults.append(decode(Fault, {**event, "pid": int(path.stem)}))
    heard.faults.sort(key=lambda fault: fault.time)
    return heard
