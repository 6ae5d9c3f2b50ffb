"""The user's kernel on a CUDA device."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gpudiag.backends.cuda import api
from gpudiag.backends.cuda.context import CudaContext
from gpudiag.backends.cuda.module import CudaKernel, CudaModule
from gpudiag.backends.errors import Absent, Blocked, DriverError
from gpudiag.backends.protocol import Context, Fence
from gpudiag.coredump import request
from gpudiag.host.process import available_bytes
from gpudiag.launch.limits import LaunchLimits
from gpudiag.launch.record import BadLaunch, BufferSpec, Launch
from gpudiag.replay import cuda_names, cuda_source, sources, traits
from gpudiag.replay.cuda_build import CudaImage, build
from gpudiag.replay.protocol import KernelInfo, Placement
from gpudiag.replay.runner.pauses import between_pauses
from gpudiag.replay.runner.placing import place
from gpudiag.standalone import cuda
from gpudiag.standalone.buffers import GuardedBuffer

_UNLOADABLE = re.compile("INVALID_(PTX|IMAGE|SOURCE)|NO_BINARY|UNSUPPORTED_PTX|NOT_FOUND")
_SEES_THE_ORDER = re.compile(r"%tid|%ctaid|cluster")  # whatever threadIdx is defined as


class CudaProgram:
    copying = contextlib.nullcontext  # `api.call` raises the right errors already

    def __init__(self, context: Context, launch: Launch, folder: Path) -> None:
        assert isinstance(context, CudaContext)
        self._folder = folder
        self._context, self._launch, self._symbol = context, launch, launch.kernel
        needs_mapping = any(b.guard == "freed" or b.pieces is not None for b in launch.buffers)
        if context.fence is Fence.CANARY and needs_mapping:
            raise Blocked("this GPU cannot map memory, which a freed or a trimmed buffer needs")
        image = self._image(mirrored=False)
        self._kernels = {False: (kernel := self._load(image.data))}
        self.info = KernelInfo(
            symbol=self._symbol,
            parameters=cuda_names.parameters(launch.source, self._symbol, self._sizes(kernel)),
            limits=self._limits(kernel),
            fence=context.fence,
            has_atomics=traits.has_atomics(launch),
            # nvcc reads CUDA's headers before the mirror's macros, so they see the true order.
            can_mirror=launch.is_source
            and not image.file
            and not _SEES_THE_ORDER.search(launch.source),
            memory=min(context.free_memory() * 9 // 10, available_bytes() // 6),
            cubin=image.file,
        )

    def _image(self, *, mirrored: bool, as_ptx: bool = False) -> CudaImage:
        launch, architecture = self._launch, self._context.architecture
        assert launch.module
        if launch.is_source:
            return build(launch, architecture, self._folder, mirrored=mirrored, as_ptx=as_ptx)
        return CudaImage(
            launch.source.encode() or sources.read(launch.module, sources.LARGEST_CUBIN)
        )

    def _load(self, image: bytes) -> CudaKernel:
        try:
            module = CudaModule(image)
            with contextlib.suppress(DriverError):  # a capture has the symbol, a user the name
                return module.kernel(self._symbol)
            self._symbol = cuda_names.symbol_for(self._launch.kernel, image)
            return module.kernel(self._symbol)
        except DriverError as error:
            if not _UNLOADABLE.search(error.name):
                raise
            gpu = f"this GPU (sm_{self._context.architecture})"
            message = f"{self._launch.module} cannot be loaded on {gpu}: {error.name}."
            raise BadLaunch(message) from error

    def _sizes(self, kernel: CudaKernel) -> list[int]:
        sizes: list[int] = []
        try:
            while True:
                sizes.append(int(api.call("cuFuncGetParamInfo", kernel.handle, len(sizes))[1]))
        except DriverError:  # the only way to learn how many there are
            return sizes
        except Absent as error:
            if not self._launch.source:
                why = "a cubin's parameters can be read only with driver 550 or later"
                raise Blocked(why) from error
            ptx = self._image(mirrored=False, as_ptx=True).data.decode(errors="replace")
            return cuda_names.sizes_in_ptx(ptx, self._symbol)

    def _limits(self, kernel: CudaKernel) -> LaunchLimits:
        device, launch, resident = self._context.limits, self._launch, None
        dynamic_shared = kernel.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        if launch.cooperative and launch.shared <= dynamic_shared:
            sizes = math.prod(launch.block), launch.shared
            each = api.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel.handle, *sizes)
            resident = each * self._context.hardware.units
        return LaunchLimits(
            threads=device.threads,
            block=device.block,
            shared=device.shared_opt_in,
            grid=device.grid or (),
            kernel_threads=kernel.max_threads,
            registers=kernel.attribute("NUM_REGS"),
            static_shared=kernel.static_shared,
            dynamic_shared=dynamic_shared,
            resident_blocks=resident,
        )

    def allocate(self, spec: BufferSpec, placement: Placement) -> GuardedBuffer:
        device = self._context.device
        if self.info.fence is Fence.CANARY:
            return cuda.PlainBuffer(device, spec.size, api.call)
        kind: Callable[..., GuardedBuffer] = cuda.MappedBuffer
        if spec.pieces is not None:
            kind = functools.partial(cuda.TrimmedBuffer, pieces=spec.pieces)
        mapped = functools.partial(kind, device, spec.size, call=api.call)
        return place(mapped, cuda.page_size(device, api.call), placement)

    def prepare(self, launch: Launch, *, mirrored: bool) -> None:
        if mirrored not in self._kernels:
            self._kernels[mirrored] = self._load(self._image(mirrored=mirrored).data)
        for attribute, value in cuda_source.opt_ins(launch, self.info.limits).items():
            cuda.opt_in(self._kernels[mirrored].handle, attribute, value, api.call)

    def launch(
        self, launch: Launch, buffers: Sequence[GuardedBuffer], *, mirrored: bool
    ) -> Callable[[], bool]:
        arguments = [
            cuda.with_addresses(
                bytes.fromhex(argument.bytes),
                {at: buffers[target].address + offset for at, target, offset in argument.pointers},
            )
            for argument in launch.arguments
        ]
        plain = self._kernels[mirrored].handle, arguments, launch.grid, launch.block, launch.shared
        with between_pauses(self._context) if request.is_made() else contextlib.nullcontext():
            if launch.cluster or launch.cooperative:
                cuda.launch_in_groups(*plain, launch.cluster, launch.cooperative, api.call)
            else:
                cuda.launch(*plain, api.call)
        return lambda: api.ready("cuStreamQuery", 0)

    def is_compiling(self) -> bool:
        return False

    def finish(self) -> None:
        api.call("cuCtxSynchronize")
