"""The NVIDIA driver's error reports in the kernel's log: a GPU's Xids, and an NVSwitch's SXids."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpudiag.host.tree import Tree

# A record of /dev/kmsg is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT". A priority above 7 was
# written by a program, not by the kernel.
_RECORD = re.compile(rb"(?m)^([0-7]),(\d+),(\d+),[^;\n]*;(.*)")
_XID = re.compile(
    rb"(?i)NVRM: Xid \((?:PCI:)?([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})[^)]*\): (\d+)"
)
# The lines that the lookahead leaves out give details of an error that has a line of its own.
_SXID = re.compile(
    rb"(?i)nvidia-nvswitch\d*: SXid \(PCI:([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})[^)]*\): "
    rb"(\d+), (?!Severity \d|Data \{|NVSWITCH Temperature)(Fatal\b)?"
)
_ADDRESS = re.compile(rb"faulted @ 0x([0-9a-f]{1,8})_([0-9a-f]{8})")
_MOST_READS = 1 << 20


@dataclass(frozen=True)
class Xid:
    number: int
    slot: str  # the GPU's PCI address, without its function
    sequence: int  # the log's sequence number for the latest occurrence
    uptime_s: float
    count: int
    address: int | None = None  # the faulting page, if the latest occurrence names one


@dataclass(frozen=True)
class SXid:
    number: int
    slot: str  # the NVSwitch's PCI address, without its function
    fatal: bool  # as the driver logged it; one number can come both ways
    sequence: int
    uptime_s: float
    count: int


def _blocks(descriptor: int) -> Iterator[bytes]:
    for _ in range(_MOST_READS):  # the log may grow as fast as it is read
        try:
            block = os.read(descriptor, 1 << 20)
        except BrokenPipeError:  # the record was overwritten, and the next read goes on after it
            continue
        except BlockingIOError:
            return
        if not block:
            return
        yield block


def _records(tree: Tree) -> Iterator[tuple[int, float, bytes]]:
    """Yield each record's sequence number, uptime and text."""
    descriptor = os.open(tree.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
    try:
        for block in _blocks(descriptor):
            for record in _RECORD.finditer(block):
                yield int(record[2]), int(record[3]) / 1e6, record[4]
    finally:
        os.close(descriptor)


def _number_and_slot(line: re.Match[bytes]) -> tuple[int, str]:
    domain, bus, device = (int(part, 16) for part in line.groups()[:3])
    return int(line[4]), f"{domain:04x}:{bus:02x}:{device:02x}"


def read(tree: Tree) -> tuple[tuple[Xid, ...], tuple[SXid, ...]]:
    """Return one entry for each device and error. Raises OSError if the log is unreadable."""
    of_gpus: dict[tuple[int, str], Xid] = {}
    of_switches: dict[tuple[int, str, bool], SXid] = {}
    for sequence, uptime_s, text in _records(tree):
        if line := _XID.match(text):
            xid = _number_and_slot(line)
            count = of_gpus[xid].count + 1 if xid in of_gpus else 1
            at = _ADDRESS.search(text)
            address = int(at[1] + at[2], 16) if at else None
            of_gpus[xid] = Xid(*xid, sequence, uptime_s, count, address)
        elif line := _SXID.match(text):
            sxid = *_number_and_slot(line), bool(line[5])
            count = of_switches[sxid].count + 1 if sxid in of_switches else 1
            of_switches[sxid] = SXid(*sxid, sequence, uptime_s, count)
    return tuple(of_gpus.values()), tuple(of_switches.values())
