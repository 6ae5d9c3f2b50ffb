"""A fault under the fence, in words."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpudiag.knowledge import error_codes
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, blocked, failed, warned
from gpudiag.replay.runner.cuda_names import demangled
from gpudiag.run import refusal
from gpudiag.run.bundle import LENIENT
from gpudiag.run.event_log import Buffer, Fault, Kind, Launch, PaddingWrite, Place
from gpudiag.run.localize import BAD_ADDRESS, PAGE, Inquiry, number_of

_LONGEST_NAME, _CANDIDATES = 160, 4
_CHECK_THE_INDEX = (
    "Check the kernel's index, and its guard or mask, against the size of that buffer."
)
_CHECK_THE_CALL = (
    "Check the sizes, strides and indexes that the call is given. If they are right, send the "
    "library's maintainers the reproducer that --capture makes."
)
_KEEP_IT = "Keep a reference to the buffer for as long as kernels are given its address."
_NAME_IT = "To name the kernel, leave out any --fence-only, or else use compute-sanitizer."
_ALIGN_IT = f"Rerun with --fence-align {LENIENT}, which places buffers as the frameworks do."


def spell(place: Place | None) -> str | None:
    return f"{place[0]}:{place[1]}" if place and place[0] else None


def _at(verb: str, place: Place | None) -> str:
    return f", {verb} at {spell(place)}" if spell(place) else ""


def short_name(symbol: str) -> str:
    name = demangled(symbol).replace("(anonymous namespace)::", "")
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."


def _grid(launch: Launch) -> tuple[int, ...]:
    pairs = zip(launch.threads, launch.block, strict=False)
    return launch.grid or tuple(math.ceil(n / max(1, each)) for n, each in pairs)


def _tuple(sizes: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, sizes))})"


def _who(fault: Fault) -> str:
    if not (launch := fault.launch):
        what = "A kernel in a CUDA graph" if fault.in_graph else "Work that was not watched"
        return what + (f", before {spell(fault.place)}," if fault.place else "")
    whose = f"{fault.library}'s kernel" if fault.library else "The kernel"
    where = f" at {spell(fault.place)}" if fault.place else ""
    if launch.api == "cuda":
        sizes = f"grid {_tuple(launch.grid)} and block {_tuple(launch.block)}"
    else:
        local = f"local size {_tuple(launch.block)}" if launch.block else "no local size"
        sizes = f"global size {_tuple(launch.threads)} and {local}"
    return f"{whose} {short_name(launch.kernel)}, launched{where} with {sizes},"


def argument_of(buffer: Buffer | None, launch: Launch | None) -> str | None:
    """Its name where the driver knows it, and else its number from 1."""
    number = number_of(buffer, launch)
    for count, argument in enumerate(launch.arguments if launch else (), 1):
        if any(pointer[1] == number for pointer in argument.pointers):
            return argument.name or str(count)
    return None


def describe(buffer: Buffer, launch: Launch | None) -> str:
    argument = argument_of(buffer, launch)
    what = f"a buffer of {counted(buffer.size, 'byte')}" if buffer.size else "a buffer"
    where = f" in argument {argument}" if argument else ""
    return f"{what}{where}{_at('allocated', buffer.allocated)}{_at('freed', buffer.freed)}"


def _how_far(fault: Fault, buffer: Buffer, offset: int | None) -> str:
    exact = fault.kind is Kind.CANARY or fault.address is not None
    if offset is None:
        return "outside"
    side = "before the start of" if offset < 0 else "past the end of"
    if exact:
        return f"at byte {offset:,}, {side}"
    beyond = -offset - PAGE if offset < 0 else offset - buffer.size
    return f"about {counted(beyond, 'byte')} " * (beyond >= PAGE) + side


def _bad_access(fault: Fault, found: Inquiry) -> Finding:
    who, launch, buffer = _who(fault), fault.launch, found.culprit
    action = _NAME_IT if not launch else _CHECK_THE_CALL if fault.library else _CHECK_THE_INDEX
    if fault.in_graph:
        action = "Rerun without CUDA graphs, or under compute-sanitizer, to name the kernel."
    if buffer and buffer.guard == "freed":
        message = f"{who} used memory that had been freed: {describe(buffer, launch)}."
        return Finding("use-after-free", Blame.CODE, message, _KEEP_IT)
    if buffer:
        verb = "wrote" if fault.kind is Kind.CANARY else "read or wrote"
        where = _how_far(fault, buffer, found.offset)
        message = f"{who} {verb} {where} {describe(buffer, launch)}."
        return Finding("out-of-bounds", Blame.CODE, message, action)
    message = f"{who} touched an address that is in no buffer ({fault.error})."
    if launch and launch.buffers:
        given = "; ".join(describe(each, launch) for each in launch.buffers[:_CANDIDATES])
        more = len(launch.buffers) - _CANDIDATES
        message += f" It was given {given}" + f"; and {more} more" * (more > 0) + "."
        if not found.plan and not any(each.data for each in launch.buffers):
            action = "The fault depends on the data. --capture keeps that, and finds the buffer."
        elif not fault.library:
            action = "Check the kernel's pointers, and the indexes that it reads from memory."
    # On a CPU, the driver's own threads can crash during a launch too.
    sure = found.plan or fault.address is None
    return Finding("out-of-bounds", Blame.CODE if sure else Blame.UNKNOWN, message, action)


def spilled(spills: Sequence[PaddingWrite]) -> list[Finding]:
    findings = []
    for spill in list({each.buffer.allocated: each for each in spills}.values())[:_CANDIDATES]:
        message = (
            f"A library, or other work that was not watched, wrote at byte {spill.offset:,}, past "
            f"the end of {describe(spill.buffer, None)}. That is within the {LENIENT} bytes to "
            "which the frameworks round a buffer, so it harms no other, and the program went on."
        )
        action = "If your code gives a library the size of that buffer, check it."
        source = spell(spill.buffer.allocated)
        findings.append(Finding("write-in-padding", Blame.UNKNOWN, message, action, source=source))
    return findings


def _refused(fault: Fault) -> Finding:
    assert fault.launch and fault.launch.limits
    unknown = "It breaks no limit that gpudiag knows.", "Check its arguments and attributes."
    problem, action = next(refusal.broken_limits(fault.launch, fault.launch.limits), unknown)
    message = f"{_who(fault)} was refused with {fault.error}. {problem}"
    return Finding("invalid-launch", Blame.CODE, message, action)


def _other_error(fault: Fault) -> Finding:
    message = f"{_who(fault)} ended with {fault.error}."
    if not (error := error_codes.errors().get(fault.error)):
        return Finding("kernel-fault", Blame.UNKNOWN, message, "Run `gpudiag check`.")
    advice = error.advice
    action = _NAME_IT if not fault.launch else advice.action
    if fault.launch and advice.failure_class in ("illegal-access", "device-assert"):
        action = _CHECK_THE_CALL if fault.library else "Check the kernel, and what it is given."
    return Finding(advice.failure_class, advice.blame, f"{message} {advice.means}", action)


def _metrics(fault: Fault, found: Inquiry) -> dict[str, Metric]:
    launch, buffer = fault.launch, found.culprit
    metrics: dict[str, Metric] = {
        "error": fault.error or None,
        "launched_at": spell(fault.place) if launch else None,
        "library": fault.library,
    }
    if launch:
        metrics["kernel"] = demangled(launch.kernel)
        for name, sizes in (
            ("grid", _grid(launch)),
            ("block", launch.block),
            ("global", launch.threads),
        ):
            metrics[name] = ",".join(map(str, sizes)) or None
    if buffer:
        metrics |= {"buffer_bytes": buffer.size or None, "offset": found.offset}
        metrics |= {"allocated_at": spell(buffer.allocated), "freed_at": spell(buffer.freed)}
    return {name: value for name, value in metrics.items() if value is not None}


def judge(fault: Fault, found: Inquiry, *, command_failed: bool) -> Outcome:
    metrics, launch = _metrics(fault, found), fault.launch
    if found.ours:
        message = (
            f"{_who(fault)} fails only because the fence places buffers more tightly than usual. "
            "That is no fault of the program's, but what came after it was not watched."
        )
        finding = Finding("fence-alignment", Blame.UNKNOWN, message, _ALIGN_IT)
        return replace(blocked("the fence's own placement stopped it", finding), metrics=metrics)
    if fault.kind is Kind.REFUSED:
        finding = _refused(fault)
    elif fault.kind is Kind.ERROR and fault.error not in BAD_ADDRESS:
        finding = _other_error(fault)
    else:
        finding = _bad_access(fault, found)
    if found.ours is None:
        doubt = (
            " A library may reach up to the usual alignment, so the fence itself may be the cause."
        )
        action = _ALIGN_IT if launch else finding.action
        finding = replace(
            finding, blame=Blame.UNKNOWN, message=finding.message + doubt, action=action
        )
    finding = replace(
        finding,
        fingerprint=_traits(fault, found),
        argument=argument_of(found.culprit, launch),
        source=spell(fault.place) if launch else None,
    )
    if fault.kind is Kind.REFUSED and not command_failed:  # an autotuner tries such launches
        return warned(finding, **metrics)
    return replace(failed(finding, **metrics), summary=_summary(finding, launch))


def _traits(fault: Fault, found: Inquiry) -> str:
    """The kernel, the buffer's place among its arguments, the side, and how the fault showed."""
    side = "" if found.offset is None else "before" if found.offset < 0 else "after"
    kernel = fault.launch.kernel if fault.launch else ""
    return f"{kernel} {number_of(found.culprit, fault.launch)} {side} {fault.kind} {fault.error}"


def _summary(finding: Finding, launch: Launch | None) -> str:
    what = finding.code.replace("-", " ")
    return f"{what}, in {short_name(launch.kernel)[:60]}" if launch else what
