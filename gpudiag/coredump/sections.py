"""The sections of a CUDA core dump, and the rows of its tables, as cudacoredump.h gives them.

A dump has three sections for each thread, so a large one has hundreds of thousands. pyelftools
lists about 7,000 a second, which is why the section headers are unpacked here.
"""

import mmap
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from gpudiag.host.caches.formats import ELF_MAGIC

_ELF_HEADER = struct.Struct("<4xBB10xHH20xQ10xHH2x")
_SECTION_HEADER = struct.Struct("<4xI16xQQII8xQ")
_ELF64, _LITTLE_ENDIAN, _ET_CORE, _EM_CUDA = 2, 1, 4, 190
_CUT_OFF = "is a CUDA core dump that is cut off; the driver may have been killed as it wrote it"


class BadDump(Exception):
    """The file is no usable CUDA core dump. The message reads on from the file's name."""


class SectionKind(IntEnum):
    MODULE_IMAGE = 0x80000007  # as relocated, so with the addresses that it ran at
    SMS = 0x8000000B
    GRIDS = 0x8000000C
    BLOCKS = 0x8000000D
    WARPS = 0x8000000E
    THREADS = 0x8000000F


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    parent: int  # the index of the table that has a row for this section
    parent_row: int
    row_size: int  # later drivers add fields at the end of a row


class Dump:
    def __init__(self, data: mmap.mmap | bytes) -> None:
        self._data = data
        start, count = _section_headers(data)
        headers = self._bytes(start, count * _SECTION_HEADER.size)
        self._sections = list(map(Section._make, _SECTION_HEADER.iter_unpack(headers)))

    def _bytes(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._data):
            raise BadDump(_CUT_OFF)
        return self._data[offset : offset + size]

    def of_kind(self, kind: SectionKind) -> Iterator[Section]:
        return (each for each in self._sections if each.kind == kind)

    def contents(self, section: Section) -> bytes:
        return self._bytes(section.offset, section.size)

    def rows(self, table: Section, layout: struct.Struct) -> list[tuple[int, ...]]:
        if table.size and (table.row_size < max(1, layout.size) or table.size % table.row_size):
            raise BadDump("is a CUDA core dump with a damaged table")
        data = self.contents(table)
        return [layout.unpack_from(data, at) for at in range(0, table.size, table.row_size or 1)]

    def parent(
        self, section: Section, kind: SectionKind, layout: struct.Struct
    ) -> tuple[Section, tuple[int, ...]]:
        """Return the table that a section belongs to, and the section's row in it."""
        for table in self._sections[section.parent : section.parent + 1]:
            if table.kind == kind and section.parent_row < len(rows := self.rows(table, layout)):
                return table, rows[section.parent_row]
        raise BadDump("is a CUDA core dump whose tables do not fit together")


def _section_headers(data: mmap.mmap | bytes) -> tuple[int, int]:
    """Return their offset and their number."""
    if len(data) < _ELF_HEADER.size or data[:4] != ELF_MAGIC:
        raise BadDump("is no CUDA core dump: it has no whole ELF header")
    bits, order, file_type, machine, start, size, count = _ELF_HEADER.unpack_from(data)
    if file_type != _ET_CORE:
        what = "a cubin" if machine == _EM_CUDA else "a program or a library"
        raise BadDump(f"is {what}, not a log or a CUDA core dump")
    if (bits, order, machine) != (_ELF64, _LITTLE_ENDIAN, _EM_CUDA):
        raise BadDump("is a core dump of the CPU, not of the GPU; gdb reads those")
    if size != _SECTION_HEADER.size or not start or start + size > len(data):
        raise BadDump(_CUT_OFF)
    # ELF keeps a number that is too large for the header in the first section's size.
    return start, count or Section._make(_SECTION_HEADER.unpack_from(data, start)).size
