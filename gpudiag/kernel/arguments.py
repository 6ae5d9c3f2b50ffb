"""The text of an --arg: TYPE[COUNT], TYPE[COUNT]=FILL, TYPE=VALUE or local[BYTES]."""

import ast
import math
import os
import re
import struct
from collections.abc import Mapping
from dataclasses import replace

from gpudiag.kernel import arithmetic
from gpudiag.model.wording import did_you_mean
from gpudiag.replay.case import Arg, BadCase, Fill, Role

SIZES = {f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
SIZES |= {"float16": 2, "float32": 4, "float64": 8, "complex64": 8, "complex128": 16, "bool": 1}
C_NAMES = {
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uchar": "uint8",
    "ushort": "uint16",
    "uint": "uint32",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "size_t": "uint64",
}
_SPEC = re.compile(r"\s*(\w+)\s*(?:\[([^\]]*)\])?\s*(?:=(.*))?", re.DOTALL)
_WORDS = {
    "zeros": (Fill.CONSTANT, 0),
    "ones": (Fill.CONSTANT, 1),
    "range": (Fill.RANGE, 0),
    "empty": (Fill.EMPTY, 0),
}
_LARGEST_FLOAT = {"float16": 65504.0, "float32": 3.4028235e38, "complex64": 3.4028235e38}


def parse(spec: str, names: Mapping[str, int], folder: str = "") -> Arg:
    match = _SPEC.fullmatch(spec)
    if not match or (match[2] is None and not match[3]):
        raise BadCase(
            f"--arg {spec!r} must be TYPE[COUNT], TYPE[COUNT]=FILL, TYPE=VALUE or local[BYTES]."
        )
    word, count, value = match[1], match[2], (match[3] or "").strip()
    if word == "local" and count and not value:
        return Arg(Role.LOCAL, "uint8", 1, _count(count, names, least=1))
    if (dtype := C_NAMES.get(word, word)) not in SIZES:
        hint = did_you_mean(word, [*SIZES, *C_NAMES]) or f" There are: {', '.join(SIZES)}."
        raise BadCase(f"--arg {spec!r} has the unknown type {word}.{hint}")
    arg = Arg(Role.SCALAR if count is None else Role.BUFFER, dtype, SIZES[dtype])
    if count is None:
        return replace(arg, low=_value(value, arg, names))
    if value.startswith("@"):
        return _from_file(arg, count, os.path.abspath(os.path.join(folder, value[1:])), names)
    arg = replace(arg, count=_count(count, names))
    if value in _WORDS:
        return replace(arg, fill=_WORDS[value][0], low=_WORDS[value][1])
    if value in ("", "random"):
        return replace(arg, fill=Fill.RANDOM, high=_usual_high(arg))
    if value.isidentifier() and value not in (*names, "nan", "inf"):
        hint = did_you_mean(value, [*_WORDS, "random", *names])
        raise BadCase(
            f"--arg {spec!r}: a fill is zeros, ones, range, empty, A..B, a value or @FILE.{hint}"
        )
    low, dots, high = value.partition("..")
    arg = replace(arg, low=_value(low, arg, names))
    if dots:
        arg = replace(arg, fill=Fill.RANDOM, high=_value(high, arg, names))
        if not 0 <= arg.high - arg.low < math.inf:
            raise BadCase(f"--arg {spec!r}: {arg.low} to {arg.high} is no range.")
    return arg


def _count(text: str, names: Mapping[str, int], least: int = 0) -> int:
    if (count := arithmetic.integer(text, names)) < least:
        raise BadCase(f"The size {text!r} is {count:,}; it must be at least {least}.")
    return count


def _limits(arg: Arg) -> tuple[int, int]:
    bits = 1 if arg.dtype == "bool" else 8 * arg.itemsize
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if arg.dtype[0] == "i" else (0, 2**bits - 1)


def _usual_high(arg: Arg) -> int:
    """Random integers are valid indexes into a buffer of the same length; bytes take any value."""
    if arg.is_float:
        return 1
    return _limits(arg)[1] if arg.itemsize == 1 else min(_limits(arg)[1], max(0, arg.count - 1))


def _value(text: str, arg: Arg, names: Mapping[str, int]) -> int | float:
    value = arithmetic.number(text, names, whole=not arg.is_float)
    if arg.is_float:
        fits = not math.isfinite(value) or abs(value) <= _LARGEST_FLOAT.get(arg.dtype, math.inf)
    else:
        fits = _limits(arg)[0] <= value <= _limits(arg)[1]
    if not fits:
        raise BadCase(f"{text!r} is {value:,}, which does not fit in {arg.dtype}.")
    return value


def _from_file(arg: Arg, count: str, path: str, names: Mapping[str, int]) -> Arg:
    """Only the header is read here, as the parent does without numpy."""
    try:
        with open(path, "rb") as file:
            start = file.read(8)
            if start[:6] != b"\x93NUMPY":
                raise ValueError("it does not start as one")
            (length,) = struct.unpack(
                *(("<H", file.read(2)) if start[6] == 1 else ("<I", file.read(4)))
            )
            header = ast.literal_eval(file.read(min(length, 1 << 16)).decode())
            held, kind = math.prod(header["shape"]), header["descr"][1:]
            nbytes = os.fstat(file.fileno()).st_size - file.tell()
    except OSError as error:
        raise BadCase(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, SyntaxError, LookupError, TypeError, struct.error) as error:
        raise BadCase(f"{path} is not a .npy file: {error}.") from error
    if kind != f"{arg.dtype[0]}{arg.itemsize}":
        raise BadCase(f"{path} holds {header['descr']}, not {arg.dtype}; save it with astype.")
    if nbytes < held * arg.itemsize:
        raise BadCase(f"{path} is cut off.")
    wanted = _count(count, names) if count.strip() else held
    if wanted > held or (wanted < held and not arithmetic.mentions_a_name(count)):
        raise BadCase(f"{path} holds {held:,} elements, not {wanted:,}.")
    return replace(arg, count=wanted, fill=Fill.FILE, file=path)
