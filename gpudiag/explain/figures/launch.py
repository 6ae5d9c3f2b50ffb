"""Compare a launch's grid, block and shared memory with the limits."""

import math
import re

from gpudiag.explain.figures.detail import Detail

MAX_THREADS, MAX_BLOCK_Z, MAX_GRID = 1024, 64, (2**31 - 1, 65535, 65535)  # on any CUDA GPU
# A lone number, as in block_size=2048, is too often a model's setting: it needs its brackets.
_EXTENT = (
    r"(?:_?(?:dims?|size|shape))?(?:is|of)?[=:]*(?:dim3)?"
    r"(?:[(\[{<](\d{1,12}(?:[,x;]\d{1,12}){0,2})|(\d{1,12}(?:[,x;]\d{1,12}){2}))(?!\d|\.\d)"
)
_BLOCK = re.compile(r"(?<!max_)(?<!max)(?:block|threads|work-?group|local_?work_?|local)" + _EXTENT)
_GRID = re.compile(r"(?<!max_)(?<!max)(?:grid|blocks)" + _EXTENT)
_ALLOWED = re.compile(r"(?:allows|max_work_group_size[=:]*)([1-9]\d{1,4})")
_SHARED = re.compile(r"sharedmemory,required:(\d{1,12}),hardwarelimit:([1-9]\d{0,11})")


def _last(pattern: re.Pattern[str], text: str) -> tuple[int, ...]:
    """Return the last grid or block in the text, since earlier launches did not fail."""
    found = pattern.findall(text)
    return tuple(map(int, re.split("[,x;]", "".join(found[-1])))) if found else ()


def _format(extent: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, extent))})"


def sizes(text: str) -> Detail | None:
    block, grid, stated = _last(_BLOCK, text), _last(_GRID, text), _ALLOWED.search(text)
    most = int(stated[1]) if stated else MAX_THREADS
    opencl = re.search("opencl|clenqueue|work_group", text)
    if (threads := math.prod(block)) > most:
        where = " on most GPUs" if opencl and not stated else ""
        blocks = -(-threads * (math.prod(grid) or 1) // most)
        return Detail(
            f"Block {_format(block)} has {threads:,} threads; the limit is {most:,}{where}.",
            f"Use {blocks:,} blocks of {most:,} threads{'' if grid else ' for each'}, and guard "
            "the index.",
        )
    if opencl:
        return None
    for name, extent in (("Grid", grid), ("Block", block)):
        if 0 in extent:
            action = "Skip the launch when there is no work, as for an empty tensor."
            return Detail(f"{name} {_format(extent)} is empty.", action)
    if block[2:] and block[2] > MAX_BLOCK_Z:
        return Detail(
            f"Block {_format(block)} is {block[2]} deep; the limit in z is {MAX_BLOCK_Z}.",
            "Put the long side of the block in x.",
        )
    for axis, blocks, limit in zip("xyz", grid, MAX_GRID, strict=False):
        if blocks > limit:
            excess = f"has {blocks:,} blocks in {axis}; the limit is {limit:,}"
            action = "Put the long side of the grid in x, which allows 2^31 - 1 blocks."
            if axis == "x":
                action = "Let each block loop over more work."
            return Detail(f"Grid {_format(grid)} {excess}.", action)
    return None


def shared_memory(text: str) -> Detail | None:
    if not (match := _SHARED.search(text)):
        return None
    needed, most = map(int, match.groups())
    excess = f"{needed / most:.1f} times the limit of {most:,} B"
    return Detail(f"The kernel needs {needed:,} B of shared memory, {excess}.")
