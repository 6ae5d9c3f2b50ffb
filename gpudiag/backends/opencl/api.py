"""Calls into OpenCL: a breadcrumb before each, and a typed error after."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import DriverError, LaunchRefused, Unavailable

_UNAVAILABLE = {
    "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    "CL_OUT_OF_HOST_MEMORY",
    "CL_DEVICE_NOT_AVAILABLE",
}
# Any error of these is a refusal: NVIDIA answers a block too deep with CL_INVALID_KERNEL_ARGS.
_LAUNCHING = {"clSetKernelArg", "clEnqueueNDRangeKernel"}


@contextmanager
def calling(function: str) -> Iterator[None]:
    breadcrumbs.calling(function)
    try:
        yield
    except cl.Error as error:
        log = str(error)[-2000:] if function == "clBuildProgram" else ""
        raise failure(function, error.code, log) from error


def failure(function: str, code: int, detail: str = "") -> DriverError:
    name = "CL_" + cl.status_code.to_string(code, "ERROR(%d)")
    if name in _UNAVAILABLE:
        return Unavailable(function, name)
    if function in _LAUNCHING:
        return LaunchRefused(function, name)
    return DriverError(function, name, detail)
