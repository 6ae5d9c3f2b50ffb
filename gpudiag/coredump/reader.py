"""What faulted, by a CUDA core dump: the exception, the kernel, the threads and the line."""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gpudiag.coredump.modules import Function, function_at
from gpudiag.coredump.sections import BadDump, Dump, Section, SectionKind

Triple = tuple[int, ...]
ASSERTION = 12  # CUDBG_EXCEPTION_WARP_ASSERT

# The fields that we read of each table's rows.
_THREAD = struct.Struct("<Q12x3II")  # address, index, exception
_WARP = struct.Struct("<Q16xI")  # address of the error, whether that is known
_BLOCK = struct.Struct("<Q3I")  # grid's id, index
_GRID = struct.Struct("<Q16xQ40x3I3I")  # id, kernel's address, blocks, threads
_SM = struct.Struct("<8xIIQ")  # exception, whether its address is known, address; from driver 555


@dataclass(frozen=True)
class KernelFault:
    exception: int  # a CUDBGException_t
    kernel: str | None = None  # its symbol
    grid: Triple = ()
    block_size: Triple = ()
    block: Triple = ()
    threads: tuple[Triple, ...] = ()  # the GPU tells the warp, so any of its active threads
    warps: int = 0  # how many had a fault, of which this is the first
    lines: tuple[str, ...] = ()  # FILE:LINE, and then each call that was inlined to get there
    is_exact: bool = True  # False where the threads had run on past the instruction


class _Warp(NamedTuple):
    fault: KernelFault
    address: int  # of the instruction at fault
    entry: int  # the address of its kernel
    has_run: bool


def read(path: Path) -> KernelFault | None:
    """Return None for a dump of a GPU that had not faulted. Raises BadDump and OSError."""
    with path.open("rb") as file:
        if not path.stat().st_size:
            raise BadDump("is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return fault_in(Dump(data))


def fault_in(dump: Dump) -> KernelFault | None:
    if not any(dump.of_kind(SectionKind.SMS)):
        raise BadDump("is a CUDA core dump that describes no GPU")
    if not (warps := list(_faulted_warps(dump))):
        return _of_warps_that_exited(dump)
    # The lowest block and thread, as the order of the SMs changes from run to run.
    warp = min(warps, key=lambda w: (not w.has_run, w.fault.block[::-1], w.fault.threads[0][::-1]))
    kernel, function = function_at(dump, warp.entry), function_at(dump, warp.address)
    symbol = kernel.symbol if kernel else None
    if not warp.has_run or (function and function.is_a_kernel and function.symbol != symbol):
        # It took the place of a warp that had exited, and was stopped for that one's last store.
        return _without_threads(warp.fault.exception, function)
    lines = function.lines if function else ()
    return replace(warp.fault, kernel=symbol, warps=len(warps), lines=lines)


def _without_threads(exception: int, place: Function | None) -> KernelFault:
    fault = KernelFault(exception)
    return replace(fault, kernel=place.symbol, lines=place.lines) if place else fault


def _faulted_warps(dump: Dump) -> Iterator[_Warp]:
    for table in dump.of_kind(SectionKind.THREADS):
        if not (threads := [row for row in dump.rows(table, _THREAD) if row[-1]]):
            continue
        warps, (error_address, is_known) = dump.parent(table, SectionKind.WARPS, _WARP)
        blocks, (grid_id, *block) = dump.parent(warps, SectionKind.BLOCKS, _BLOCK)
        _, entry, *sizes = _grid(dump, blocks, grid_id)
        stopped_at, *_, exception = threads[0]
        fault = KernelFault(
            exception,
            grid=tuple(sizes[:3]),
            block_size=tuple(sizes[3:]),
            block=tuple(block),
            threads=tuple(row[1:4] for row in threads),
            is_exact=bool(is_known) or exception == ASSERTION,
        )
        # A thread stands at the next instruction, which after an assertion is on the next line.
        address = error_address if is_known else stopped_at - 1
        yield _Warp(fault, address, entry, has_run=stopped_at != entry)


def _grid(dump: Dump, blocks: Section, grid_id: int) -> tuple[int, ...]:
    device = dump.parent(blocks, SectionKind.SMS, struct.Struct(""))[0].parent_row
    for table in dump.of_kind(SectionKind.GRIDS):
        for row in dump.rows(table, _GRID) if table.parent_row == device else ():
            if row[0] == grid_id:
                return row
    raise BadDump("is a CUDA core dump whose tables do not fit together")


def _of_warps_that_exited(dump: Dump) -> KernelFault | None:
    """A warp can end before its last store faults. Then only its SM knows of the fault."""
    for table in dump.of_kind(SectionKind.SMS):
        rows = dump.rows(table, _SM) if table.row_size >= _SM.size else ()
        for exception, is_known, address in rows:
            if exception:
                return _without_threads(exception, function_at(dump, address) if is_known else None)
    return None
