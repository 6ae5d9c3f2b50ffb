"""Find the line in a CUDA kernel that faults, by one more replay with the driver's core dump on."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from gpudiag.coredump import request
from gpudiag.launch.record import Launch
from gpudiag.replay.defect import Defect, Proof
from gpudiag.replay.protocol import PAUSE_KERNEL, Placement
from gpudiag.replay.session import ProbeFailed, ReplaySession

if TYPE_CHECKING:
    from gpudiag.coredump.reader import KernelFault

_VECTOR = 16  # bytes: the widest alignment that an access needs
_LINE_TABLES = (b".debug_line", b".loc")
_FOR_THE_PAUSES = {"CUDA_DISABLE_PTX_JIT": "0"}  # their kernel is PTX


def may_have_lines(launch: Launch) -> bool:
    """gpudiag compiles source with line information. A fat binary is compressed, so it may."""
    if not launch.is_cuda or not launch.module:
        return False
    if launch.is_source or launch.module.endswith(".fatbin"):
        return True
    code = launch.source.encode() or Path(launch.module).read_bytes()
    return any(name in code for name in _LINE_TABLES)


async def _provoke(session: ReplaySession, launch: Launch, defect: Defect) -> None:
    if defect.proof is not Proof.CANARY:
        await defect.shows_in(launch)
        return
    # A canary only saw the write afterwards. The fence stops it, if it gets past the alignment.
    assert defect.buffer is not None
    buffer = launch.buffers[defect.buffer]
    tight = Placement.at(
        defect.edge, -buffer.size % max(buffer.itemsize, min(buffer.align, _VECTOR))
    )
    numbers = range(len(launch.buffers))
    await session.run(launch, tuple(tight if n == defect.buffer else Placement() for n in numbers))


async def fault_of(session: ReplaySession, launch: Launch, defect: Defect) -> "KernelFault | None":
    """With dumps on, a fault aborts the worker. So this is never the replay that judges."""
    if (
        defect.proof not in (Proof.LAUNCH, Proof.FENCE, Proof.CANARY)
        or defect.code == "invalid-launch"
    ):
        return None
    from gpudiag.coredump import reader
    from gpudiag.coredump.sections import BadDump

    (folder := Path(session.pool.new_folder())).mkdir()
    pattern = request.pattern_in(folder)
    with contextlib.suppress(ProbeFailed):
        async with session.with_variables(request.variables(pattern) | _FOR_THE_PAUSES):
            await _provoke(session, launch, defect)
    for path in request.written(pattern, 0):
        with contextlib.suppress(BadDump, OSError):
            fault = reader.read(path)
            return fault if fault and fault.kernel != PAUSE_KERNEL else None
    return None
