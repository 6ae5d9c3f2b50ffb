"""The limit that a refused launch broke."""

import math
from collections.abc import Iterator

from gpudiag.run.event_log import Launch, Limits

_SMALLER = "Use smaller blocks and more of them, and guard the index."
_PORTABLE_CLUSTER = 8  # blocks


def broken_limits(launch: Launch, limits: Limits) -> Iterator[tuple[str, str]]:
    """What is wrong, and a way out."""
    block, count = launch.block, math.prod(launch.block)
    if block and count > limits.threads:
        yield f"The block has {count:,} threads; this device allows {limits.threads:,}.", _SMALLER
    for axis, n, most in zip("xyz", block, limits.block, strict=False):
        if n > most:
            yield (
                f"The block has {n:,} threads along {axis}; this device allows {most:,}.",
                _SMALLER,
            )
    if any(required := limits.required_block) and block and (*block, 1, 1)[:3] != required:
        yield f"The kernel requires the block {required}.", "Launch it with that block."
    for axis, n, each in zip("xyz", launch.threads, block, strict=False):
        if each and n % each:
            problem = (
                f"The global size {n:,} along {axis} is no multiple of the local size {each:,}."
            )
            yield problem, f"Round it up to {-(-n // each) * each:,}, and guard the index."
    if block and limits.kernel_threads and count > limits.kernel_threads:
        uses = f", which uses {limits.registers} registers a thread," * bool(limits.registers)
        most = limits.kernel_threads
        yield f"The block has {count:,} threads; this kernel{uses} allows {most:,}.", _SMALLER
    for axis, n, most in zip("xyz", launch.grid, limits.grid, strict=False):
        if n > most:
            action = "Spread the blocks over x, which allows the most, or let each thread loop."
            yield f"The grid has {n:,} blocks along {axis}; this device allows {most:,}.", action
    if 0 in (*launch.grid, *block, *launch.threads):
        yield (
            "It is empty, and needs at least 1 along each axis.",
            "Skip the launch for empty input.",
        )
    # OpenCL counts the arguments in with the kernel's own.
    if (total := launch.shared + (limits.static_shared or 0)) > limits.shared:
        problem = (
            f"A block takes {total:,} bytes of shared memory; this device allows {limits.shared:,}."
        )
        yield problem, "Use smaller tiles."
    elif limits.dynamic_shared is not None and launch.shared > limits.dynamic_shared:
        yield (
            f"A block takes {launch.shared:,} bytes of dynamic shared memory; this kernel allows "
            f"{limits.dynamic_shared:,}.",
            "Raise the kernel's limit with cudaFuncAttributeMaxDynamicSharedMemorySize.",
        )
    yield from _of_groups(launch, limits)


def _of_groups(launch: Launch, limits: Limits) -> Iterator[tuple[str, str]]:
    """Of blocks that must run together."""
    for axis, n, each in zip("xyz", launch.grid, launch.cluster, strict=False):
        if each and n % each:
            problem = f"The grid's {n:,} along {axis} is no multiple of the cluster's {each:,}."
            yield problem, f"Round it up to {-(-n // each) * each:,}, and guard the index."
    count, most = math.prod(launch.grid), limits.resident_blocks
    if launch.cooperative and most and count > most:
        yield (
            f"The cooperative grid has {count:,} blocks; this device runs {most:,} at once.",
            "Launch no more than that, and let each block loop.",
        )
    if (count := math.prod(launch.cluster)) > _PORTABLE_CLUSTER:
        if limits.wide_clusters:
            problem = f"A cluster has {count:,} blocks, which may be too many for this device."
            yield problem, "Ask cudaOccupancyMaxPotentialClusterSize for its limit."
        else:
            yield (
                f"A cluster has {count:,} blocks; this kernel allows {_PORTABLE_CLUSTER}.",
                "Use smaller ones, or set cudaFuncAttributeNonPortableClusterSizeAllowed.",
            )
