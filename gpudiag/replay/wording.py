"""How findings speak of a launch's buffers, whichever command found them."""

from gpudiag.backends.protocol import Edge
from gpudiag.launch.record import BufferSpec, Launch
from gpudiag.model.wording import counted

SIDES = {Edge.END: "past the end of", Edge.START: "before the start of"}


def short_name(launch: Launch, buffer: int) -> str:
    """Return a name that no other buffer of the launch has: `x`, or else arg2, or else buffer3."""
    number = launch.argument_of(buffer)
    if number is None or not launch.arguments[number].is_pointer:
        return f"buffer{buffer}"
    return launch.arguments[number].name or f"arg{number + 1}"


def shape(buffer: BufferSpec) -> str:
    return f"{buffer.dtype}[{buffer.count}]" if buffer.dtype else counted(buffer.size, "byte")


def describe(launch: Launch, buffer: int) -> str:
    """Return words such as "`x` (argument 1, float32[1000])"."""
    number, size = launch.argument_of(buffer), launch.buffers[buffer].size
    held = shape(launch.buffers[buffer]) if size or launch.buffers[buffer].dtype else "size unknown"
    if number is None:
        return f"a buffer ({held}) that another buffer points to"
    name = launch.arguments[number].name
    if not launch.arguments[number].is_pointer:
        return f"a buffer ({held}) in " + (f"`{name}`" if name else f"argument {number + 1}")
    return (
        f"`{name}` (argument {number + 1}, {held})" if name else f"argument {number + 1} ({held})"
    )


def distance(buffer: BufferSpec, reach: tuple[int, int]) -> str:
    """Word the least and the most bytes that an access can be away, in elements if possible."""
    unit = "element" if buffer.dtype else "byte"
    least, most = (-(-nbytes // buffer.itemsize) for nbytes in reach)
    return counted(most, unit) if least == most else f"{least:,} to {most:,} {unit}s"
