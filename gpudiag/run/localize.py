"""From a fault to the buffer that it is about, and to the least data that brings it back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gpudiag.run.bundle import LENIENT, Plan
from gpudiag.run.event_log import Buffer, Fault, Kind, Launch
from gpudiag.run.replayer import SOUND, WROTE

BAD_ADDRESS = ("CUDA_ERROR_ILLEGAL_ADDRESS", "SIGSEGV", "SIGBUS")
MISALIGNED = "CUDA_ERROR_MISALIGNED_ADDRESS"
PAGE = 4096  # to which a GPU tells the address of a fault
Replay = Callable[[Plan], str]


@dataclass(frozen=True)
class Inquiry:
    culprit: Buffer | None = None
    offset: int | None = None  # of the access, from the buffer's start
    replayed: str | None = None  # how the launch ended when it was replayed as it ran
    plan: Plan | None = None  # one that fails alike
    ours: bool | None = False  # whether only the fence's tight placement makes it fail


def number_of(buffer: Buffer | None, launch: Launch | None) -> int | None:
    def same(other: Buffer) -> bool:
        return replace(other, data=None, pointers=()) == replace(
            buffer or other, data=None, pointers=()
        )

    buffers = launch.buffers if launch and buffer else ()
    return next((number for number, each in enumerate(buffers) if same(each)), None)


def _by_address(fault: Fault, logged: Iterable[int]) -> Inquiry:
    if fault.culprit:
        return Inquiry(fault.culprit, fault.offset)
    buffers = (*(fault.launch.buffers if fault.launch else ()), *fault.blocks)
    addresses = logged if fault.address is None else (fault.address,)
    for address in addresses if fault.error in BAD_ADDRESS else ():
        for buffer in buffers:
            if buffer.guard != "none" and buffer.span[0] <= address < buffer.span[1]:
                return Inquiry(buffer, address - buffer.address)
    return Inquiry()


def _may_be_ours(fault: Fault, found: Inquiry) -> bool:
    """Any kernel may count on the usual alignment, and a library may reach up to it."""
    culprit, launch = found.culprit, fault.launch
    if fault.in_padding:
        return True
    if fault.error == MISALIGNED or (fault.error in BAD_ADDRESS and fault.address == 0):
        return not launch or any(buffer.address % LENIENT for buffer in launch.buffers)
    if fault.error not in BAD_ADDRESS or (launch and not fault.library):
        return False
    if not culprit:
        return not launch or any(buffer.address % LENIENT for buffer in launch.buffers)
    near = 0 <= (found.offset or 0) - culprit.size < PAGE
    return culprit.guard == "end" and near and bool(culprit.address % LENIENT)


def inquire(fault: Fault, logged: Iterable[int], replay: Replay | None, *, shrink: bool) -> Inquiry:
    """`logged` are the addresses of new Xids. `replay` is None where the launch cannot be."""
    found, launch = _by_address(fault, logged), fault.launch
    doubtful, bad_address = _may_be_ours(fault, found), fault.error in BAD_ADDRESS
    found = replace(found, ours=None if doubtful else False)
    if not (replay and launch and (shrink or doubtful or (bad_address and not found.culprit))):
        return found

    def alike(plan: Plan) -> bool:
        return replay(plan) in (
            (*WROTE.values(), *BAD_ADDRESS) if fault.kind is Kind.CANARY else (fault.error,)
        )

    plan, number = Plan.as_it_ran(launch), number_of(found.culprit, launch)
    if number is not None and plan.guards[number] == "none":  # it had only canaries
        plan = replace(plan, guards=(*plan.guards[:number], "end", *plan.guards[number + 1 :]))
    found = replace(found, replayed=replay(plan))
    if not alike(plan):
        return found
    if doubtful:
        lenient = replace(plan, align=LENIENT)
        if replay(lenient) == SOUND or (fault.library and replay(lenient) == WROTE["after"]):
            return replace(found, ours=True)
        if replay(lenient) in WROTE.values():
            found = replace(found, ours=False)
        elif alike(lenient):
            found, plan = replace(found, ours=False), lenient
    # Only a launch that is sound with room around every buffer has a buffer to blame.
    about_a_buffer = (bad_address or fault.kind is Kind.CANARY) and replay(
        plan.guarding(None)
    ) == SOUND
    if about_a_buffer:
        suspects = [n for n, guard in enumerate(plan.guards) if guard != "none"]
        suspects.sort(key=lambda n: (plan.guards[n] != "freed", n))
        for suspect in suspects if number is None else (number,):
            if alike(plan.guarding(suspect)):
                plan = plan.guarding(suspect)
                found = replace(found, culprit=found.culprit or launch.buffers[suspect])
                break

    def still_fails(kept: frozenset[int]) -> bool:
        less = replace(plan, kept=kept)
        return alike(less) and (not about_a_buffer or replay(less.guarding(None)) == SOUND)

    if shrink:
        plan = replace(plan, kept=_least(plan.kept, launch, still_fails))
    return replace(found, plan=plan)


def _least(
    kept: frozenset[int], launch: Launch, still_fails: Callable[[frozenset[int]], bool]
) -> frozenset[int]:
    if still_fails(frozenset()):
        return frozenset()
    for number in sorted(kept, key=lambda n: -launch.buffers[n].size):
        if still_fails(kept - {number}):
            kept -= {number}
    return kept
