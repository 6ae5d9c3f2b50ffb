"""The user's kernel on a CUDA device."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from gpudiag import kernels
from gpudiag.backends.cuda import api, nvrtc
from gpudiag.backends.cuda.context import CudaContext
from gpudiag.backends.cuda.memory import CudaBuffer
from gpudiag.backends.cuda.module import CudaKernel, CudaModule
from gpudiag.backends.errors import Absent, Blocked, DriverError
from gpudiag.backends.protocol import Fence
from gpudiag.host.process import available_bytes
from gpudiag.replay import sources, traits
from gpudiag.replay.case import BadCase, Case, Program
from gpudiag.replay.cuda_source import HEADERS, instantiation, toolkit_options
from gpudiag.replay.protocol import MARGIN, Placement, Signature
from gpudiag.replay.runner import cuda_names
from gpudiag.replay.runner.placing import Placed, in_space
from gpudiag.replay.runner.spaces import CudaCopies, CudaSpace


class CudaRig:
    def __init__(self, context: CudaContext, program: Program) -> None:
        self._context, self._program = context, program
        self._kernels: dict[bool, CudaKernel] = {}
        self._space = (
            CudaSpace(context.device, context.stream) if context.fence is Fence.UNMAPPED else None
        )
        image = self._image(mirrored=False)
        self._symbol = cuda_names.symbol_for(program.kernel, image)
        kernel = self._kernels[False] = self._load(image)
        text = program.text
        self.signature = Signature(
            symbol=self._symbol,
            parameters=cuda_names.parameters(text, self._symbol, self._sizes(kernel)),
            limits=context.limits,
            max_threads=kernel.max_threads,
            required_block=None,
            static_shared=kernel.static_shared,
            fence=context.fence,
            has_atomics=traits.has_atomics(program),
            can_mirror=program.is_source and not re.search(r"%tid|%ctaid|cluster", text),
            memory=min(context.free_memory() * 9 // 10, available_bytes() // 6),
        )

    def _image(self, *, mirrored: bool, as_ptx: bool = False) -> bytes:
        program = self._program
        if not program.is_source:
            return program.text.encode() or sources.read(program.path)
        text = kernels.read("mirror_order.h").text * mirrored + program.text
        source = kernels.Source(os.path.basename(program.path), text + instantiation(program))
        headers = dict.fromkeys(HEADERS, kernels.read("host_headers.h").text)
        options = *program.options, *toolkit_options(os.environ)
        try:
            return nvrtc.compile_for(
                source, self._context.architecture, *options, headers=headers, as_ptx=as_ptx
            )
        except nvrtc.CompileError as error:
            log = str(error).partition(": ")[2] or str(error)
            hint = "\nNVRTC compiles device code only: leave out main()." * ("host function" in log)
            raise BadCase(f"{source.name} does not compile:\n{log.strip()[:4000]}{hint}") from error

    def _load(self, image: bytes) -> CudaKernel:
        try:
            return CudaModule(image).kernel(self._symbol)
        except DriverError as error:
            if not re.search(
                "INVALID_(PTX|IMAGE|SOURCE)|NO_BINARY|UNSUPPORTED_PTX|NOT_FOUND", error.name
            ):
                raise
            gpu = f"this GPU (sm_{self._context.architecture})"
            raise BadCase(
                f"{self._program.path} cannot be loaded on {gpu}: {error.name}."
            ) from error

    def _sizes(self, kernel: CudaKernel) -> list[int]:
        sizes: list[int] = []
        try:
            while True:
                sizes.append(int(api.call("cuFuncGetParamInfo", kernel.handle, len(sizes))[1]))
        except DriverError:  # the only way to learn how many there are
            return sizes
        except Absent as error:
            if not self._program.text:
                raise Blocked(
                    "a cubin's parameters can be read only with driver 550 or later"
                ) from error
            ptx = self._image(mirrored=False, as_ptx=True).decode(errors="replace")
            return cuda_names.sizes_in_ptx(ptx, self._symbol)

    def place(self, nbytes: int, placement: Placement) -> Placed:
        if self._space:
            return in_space(self._space, nbytes, placement, lambda at: CudaBuffer(at, nbytes))
        whole, copies = self._context.alloc(nbytes + 2 * MARGIN), CudaCopies(self._context.stream)
        start = whole.address + MARGIN
        return Placed(
            CudaBuffer(start, nbytes),
            MARGIN,
            MARGIN,
            lambda offset, data: copies.write(start + offset, data),
            lambda offset, count: copies.read(start + offset, count),
            whole.free,
        )

    def prepare(self, case: Case, *, mirrored: bool) -> None:
        if mirrored not in self._kernels:
            self._kernels[mirrored] = self._load(self._image(mirrored=mirrored))
        if case.shared + self.signature.static_shared > self._context.limits.shared:
            self._kernels[mirrored].opt_in(case.shared)

    def launch(self, case: Case, values: Sequence[Any], *, mirrored: bool) -> Callable[[], bool]:
        stream, kernel = self._context.stream, self._kernels[mirrored]
        stream.launch(kernel, case.grid, case.block or 1, *values, shared=case.shared)
        return stream.done

    def is_compiling(self) -> bool:
        return False

    def finish(self) -> None:
        self._context.stream.synchronize()
