"""From an address in a cubin to the lines of source, by the DWARF line table.

NVIDIA adds an opcode that says where a function was inlined. pyelftools skips it, and the user's
own line is often the outer one, so the table is decoded here.
"""

import io
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from elftools.common.construct_utils import SLEB128, ULEB128
from elftools.dwarf.structs import DWARFStructs

# DWARF's opcodes DW_LNS_*, and its extended opcodes DW_LNE_*.
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _NVIDIA_INLINED_CALL = 1, 2, 0x90
_HIGHEST_OPCODE = 255
_HEADER_BEFORE_ITS_LENGTH = 10  # bytes: the table's length, its version, and the header's length
_STRUCTS: Any = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
_UNSIGNED: Any = ULEB128("")
_SIGNED: Any = SLEB128("")


@dataclass(frozen=True)
class _Row:
    address: int = 0
    file: int = 1
    line: int = 1
    caller: int = 0  # the row at which this one's function was inlined, counted from 1


def at(address: int, debug_line: bytes) -> list[str]:
    """Return FILE:LINE for the instruction, then for each call that was inlined to get there."""
    stream = io.BytesIO(debug_line)
    while (start := stream.tell()) < len(debug_line):
        header = _STRUCTS.Dwarf_lineprog_header.parse_stream(stream)
        stream.seek(start + _HEADER_BEFORE_ITS_LENGTH + header.header_length)
        for *rows, end in _sequences(stream, header, start + 4 + header.unit_length):
            if rows and rows[0].address <= address < end.address:
                last = max(number for number, row in enumerate(rows) if row.address <= address)
                return [f"{_path(header, row)}:{row.line}" for row in _inlined(rows, last)]
    return []


def _inlined(rows: list[_Row], number: int) -> Iterator[_Row]:
    while True:
        if (row := rows[number]).line:  # 0 marks code that belongs to no line
            yield row
        if not 0 < row.caller <= number:
            return
        number = row.caller - 1


def _path(header: Any, row: _Row) -> str:
    file = header.file_entry[row.file - 1]
    folder = header.include_directory[file.dir_index - 1] if file.dir_index else b""
    return str(posixpath.normpath(posixpath.join(folder, file.name)).decode(errors="replace"))


def _sequences(stream: io.BytesIO, header: Any, end: int) -> Iterator[list[_Row]]:
    """Yield the rows of each function. The last row holds the address after the function."""
    row, rows = _Row(), list[_Row]()
    while stream.tell() < end:
        (opcode,) = stream.read(1)
        if opcode:
            row = _after(opcode, row, stream, header)
            if opcode == _COPY or opcode >= header.opcode_base:
                rows.append(row)
            continue
        extended, *operands = stream.read(_UNSIGNED.parse_stream(stream))
        if extended == _END_SEQUENCE:
            yield [*rows, row]
            row, rows = _Row(), []
        elif extended == _SET_ADDRESS:
            row = replace(row, address=int.from_bytes(operands, "little"))
        elif extended == _NVIDIA_INLINED_CALL:
            row = replace(row, caller=_UNSIGNED.parse(bytes(operands)))


def _after(opcode: int, row: _Row, stream: io.BytesIO, header: Any) -> _Row:
    steps = lines = 0
    if opcode >= header.opcode_base:
        steps, lines = divmod(opcode - header.opcode_base, header.line_range)
        lines += header.line_base
    elif opcode == _ADVANCE_PC:
        steps = _UNSIGNED.parse_stream(stream)
    elif opcode == _CONST_ADD_PC:
        steps = (_HIGHEST_OPCODE - header.opcode_base) // header.line_range
    elif opcode == _ADVANCE_LINE:
        lines = _SIGNED.parse_stream(stream)
    elif opcode == _FIXED_ADVANCE_PC:
        return replace(row, address=row.address + int.from_bytes(stream.read(2), "little"))
    elif opcode == _SET_FILE:
        return replace(row, file=_UNSIGNED.parse_stream(stream))
    else:
        for _ in range(header.standard_opcode_lengths[opcode - 1]):
            _UNSIGNED.parse_stream(stream)
    address = row.address + steps * header.minimum_instruction_length
    return replace(row, address=address, line=row.line + lines)
