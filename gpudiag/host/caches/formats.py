"""Detect truncated or damaged ELF files and LLVM bitcode from their own headers."""

import os
import struct
from pathlib import Path

ELF_MAGIC, BITCODE_MAGIC = b"\x7fELF", b"BC\xc0\xde"
_ELFCLASS32, _ELFCLASS64, _ELFDATA2LSB, _ELFDATA2MSB = 1, 2, 1, 2
_ELF_HEADER = struct.Struct("<4sBB26xQQ6xHHHH2x")  # 64-bit, little-endian
_SEGMENT = struct.Struct("<8xQ16xQ16x")


def elf_problem(path: Path) -> str | None:
    with path.open("rb") as file:
        length, start = os.fstat(file.fileno()).st_size, file.read(_ELF_HEADER.size)
        if not start:
            return "is empty"
        if not ELF_MAGIC.startswith(start[:4]):
            return "is not an ELF file"
        if len(start) < _ELF_HEADER.size:
            return f"is cut off after {length} bytes"
        _, bits, order, segments_at, sections_at, *tables = _ELF_HEADER.unpack(start)
        if bits not in (_ELFCLASS32, _ELFCLASS64) or order not in (_ELFDATA2LSB, _ELFDATA2MSB):
            return "has a damaged ELF header"
        if (bits, order) != (_ELFCLASS64, _ELFDATA2LSB):
            return None
        segment_size, segments, section_size, sections = tables
        needed = max(segments_at + segment_size * segments, sections_at + section_size * sections)
        if needed <= length and sections > 1:  # the table is last, where a lost write leaves zeros
            file.seek(sections_at + section_size * (sections - 1))
            if not any(file.read(section_size)):
                return "ends in zeros where its table of sections should be"
        if needed <= length and segment_size == _SEGMENT.size:
            file.seek(segments_at)
            table = _SEGMENT.iter_unpack(file.read(segment_size * segments))
            needed = max([needed, *(offset + nbytes for offset, nbytes in table)])
    return f"is cut off: it has {length:,} of {needed:,} bytes" if needed > length else None


def bitcode_problem(path: Path) -> str | None:
    """Walk the top-level blocks: each is a word ending in bits 01, a word count, and the words."""
    with path.open("rb") as file:
        length, magic = os.fstat(file.fileno()).st_size, file.read(4)
        if not magic:
            return "is empty"
        if not BITCODE_MAGIC.startswith(magic):
            return "is not LLVM bitcode"
        position, blocks = 4, 0
        while len(header := file.read(8)) == 8:
            kind, words = struct.unpack("<II", header)
            if kind & 3 != 1:
                return f"is damaged at byte {position:,}"
            position, blocks = position + 8 + 4 * words, blocks + 1
            file.seek(position)
    # A whole file has at least an identification block, a module and a string table.
    if position > length or length % 4 or blocks < 3:
        return f"is cut off after {length:,} bytes"
    return None
