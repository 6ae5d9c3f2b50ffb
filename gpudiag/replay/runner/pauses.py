"""Make the driver write a core dump for a store that faults after its kernel has ended.

A dump is written only if the fault stops a warp. So other warps follow at once, on every SM.
"""

import contextlib
from collections.abc import Iterator

from gpudiag import kernels
from gpudiag.backends.cuda import api
from gpudiag.backends.cuda.context import CudaContext
from gpudiag.replay.protocol import PAUSE_KERNEL
from gpudiag.standalone import cuda

_AHEAD_NS = 20_000_000  # in which the host queues the rest
_BEHIND_NS = 2_000_000
_LANES = 256


@contextlib.contextmanager
def between_pauses(context: CudaContext) -> Iterator[None]:
    """Put what is launched on the default stream between two kernels that only wait."""
    kernel = context.build(kernels.read("pause.ptx")).kernel(PAUSE_KERNEL).handle

    def pause(nanoseconds: int, blocks: int) -> None:
        time = nanoseconds.to_bytes(8, "little")
        cuda.launch(kernel, [time], (blocks, 1, 1), (_LANES, 1, 1), 0, api.call)

    threads = context.hardware.units * context.attribute("MAX_THREADS_PER_MULTIPROCESSOR")
    pause(_AHEAD_NS, 1)
    yield
    pause(_BEHIND_NS, threads // _LANES)
