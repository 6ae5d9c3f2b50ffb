"""The user's kernel on an OpenCL device."""

import ctypes
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from gpudiag import kernels
from gpudiag.backends.errors import DriverError
from gpudiag.backends.opencl import api
from gpudiag.backends.opencl.context import OpenclContext
from gpudiag.backends.opencl.stream import OpenclEvent
from gpudiag.backends.protocol import Fence
from gpudiag.host.process import available_bytes
from gpudiag.knowledge import failures
from gpudiag.model.wording import did_you_mean
from gpudiag.replay import traits
from gpudiag.replay.case import BadCase, Case, Program, Role
from gpudiag.replay.protocol import MARGIN, Parameter, Placement, Signature
from gpudiag.replay.runner.placing import Placed, in_space
from gpudiag.replay.runner.spaces import HostSpace

# These know the true order of the threads, whatever get_local_id says.
_SEES_THE_ORDER = re.compile(r"sub_group|work_group_(scan|broadcast)|_linear_id|asm\b")


class OpenclRig:
    def __init__(self, context: OpenclContext, program: Program) -> None:
        self._queue, self._program = context.stream.queue, program
        self._device, self._context = self._queue.device, self._queue.context
        self._space = HostSpace() if context.fence is Fence.GUARD_PAGE else None
        self._event: Any = None
        self._kernels = {False: (kernel := self._build(mirrored=False))}
        info = cl.kernel_work_group_info
        required = tuple(kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, self._device))
        self.signature = Signature(
            symbol=program.kernel,
            parameters=tuple(_parameter(kernel, number) for number in range(kernel.num_args)),
            limits=context.limits,
            # NVIDIA says 256 of every kernel, and runs more; a real excess is refused at launch.
            max_threads=context.limits.threads,
            required_block=required if any(required) else None,
            static_shared=kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self._device),
            fence=context.fence,
            has_atomics=traits.has_atomics(program),
            can_mirror=not _SEES_THE_ORDER.search(program.text),
            memory=min(self._device.max_mem_alloc_size - 2 * MARGIN, available_bytes() // 6),
        )

    def _build(self, *, mirrored: bool) -> Any:
        program = self._program
        built = cl.Program(
            self._context, kernels.read("mirror_order.h").text * mirrored + program.text
        )
        try:
            with api.calling("clBuildProgram"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                built.build([*program.options, "-cl-kernel-arg-info"], cache_dir=False)
        except DriverError as error:
            if error.name != "CL_BUILD_PROGRAM_FAILURE" or failures.obstacle_in(str(error)):
                raise
            log = re.split(r"Build on .*:\n|\n\(options: ", str(error.__cause__))
            said = log[min(1, len(log) - 1)].strip()[:4000]
            raise BadCase(f"{os.path.basename(program.path)} does not compile:\n{said}") from error
        names = list(filter(None, built.kernel_names.split(";"))) if built.num_kernels else []
        if program.kernel not in names:
            hint, there = did_you_mean(program.kernel, names), ", ".join(names) or "none"
            raise BadCase(
                f"There is no kernel called {program.kernel}.{hint} The file has: {there}."
            )
        with api.calling("clCreateKernel"):
            return cl.Kernel(built, program.kernel)

    def place(self, nbytes: int, placement: Placement) -> Placed:
        flags = cl.mem_flags

        def over(address: int) -> Any:  # OpenCL has no empty buffer
            memory = (ctypes.c_char * max(1, nbytes)).from_address(address)
            with api.calling("clCreateBuffer"):
                return cl.Buffer(
                    self._context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=memory
                )

        if self._space:
            return in_space(self._space, nbytes, placement, over)
        with api.calling("clCreateBuffer"):
            whole = cl.Buffer(self._context, flags.READ_WRITE, nbytes + 2 * MARGIN)
            part = whole.get_sub_region(MARGIN, max(1, nbytes))

        def write(offset: int, data: bytes) -> None:
            if data:
                with api.calling("clEnqueueWriteBuffer"):
                    cl.enqueue_copy(self._queue, whole, data, dst_offset=MARGIN + offset)

        def read(offset: int, count: int) -> bytes:
            if data := bytearray(count):
                with api.calling("clEnqueueReadBuffer"):
                    cl.enqueue_copy(self._queue, data, whole, src_offset=MARGIN + offset)
            return bytes(data)

        return Placed(part, MARGIN, MARGIN, write, read, lambda: None)

    def prepare(self, case: Case, *, mirrored: bool) -> None:
        if mirrored not in self._kernels:
            self._kernels[mirrored] = self._build(mirrored=mirrored)

    def launch(self, case: Case, values: Sequence[Any], *, mirrored: bool) -> Callable[[], bool]:
        kernel = self._kernels[mirrored]
        for number, (arg, value) in enumerate(zip(case.args, values, strict=True)):
            try:
                kernel.set_arg(
                    number, cl.LocalMemory(arg.nbytes) if arg.role is Role.LOCAL else value
                )
            except cl.Error as error:
                name = api.failure("clSetKernelArg", error.code).name
                raise BadCase(f"Argument {number + 1} does not fit the kernel: {name}.") from error
        block = case.block or self.signature.required_block
        with api.calling("clEnqueueNDRangeKernel"):
            sizes = case.threads[: case.axes], block and block[: case.axes]
            offset = (case.offset, 0, 0)[: case.axes]
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes, offset)
            self._queue.flush()
        self._event = event
        return OpenclEvent(event).done

    def is_compiling(self) -> bool:
        """PoCL makes the machine code at the launch, before it calls the kernel running."""
        waiting = self._event.command_execution_status > cl.command_execution_status.RUNNING
        return bool(waiting and "Portable" in self._device.platform.name)

    def finish(self) -> None:
        with api.calling("clFinish"):
            self._queue.finish()


def _parameter(kernel: Any, number: int) -> Parameter:
    info, where = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    try:
        name, kind, space = (
            kernel.get_arg_info(number, key)
            for key in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER)
        )
    except cl.Error:
        return Parameter(f"arg{number + 1}")
    if kind.startswith(("image", "sampler", "pipe")):
        raise BadCase(f"The parameter {kind} {name} is of a kind that gpudiag cannot make.")
    role = {where.LOCAL: Role.LOCAL, where.PRIVATE: Role.SCALAR}.get(space, Role.BUFFER)
    return Parameter(name, kind, role)
