"""The runtime API and the driver API, mixed in one process, tear down cleanly."""

from gpudiag.backends import breadcrumbs
from gpudiag.backends.entry import open_context
from gpudiag.checks.stages import Stages, all_right
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Scope, Step

WIDTH = HEIGHT = 100


def _mix(bench: Bench, *, tidy: bool) -> Stages:
    from gpudiag.backends.cuda import api
    from gpudiag.backends.cuda.memory import CudaBuffer
    from gpudiag.backends.cuda.stream import CudaStream
    from gpudiag.backends.cuda.toolkit import Runtime

    sequence = "with a cudaFree" if tidy else "with a device count and no cudaFree"
    runtime, rng = Runtime(), bench.rng()

    def fill() -> tuple[CudaBuffer, bytes]:
        address, pitch = runtime.malloc_pitch(WIDTH, HEIGHT)
        buffer, data = CudaBuffer(address, pitch * HEIGHT), rng.randbytes(pitch * HEIGHT)
        CudaStream().write(buffer, data)
        return buffer, data

    breadcrumbs.at(f"in the mix {sequence}")
    api.call("cuInit", 0)
    if not tidy:
        runtime.device_count()
    runtime.set_device(bench.device.index)
    first, first_data = fill()
    context = open_context(bench.peer, fresh=True)
    second, second_data = fill()  # the runtime adopts the context that is current
    inside = context.stream.read(second) == second_data
    if tidy:
        runtime.free(second.address)
    context.close()
    return {
        f"inside the driver's context, {sequence}": inside,
        f"after cuCtxDestroy, {sequence}": CudaStream().read(first) == first_data,
    }


def probe_tidy(bench: Bench) -> Stages:
    return _mix(bench, tidy=True)


def probe_untidy(bench: Bench) -> Stages:
    return _mix(bench, tidy=False)


CHECK = Check(
    "context.mix",
    "cudaMallocPitch, cuCtxCreate (on the next GPU, if any), cudaMallocPitch and cuCtxDestroy "
    "end cleanly, with and without a cudaFree.",
    (Step(probe_tidy, exits=True), Step(probe_untidy, exits=True)),
    all_right("both sequences tore down cleanly"),
    scope=Scope.PAIR,
    backends=(Backend.CUDA,),
    contexts=2,
)
