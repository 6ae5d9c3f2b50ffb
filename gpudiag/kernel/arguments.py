"""The text of an --arg: TYPE[COUNT], TYPE[COUNT]=FILL, TYPE=VALUE or local[BYTES]."""

import ast
import math
import os
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpudiag.kernel import arithmetic
from gpudiag.launch.record import ITEM_SIZES, BadLaunch, Fill, value_range
from gpudiag.model.wording import did_you_mean
from gpudiag.replay.parameters import C_NAMES, element_type
from gpudiag.replay.protocol import Parameter, ParameterKind

_SPEC = re.compile(r"\s*(\w+)\s*(?:\[([^\]]*)\])?\s*(?:=(.*))?", re.DOTALL)
_WORDS = {
    "zeros": Fill("constant", 0),
    "ones": Fill("constant", 1),
    "range": Fill("range"),
    "empty": Fill("empty"),
}


@dataclass(frozen=True)
class ArgumentSpec:
    kind: ParameterKind
    dtype: str
    count: int = 1
    value: int | float = 0  # of a scalar
    fill: Fill | None = None
    file: str | None = None

    @property
    def itemsize(self) -> int:
        return ITEM_SIZES[self.dtype]

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("float", "complex"))

    def problem_as(self, parameter: Parameter) -> str | None:
        """Say why this argument's type does not suit a parameter, if it does not."""
        if parameter.kind is ParameterKind.BUFFER and self.kind is ParameterKind.SCALAR:
            return "needs a buffer, TYPE[COUNT]"
        element = element_type(parameter.type)
        if not element or self.kind is ParameterKind.LOCAL or self.dtype.startswith("complex"):
            return None
        if self.kind is ParameterKind.SCALAR:
            is_vector = re.search(r"[a-z]\d+$", parameter.type)
            wanted = ITEM_SIZES[element], element.startswith("float")
            fits = wanted == (self.itemsize, self.is_float) and not is_vector
        else:  # bytes can stand for anything
            fits = ITEM_SIZES[element] in (1, self.itemsize) or self.itemsize == 1
        return None if fits else f"needs {element}, and was given {self.dtype}"


def parse(spec: str, names: Mapping[str, int], folder: str = "") -> ArgumentSpec:
    match = _SPEC.fullmatch(spec)
    if not match or (match[2] is None and not match[3]):
        raise BadLaunch(
            f"--arg {spec!r} must be TYPE[COUNT], TYPE[COUNT]=FILL, TYPE=VALUE or local[BYTES]."
        )
    word, count, value = match[1], match[2], (match[3] or "").strip()
    if word == "local" and count and not value:
        return ArgumentSpec(ParameterKind.LOCAL, "uint8", _count(count, names, least=1))
    if (dtype := C_NAMES.get(word, word)) not in ITEM_SIZES:
        hint = (
            did_you_mean(word, [*ITEM_SIZES, *C_NAMES]) or f" There are: {', '.join(ITEM_SIZES)}."
        )
        raise BadLaunch(f"--arg {spec!r} has the unknown type {word}.{hint}")
    arg = ArgumentSpec(ParameterKind.SCALAR if count is None else ParameterKind.BUFFER, dtype)
    if count is None:
        return replace(arg, value=_value(value, arg, names))
    if value.startswith("@"):
        return _from_file(arg, count, os.path.abspath(os.path.join(folder, value[1:])), names)
    arg = replace(arg, count=_count(count, names))
    if value in _WORDS:
        return replace(arg, fill=_WORDS[value])
    if value in ("", "random"):
        return replace(arg, fill=Fill("random", 0, _usual_high(arg)))
    if value.isidentifier() and value not in (*names, "nan", "inf"):
        hint = did_you_mean(value, [*_WORDS, "random", *names])
        raise BadLaunch(
            f"--arg {spec!r}: a fill is zeros, ones, range, empty, A..B, a value or @FILE.{hint}"
        )
    first, dots, last = value.partition("..")
    if not dots:
        return replace(arg, fill=Fill("constant", _value(first, arg, names)))
    low, high = _value(first, arg, names), _value(last, arg, names)
    if not 0 <= high - low < math.inf:
        raise BadLaunch(f"--arg {spec!r}: {low} to {high} is no range.")
    return replace(arg, fill=Fill("random", low, high))


def _count(text: str, names: Mapping[str, int], least: int = 0) -> int:
    if (count := arithmetic.integer(text, names)) < least:
        raise BadLaunch(f"The size {text!r} is {count:,}; it must be at least {least}.")
    return count


def _usual_high(arg: ArgumentSpec) -> int:
    """Random integers are valid indexes into a buffer of the same length; bytes take any value."""
    if arg.is_float:
        return 1
    most = int(value_range(arg.dtype)[1])
    return most if arg.itemsize == 1 else min(most, max(0, arg.count - 1))


def _value(text: str, arg: ArgumentSpec, names: Mapping[str, int]) -> int | float:
    value = arithmetic.number(text, names, whole=not arg.is_float)
    low, high = value_range(arg.dtype)
    if math.isfinite(value) and not low <= value <= high:
        raise BadLaunch(f"{text!r} is {value:,}, which does not fit in {arg.dtype}.")
    return value


def _from_file(arg: ArgumentSpec, count: str, path: str, names: Mapping[str, int]) -> ArgumentSpec:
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
        raise BadLaunch(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, SyntaxError, LookupError, TypeError, struct.error) as error:
        raise BadLaunch(f"{path} is not a .npy file: {error}.") from error
    if kind != f"{arg.dtype[0]}{arg.itemsize}":
        raise BadLaunch(f"{path} holds {header['descr']}, not {arg.dtype}; save it with astype.")
    if nbytes < held * arg.itemsize:
        raise BadLaunch(f"{path} is cut off.")
    wanted = _count(count, names) if count.strip() else held
    if wanted > held or (wanted < held and not arithmetic.mentions_a_name(count)):
        raise BadLaunch(f"{path} holds {held:,} elements, not {wanted:,}.")
    return replace(arg, count=wanted, fill=Fill("npy"), file=path)
