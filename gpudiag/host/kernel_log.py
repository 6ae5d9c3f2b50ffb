"""The Xids in the kernel's log: the NVIDIA driver's reports of what went wrong on a GPU."""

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


def xids(tree: Tree) -> tuple[Xid, ...]:
    """Return one Xid for each GPU and Xid number. Raises OSError if the log is unreadable."""
    found: dict[tuple[int, str], Xid] = {}
    descriptor = os.open(tree.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
    try:
        for record in (each for block in _blocks(descriptor) for each in _RECORD.finditer(block)):
            if xid := _XID.match(record[4]):
                slot = "{:04x}:{:02x}:{:02x}".format(*(int(part, 16) for part in xid.groups()[:3]))
                key = int(xid[4]), slot
                count = found[key].count + 1 if key in found else 1
                at = _ADDRESS.search(record[4])
                address = int(at[1] + at[2], 16) if at else None
                found[key] = Xid(*key, int(record[2]), int(record[3]) / 1e6, count, address)
    finally:
        os.close(descriptor)
    return tuple(found.values())
