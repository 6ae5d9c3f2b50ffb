"""What the parent and a worker say to each other: one JSON value to a line."""

import json
from dataclasses import dataclass
from typing import Any

from gpudiag.model.codec import encode
from gpudiag.model.strenum import StrEnum
from gpudiag.probe.bench import Bench

LEAVE = b"leave\n"  # in place of an order: exit at once, without the interpreter's clean-up
AT_EXIT = "the driver's exit handlers"


@dataclass(frozen=True)
class Order:
    probe: str  # "module:function"
    bench: Bench
    own_cache: str  # the folder for compiled kernels, or ""


@dataclass(frozen=True)
class Breadcrumb:
    call: str
    place: str


class ErrorKind(StrEnum):
    ABSENT = "absent"
    BLOCKED = "blocked"
    UNAVAILABLE = "unavailable"
    DRIVER = "driver"
    BUG = "bug"


@dataclass(frozen=True)
class Raised:
    cause: ErrorKind
    name: str  # of the vendor's error, or of the exception
    message: str


@dataclass(frozen=True)
class Answer:
    value: Any
    raised: Raised | None


def line(message: Order | Breadcrumb | Answer) -> bytes:
    """The first newline ends whatever a driver may have written to the wrong descriptor."""
    return b"\n" + json.dumps(encode(message)).encode() + b"\n"
