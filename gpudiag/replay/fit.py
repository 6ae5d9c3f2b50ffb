"""Whether the arguments fit the kernel, and the launch the device."""

import math
import re
from collections.abc import Iterator

from gpudiag.kernel.arguments import C_NAMES, SIZES
from gpudiag.model.device import Backend
from gpudiag.model.wording import counted, size
from gpudiag.replay.case import Arg, BadCase, Case, Role
from gpudiag.replay.protocol import Parameter, Signature

_FORMS = {
    Role.BUFFER: "a buffer, TYPE[COUNT]",
    Role.SCALAR: "a scalar, TYPE=VALUE",
    Role.LOCAL: "local[BYTES]",
}


def _element(c_type: str) -> str | None:
    """The numpy type of a plain C type, or of a vector's elements."""
    words = re.sub(r"\b(const|volatile|signed|__\w+|restrict)\b|[*]", " ", c_type).split()
    unsigned = "u" * ("unsigned" in words)
    base = next((word for word in words if word != "unsigned"), "int" if unsigned else "")
    if match := re.fullmatch(r"(u?int\d+)_t", base):
        return match[1]
    return C_NAMES.get(unsigned + re.sub(r"\d+$", "", base))


def _mismatch(parameter: Parameter, arg: Arg) -> str | None:
    if parameter.role not in (None, arg.role):
        return f"needs {_FORMS[parameter.role or arg.role]}"
    element, given = _element(parameter.type), 8 if arg.role is Role.BUFFER else arg.nbytes
    if arg.role is not Role.LOCAL and parameter.nbytes not in (None, given):
        return f"takes {parameter.nbytes} bytes, and was given {given}"
    if not element or arg.role is Role.LOCAL or arg.dtype.startswith("complex"):
        return None
    if arg.role is Role.SCALAR:
        fits = (SIZES[element], element.startswith("float")) == (arg.itemsize, arg.is_float)
        fits &= not re.search(r"[a-z]\d+$", parameter.type)  # a vector
    else:  # bytes can stand for anything
        fits = 1 in (SIZES[element], arg.itemsize) or SIZES[element] == arg.itemsize
    return None if fits else f"needs {element}, and was given {arg.dtype}"


def check_arguments(case: Case, signature: Signature) -> None:
    parameters = signature.parameters
    if len(parameters) != len(case.args):
        listed = ", ".join(f"{each.type} {each.name}".strip() for each in parameters)
        raise BadCase(
            f"{case.program.kernel} takes {counted(len(parameters), 'argument')} ({listed}), "
            f"and was given {len(case.args)}."
        )
    for number, (parameter, arg) in enumerate(zip(parameters, case.args, strict=True), 1):
        if problem := _mismatch(parameter, arg):
            spelled = f"{parameter.type} {parameter.name}".strip()
            raise BadCase(f"Argument {number} of {case.program.kernel} ({spelled}) {problem}.")


def check_memory(case: Case, signature: Signature) -> None:
    if (total := sum(case.args[number].nbytes for number in case.buffers)) > signature.memory:
        raise BadCase(
            f"The buffers take {size(total)}, and there is room for {size(signature.memory)}."
        )


def _spell(extent: tuple[int, ...], axes: int) -> str:
    return ",".join(map(str, extent[:axes]))


def _working(case: Case, signature: Signature) -> str:
    limits, room = signature.limits, min(signature.limits.threads, signature.max_threads)
    block = list(signature.required_block or ())
    for axis in range(3) if not block else ():
        block.append(max(1, min((case.block or case.threads)[axis], limits.block[axis], room)))
        room //= block[-1]
    grid = [-(-n // size) for n, size in zip(case.threads, block, strict=True)]
    if any(n > most for n, most in zip(grid, limits.grid or grid, strict=True)):
        return "Spread the blocks over x, which allows the most, or let each thread loop."
    threads = tuple(max(1, n) * size for n, size in zip(grid, block, strict=True))
    guard = ", and guard the index" if threads != case.threads else ""
    return (
        f"Use --global {_spell(threads, case.axes)} --local {_spell(tuple(block), case.axes)}, "
        f"which is {counted(max(1, math.prod(grid)), 'block')} of {math.prod(block):,}{guard}."
    )


def broken_limits(case: Case, signature: Signature) -> Iterator[tuple[str, str]]:
    """What is wrong with the launch, and a way out."""
    limits, block = signature.limits, case.block

    def over(what: str, value: int, most: int, whose: str) -> str:
        return f"{what}; {whose} allows {most:,}, so that is {value - most:,} too many."

    problems = []
    if block:
        count, shape = math.prod(block), f"Block {block}"
        if signature.required_block and block != signature.required_block:
            problems.append(
                f"{shape} is not the {signature.required_block} that the kernel requires."
            )
        for most, whose in (
            (limits.threads, "this device"),
            (signature.max_threads, "this kernel"),
        ):
            if count > most:
                problems.append(over(f"{shape} has {count:,} threads", count, most, whose))
        for axis, n, most in zip("xyz", block, limits.block, strict=True):
            if n > most:
                problems.append(
                    over(f"{shape} has {n:,} threads along {axis}", n, most, "this device")
                )
        for axis, n, each in zip("xyz", case.threads, block, strict=True):
            if n % each:
                problems.append(
                    f"The global size {n:,} along {axis} is no multiple of the local size "
                    f"{each:,}; {n % each:,} are left over."
                )
    for axis, n, most in zip("xyz", case.grid, limits.grid or case.grid, strict=True):
        if n > most:
            problems.append(over(f"The grid has {n:,} blocks along {axis}", n, most, "this device"))
    if not case.thread_count and case.program.backend is Backend.CUDA:
        problems.append(f"Grid {case.grid} is empty, and CUDA needs at least 1 block.")
    if problems:
        yield problems[0], _working(case, signature)
    dynamic = case.shared + sum(arg.nbytes for arg in case.args if arg.role is Role.LOCAL)
    if (total := dynamic + signature.static_shared) > limits.shared_opt_in:
        what = f"A block takes {total:,} bytes of shared memory"
        left = limits.shared_opt_in - signature.static_shared
        action = f"Use at most local[{left}]." if left > 0 else "Declare smaller shared arrays."
        yield over(what, total, limits.shared_opt_in, "this device"), action
