"""What a user's CUDA kernel needs in order to compile and launch, here and in a reproducer."""

import math

from gpudiag.launch.limits import PORTABLE_CLUSTER, LaunchLimits
from gpudiag.launch.record import Launch

# Those that kernels/host_headers.h stands in for.
_C_HEADERS = ("stdio", "stdlib", "stdint", "stddef", "math", "float", "limits", "assert")
HEADERS = (
    *("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"),
    *(f"{name}.h" for name in _C_HEADERS),
    *(f"c{name}" for name in _C_HEADERS),
)


def instantiation(kernel: str) -> str:
    """A template has no code until something refers to it."""
    return f"\n__device__ auto wanted_kernel = &{kernel};\n" if kernel.endswith(">") else ""


def toolkit_options() -> list[str]:
    """Return -I options for cuda_fp16.h and the like, from any toolkit or its wheels."""
    from cuda.pathfinder import find_nvidia_header_directory

    folders = dict.fromkeys(map(find_nvidia_header_directory, ("cudart", "cccl")))
    return [f"-I{folder}" for folder in folders if folder]


def opt_ins(launch: Launch, limits: LaunchLimits) -> dict[str, int]:
    """Return the function attributes that the launch has, and needs."""
    wanted = {}
    if launch.shared_opt_in and (limits.dynamic_shared or 0) < launch.shared <= limits.shared:
        wanted["MAX_DYNAMIC_SHARED_SIZE_BYTES"] = launch.shared
    if launch.cluster_opt_in and math.prod(launch.cluster) > PORTABLE_CLUSTER:
        wanted["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
    return wanted
