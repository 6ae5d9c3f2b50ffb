"""The messages between the parent and a worker: one JSON value per line."""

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
    """Encode a message. The leading newline ends any stray output of a driver on the pipe."""
    return b"\n" + json.dumps(encode(message)).encode() + b"\n"
