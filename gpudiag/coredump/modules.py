"""The names and the source lines of addresses, from the cubins that a dump holds."""

import contextlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from gpudiag.coredump import lines
from gpudiag.coredump.sections import Dump, SectionKind

# What reading a damaged cubin raises. The rest of the dump is still worth telling.
_DAMAGE = (
    *(ELFError, DWARFError, ConstructError, struct.error),
    *(ArithmeticError, AssertionError, LookupError, TypeError, ValueError),
)


@dataclass(frozen=True)
class Function:
    symbol: str
    lines: tuple[str, ...]  # of the address that was asked for; see `lines.at`
    is_a_kernel: bool  # and not a function that kernels call


def function_at(dump: Dump, address: int) -> Function | None:
    images = list(dump.of_kind(SectionKind.MODULE_IMAGE))
    for section in reversed(images):  # the driver's come first
        image = dump.contents(section)
        with contextlib.suppress(*_DAMAGE):
            cubin: Any = ELFFile(io.BytesIO(image))
            for symbol in _symbols_at(cubin, address):
                parameters = cubin.get_section_by_name(f".nv.constant0.{symbol}")
                return Function(symbol, _lines(cubin, address), parameters is not None)
    return None


def _symbols_at(cubin: Any, address: int) -> Iterator[str]:
    """Each kernel is a section named .text.SYMBOL, which also holds the functions that it calls."""
    for section in cubin.iter_sections("SHT_PROGBITS"):
        offset = address - section["sh_addr"]
        if section.name.startswith(".text.") and 0 <= offset < section["sh_size"]:
            yield section.name.removeprefix(".text.")


def _lines(cubin: Any, address: int) -> tuple[str, ...]:
    with contextlib.suppress(*_DAMAGE):
        if table := cubin.get_section_by_name(".debug_line"):
            return tuple(lines.at(address, table.data()))
    return ()
