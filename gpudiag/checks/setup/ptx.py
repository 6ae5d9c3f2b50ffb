"""The GPU runs a kernel with nothing but the driver: no NVRTC, no runtime."""

import ctypes
from array import array

from gpudiag import kernels
from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Absent, DriverError
from gpudiag.checks.stages import Stages, all_right
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level

ROWS, COLUMNS = 32, 8


def probe(bench: Bench) -> Stages:
    """Run a PTX gemv. Avoids numpy, whose import would be a fifth of `check setup`'s time."""
    context = bench.context()
    breadcrumbs.at(stage := "from PTX that the driver compiled")
    try:
        module = context.build(kernels.read("gemv.ptx"))
    except DriverError as error:
        if error.name == "CUDA_ERROR_JIT_COMPILATION_DISABLED":
            raise Absent("CUDA_DISABLE_PTX_JIT is set") from error
        raise
    rng, buffers = bench.rng(), []
    a, x, y = (array("f", rng.choices(range(1, 9), k=n)) for n in (ROWS * COLUMNS, COLUMNS, ROWS))
    for values in (a, x, y):
        buffers.append(context.alloc(4 * len(values)))
        context.stream.write(buffers[-1], values.tobytes())
    extent = ctypes.c_int32(ROWS), ctypes.c_int32(COLUMNS)
    context.stream.launch(module.kernel("gemv"), 1, ROWS, *buffers, *extent)
    wanted = [sum(a[c * ROWS + row] * x[c] for c in range(COLUMNS)) for row in range(ROWS)]
    return {stage: context.stream.read(buffers[-1]) == array("f", wanted).tobytes()}


CHECK = Check(
    "setup.ptx",
    "A kernel written in PTX runs, which needs nothing but the driver.",
    (Step(probe),),
    all_right("the driver compiled and ran a kernel"),
    level=Level.GATE,
    backends=(Backend.CUDA,),
    isolation=Isolation.SHARED,
)
