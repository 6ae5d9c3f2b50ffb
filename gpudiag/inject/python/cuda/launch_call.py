"""One launch, read from the driver's own arguments: its sizes, and the buffers that it is given."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

from ....launch.record import FRAMEWORK_ALIGNMENT, Argument, BufferSpec, Launch, Pointer
from ...events import LaunchRecord
from ..event_writer import EventWriter
from . import driver
from .blocks import Block
from .callbacks import BYTES, INTS, WORDS
from .kernels import LaunchedKernel

PLAIN, EXTENDED, COOPERATIVE = "plain", "extended", "cooperative"
MOST_SNAPSHOT = 8 << 30
_NEAR = 16 << 20
_LARGEST_TABLE = 4096  # a small buffer may hold pointers to others
_BUFFER_POINTER, _COOPERATIVE, _CLUSTER = 1, 2, 4  # a key of `extra`, and two launch attributes
Find = Callable[[int, bool], "Block | None"]  # an address, and whether to ask the driver too
Call = tuple[str, tuple[int, ...], bytes, list[bytes]]  # form, sizes, attributes and arguments
_ATTRIBUTE = struct.Struct("I4x3I52x")  # CUlaunchAttribute: its id, and the start of its value
_SIZES = struct.Struct("7I").unpack_from


def read_call(kernel: LaunchedKernel, form: str, at: int) -> Call:
    """Copy the driver's arguments, which are at word `at`. This runs at every launch."""
    if form is EXTENDED:
        configuration, values, extra = WORDS[at], WORDS[at + 2], WORDS[at + 3]
        first, count = WORDS[(configuration >> 3) + 5], INTS[(configuration >> 2) + 12]
        sizes, attributes = (
            _SIZES(BYTES, configuration),
            BYTES[first : first + _ATTRIBUTE.size * count].tobytes(),
        )
    else:
        values, extra = WORDS[at + 6], WORDS[at + 7] if form is PLAIN else 0
        sizes, attributes = _SIZES(BYTES, 8 * at + 8), b""
    arguments, values, extra = [], values >> 3, extra >> 3
    for _, size in kernel.layout if values else ():
        arguments.append(BYTES[WORDS[values] : WORDS[values] + size].tobytes())
        values += 1
    while extra and WORDS[extra]:
        if WORDS[extra] == _BUFFER_POINTER:
            packed = BYTES[WORDS[extra + 1] :]
            arguments = [packed[offset : offset + size].tobytes() for offset, size in kernel.layout]
        extra += 2
    return form, sizes, attributes, arguments


def _words(data: bytes) -> Iterator[tuple[int, int]]:
    whole = memoryview(data)[: len(data) // 8 * 8].cast("Q")
    return ((8 * number, word) for number, word in enumerate(whole) if 0 < word >> 32 < 1 << 25)


class LaunchCall:
    def __init__(self, kernel: LaunchedKernel, call: Call, find: Find) -> None:
        self.kernel, self._find = kernel, find
        form, self._sizes, attributes, arguments = call
        self._options: dict[str, Any] = {"cooperative": form == COOPERATIVE}
        for which, *value in _ATTRIBUTE.iter_unpack(attributes):
            if which == _COOPERATIVE:
                self._options["cooperative"] = bool(value[0])
            elif which == _CLUSTER:
                self._options["cluster"] = tuple(value)
        self.blocks: list[Block] = []
        self._arguments = [(data, self._pointers(data, alone=len(data) == 8)) for data in arguments]
        self._saved: dict[int, memoryview] = {}
        self._tables: dict[int, list[Pointer]] = {}

    def _pointers(self, data: bytes, *, alone: bool = False) -> list[Pointer]:
        """A word that is an address in a buffer is taken for a pointer, in a struct too.

        Two small integers can look like an address near one, so only a whole argument may miss.
        """
        pointers, slack = [], _NEAR if alone else 0
        for at, word in _words(data):
            block = self._find(word, not self.kernel.library)
            if block and -slack <= word - block.address <= block.size + slack:
                known = (n for n, each in enumerate(self.blocks) if each.start == block.start)
                if (number := next(known, len(self.blocks))) == len(self.blocks):
                    self.blocks.append(block)
                pointers.append((at, number, word - block.address))
        return pointers

    def snapshot(self, arena: Arena, stream: int) -> None:
        """The copies come before the kernel in its stream, so they are whole if it faults."""
        for number, block in enumerate(self.blocks):  # which grows, by what tables point to
            if block.size <= _LARGEST_TABLE and not block.reuse_from and not self.kernel.library:
                table = ctypes.create_string_buffer(block.size)
                driver.call("cuMemcpyDtoHAsync_v2", table, block.address, block.size, stream)
                driver.call("cuStreamSynchronize", stream)
                self._tables[number] = self._pointers(table.raw)
        room, wanted = MOST_SNAPSHOT, []
        for number, block in sorted(enumerate(self.blocks), key=lambda each: each[1].size):
            if not block.reuse_from and (room := room - block.size) >= 0:
                wanted.append((number, block))
        pinned, at = arena.of(sum(block.size for _, block in wanted)), 0
        for number, block in wanted:
            copy = pinned.address + at, block.address, block.size, stream
            if not driver.attempt("cuMemcpyDtoHAsync_v2", *copy):
                self._saved[number] = memoryview(pinned.data)[at : at + block.size]
            at += block.size

    def record(self, events: EventWriter, image: bytes | None) -> LaunchRecord:
        allocations = tuple(block.allocation(events.settings.edge) for block in self.blocks)
        buffers = (
            BufferSpec(
                each.size,
                math.gcd(each.address, FRAMEWORK_ALIGNMENT),
                each.guard,
                events.keep(self._saved[number]) if number in self._saved else None,
                tuple(self._tables.get(number, ())),
            )
            for number, each in enumerate(allocations)
        )
        launch = Launch(
            "cuda",
            self.kernel.symbol,
            events.keep(image, "cubin") if image else None,
            arguments=tuple(Argument(data.hex(), tuple(found)) for data, found in self._arguments),
            buffers=tuple(buffers),
            grid=self._sizes[:3],
            block=self._sizes[3:6],
            shared=self._sizes[6],
            shared_opt_in=True,  # a launch that ran had the opt-ins that it needs
            cluster_opt_in=True,
            **self._options,
        )
        return LaunchRecord(launch, allocations, self.kernel.library)


class Arena:
    """Where the latest launch's snapshot lies."""

    def __init__(self) -> None:
        self._pinned: driver.PinnedMemory | None = None

    def of(self, nbytes: int) -> driver.PinnedMemory:
        if not self._pinned or len(self._pinned.data) < nbytes:
            if self._pinned:
                self._pinned.release()
            self._pinned = None
            self._pinned = driver.PinnedMemory(max(1 << 20, 1 << nbytes.bit_length()))
        return self._pinned
