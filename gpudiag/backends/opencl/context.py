"""An OpenCL context."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from gpudiag import kernels
from gpudiag.backends import nvml
from gpudiag.backends.errors import Blocked, DriverError
from gpudiag.backends.opencl import api, memory
from gpudiag.backends.opencl.module import OpenclModule
from gpudiag.backends.opencl.stream import OpenclStream
from gpudiag.backends.protocol import Edge, Fence, Fenced, Hardware, Limits, Pinned, dim3
from gpudiag.host.process import resident_bytes
from gpudiag.model.device import Device, DeviceKind
from gpudiag.standalone.opencl import has_guard_pages

# On a GPU, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE may be that of the first cache, not of the last.
_GPU_CACHE_GUESS = 128 << 20


def _handles() -> list[Any]:
    """Return all devices, in the order of listing.py."""
    with api.calling("clGetPlatformIDs"):
        platforms = {vendor.int_ptr: vendor for vendor in cl.get_platforms()}
    devices = []
    for vendor in platforms.values():
        with contextlib.suppress(DriverError), api.calling("clGetDeviceIDs"):
            devices += vendor.get_devices()
    return devices


def handle_of(device: Device) -> Any:
    index, handles = device.loaded_index, _handles()
    if index >= len(handles):
        raise DriverError("clGetDeviceIDs", "CL_DEVICE_NOT_FOUND", f"{device.id} has gone")
    return handles[index]


class OpenclContext:
    def __init__(self, device: Device) -> None:
        self._device, self._uuid = handle_of(device), device.uuid
        self.on_cpu = device.kind is DeviceKind.CPU
        with api.calling("clCreateContext"):
            self._handle = cl.Context([self._device])
        # Unlike CUDA's, the context lives until everything made from it has been released.
        self._releases: list[Callable[[], None]] = []
        self.stream = self.new_stream()

    @functools.cached_property
    def limits(self) -> Limits:
        device = self._device
        with api.calling("clGetDeviceInfo"):
            block, shared = dim3(device.max_work_item_sizes[:3]), device.local_mem_size
            return Limits(device.max_work_group_size, block, None, shared, shared)

    @functools.cached_property
    def hardware(self) -> Hardware:
        device = self._device
        with api.calling("clGetDeviceInfo"):
            return Hardware(
                units=device.max_compute_units,
                cache_bytes=max(
                    device.global_mem_cache_size, 0 if self.on_cpu else _GPU_CACHE_GUESS
                ),
                largest_buffer=device.max_mem_alloc_size,
                host_memory=self.on_cpu or bool(device.host_unified_memory),
                fp64="cl_khr_fp64" in device.extensions.split(),
            )

    @functools.cached_property
    def fence(self) -> Fence:
        with api.calling("clEnqueueWriteBuffer"):
            return Fence.GUARD_PAGE if has_guard_pages(self.stream.queue) else Fence.CANARY

    def new_stream(self) -> OpenclStream:
        stream = OpenclStream(self._handle)
        self._releases.append(stream.release)
        return stream

    def _module(self, code: str | bytes, *options: str) -> OpenclModule:
        module = OpenclModule(self._handle, code, options)
        self._releases.append(module.unload)
        return module

    def load(self, name: str) -> OpenclModule:
        return self.build(kernels.read(name))

    def build(self, source: kernels.Source, *options: str) -> OpenclModule:
        try:
            return self._module(source.text, *options)
        except DriverError as error:
            language = self._device.opencl_c_version.strip()
            if language.startswith(("OpenCL C 1.0", "OpenCL C 1.1")):
                why = f"{source.name} needs OpenCL C 1.2, and the device has {language}"
                raise Blocked(why) from error
            raise

    def binary(self, source: kernels.Source) -> bytes:
        return self.build(source).binary()

    def load_binary(self, binary: bytes) -> OpenclModule:
        return self._module(binary)

    def alloc(self, nbytes: int) -> memory.OpenclBuffer:
        buffer = memory.alloc(self._handle, nbytes)
        self._releases.append(buffer.free)
        return buffer

    def alloc_pinned(self, nbytes: int) -> Pinned:
        return memory.alloc_pinned(self._handle, self.stream.queue, nbytes)

    def alloc_fenced(self, nbytes: int, edge: Edge) -> Fenced:
        fenced = memory.alloc_fenced(self.stream.queue, nbytes, edge, self.fence)
        self._releases.append(fenced.buffer.free)
        return fenced

    def free_memory(self) -> int | None:
        if self.on_cpu:
            return int(self._device.global_mem_size) - resident_bytes()
        return nvml.free_bytes(self._uuid) if self._uuid else None

    def close(self) -> None:
        while self._releases:
            self._releases.pop()()
        with api.calling("clReleaseContext"):
            self._handle = None
