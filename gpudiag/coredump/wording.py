"""Put the fault in a core dump into words."""

import re
from dataclasses import replace

from gpudiag.coredump.reader import ASSERTION, KernelFault
from gpudiag.host.symbols import short_name
from gpudiag.knowledge import error_codes, table
from gpudiag.knowledge.advice import Advice
from gpudiag.model.wording import counted, in_brackets

_OF_A_TOOLKIT = re.compile(
    r"/(?:site|dist)-packages/|/(?:cuda[^/]*/(?:.*/)?|targets/\w+-linux/)include/|^/usr/include/"
)
_CHECK_THE_LINE = "Check the index or the pointer on that line against the size of its buffer."
_CHECK_THE_INPUTS = "Check the kernel's inputs against that assertion: often an index is too large."
_RECORD_IT = "Use `gpudiag run -- COMMAND`, without --dump. Its recorder names the kernel."
_GET_THE_LINE = (
    "If the kernel is yours, compile it with -lineinfo, which costs no speed, and dump again to "
    "get the line. If it is a library's, check the sizes and the indexes that you pass to it."
)


def _known(fault: KernelFault) -> list[str]:
    unknown = [f"raises GPU exception {fault.exception}", "CUDA_ERROR_LAUNCH_FAILED"]
    return list(table("gpu_exceptions.toml").get(str(fault.exception), unknown))


def error_name(fault: KernelFault) -> str:
    return _known(fault)[1]


def source(fault: KernelFault) -> str | None:
    """Return the innermost line that is the user's own, or else the kernel's."""
    own = [line for line in fault.lines if not _OF_A_TOOLKIT.search(line)]
    return next(iter([*own, *fault.lines[-1:]]), None)


def where(fault: KernelFault) -> str:
    """Return words such as "at a.h:6, inlined at k.cu:11", or "" if the line is not known."""
    if not (first := source(fault)):
        return ""
    lines = dict.fromkeys(fault.lines[fault.lines.index(first) :])
    return f"{'at' if fault.is_exact else 'at or shortly before'} {', inlined at '.join(lines)}"


def what(fault: KernelFault) -> str:
    """Return what the kernel does, and where: the rest of a sentence that names the kernel."""
    return " ".join(filter(None, (_known(fault)[0], where(fault))))


def _threads(fault: KernelFault) -> str:
    if not fault.threads:
        return "Its threads had ended by the time the GPU stopped, so they are not known."
    first, last = in_brackets(fault.threads[0]), in_brackets(fault.threads[-1])
    who = f"thread {first}"
    if len(fault.threads) > 1:
        who = f"one or more of {len(fault.threads)} threads, from {first} to {last},"
    others = f" {counted(fault.warps - 1, 'other warp')} faulted too." if fault.warps > 1 else ""
    sizes = f"grid {in_brackets(fault.grid)} and block {in_brackets(fault.block_size)}"
    return f"It was {who} in block {in_brackets(fault.block)} of a launch with {sizes}.{others}"


def advice(fault: KernelFault) -> Advice:
    usual = error_codes.errors()[error_name(fault)].advice
    kernel = f"The kernel {short_name(fault.kernel)}" if fault.kernel else "A kernel"
    if fault.exception == ASSERTION:
        action = _CHECK_THE_INPUTS
    elif not fault.kernel:
        action = _RECORD_IT
    elif usual.failure_class == "illegal-access":
        action = _CHECK_THE_LINE if fault.lines else _GET_THE_LINE
    else:
        action = usual.action
    return replace(
        usual, means=f"{kernel} {what(fault)}. {_threads(fault)}", action=action, late=False
    )
