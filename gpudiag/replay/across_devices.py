"""The user's own kernel as a test of the hardware: replay it on each device, and compare bits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpudiag.launch.record import BadLaunch
from gpudiag.model.device import Device
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, failed, passed, warned
from gpudiag.replay import probes
from gpudiag.replay.protocol import LaunchRequest
from gpudiag.replay.session import ProbeFailed, ReplaySession

# Of runs that differ on one device, with none on the others. If a race were as likely on either of
# two devices, so many would all fall on a given one 1 time in 256.
ENOUGH = 8
_SECONDS = 2.0
_TEST_IT = "Take that GPU out of service, and run `gpudiag check --level deep` on it."
_TEST_BOTH = "Run `gpudiag check --level deep`, and replay the launch on a third GPU."


@dataclass(frozen=True)
class Replays:
    """The runs of one launch on one device."""

    device: str
    model: str  # devices of one model and driver give the same bits
    results: tuple[str, ...]  # a digest of each run's bits, or how it failed
    failures: int = 0  # runs that failed as the program's launch did

    @property
    def differing(self) -> int:
        return len(self.results) - max(Counter(self.results).values())


@dataclass(frozen=True)
class Comparison:
    message: str
    blame: Blame  # for the failure of the program's own launch
    fault: Finding | None = None  # of a device, which may be another than the program's
    runs: int = 0
    devices: int = 1
    has_failed_again: bool = False  # on the program's device

    @property
    def outcome(self) -> Outcome:
        metrics = {"runs": self.runs, "devices": self.devices}
        if not self.fault:
            return passed(self.message[0].lower() + self.message[1:-1], **metrics)
        return (failed if self.fault.blame is Blame.HARDWARE else warned)(self.fault, **metrics)


def _names(group: Sequence[Replays]) -> str:
    return ", ".join(each.device for each in group)


def _odd_ones(alike: Sequence[Replays]) -> list[tuple[Replays, int]]:
    """Return each device whose runs differ from a result on which all the others agree."""
    odd = []
    for each in alike:
        agreed = {result for other in alike if other is not each for result in other.results}
        if len(agreed) == 1 and (wrong := sum(result not in agreed for result in each.results)):
            odd.append((each, wrong))
    return odd


def _of_an_odd_one(own: Replays, alike: Sequence[Replays]) -> Comparison | None:
    odd = _odd_ones(alike)
    if len(odd) == 2:  # two devices, and each always gives the same
        odd = [(each, wrong) for each, wrong in odd if each.failures]
        if len(odd) != 1:
            said = (
                f"{alike[0].device} and {alike[1].device} are alike, but each gives its own "
                "result. One of them miscomputes, or the kernel reads unwritten memory."
            )
            return Comparison(
                said, Blame.UNKNOWN, Finding("wrong-result", Blame.UNKNOWN, said, _TEST_BOTH)
            )
    if not odd:
        return None
    ((device, wrong),) = odd
    others = [each for each in alike if each is not device]
    runs = sum(len(each.results) for each in others)
    said = (
        f"The result differs only on {device.device}: in {wrong} of {len(device.results)} runs "
        f"with the same inputs, while all {runs} on {_names(others)} agree."
    )
    if wrong < ENOUGH:
        said += " That is too few to tell a faulty GPU from a rare race."
        return Comparison(
            said, Blame.UNKNOWN, Finding("wrong-result", Blame.UNKNOWN, said, _TEST_BOTH)
        )
    blame = Blame.HARDWARE if device is own else Blame.CODE if own.failures else Blame.UNKNOWN
    return Comparison(said, blame, Finding("wrong-result", Blame.HARDWARE, said, _TEST_IT))


def _without_an_odd_one(
    own: Replays, alike: Sequence[Replays], others: Sequence[Replays]
) -> Comparison:
    runs = counted(len(own.results), "replay")
    if len(alike) > 1 and sum(bool(each.differing) for each in alike) > 1:
        said = (
            f"The result differs from run to run on {_names([e for e in alike if e.differing])}: "
            "a race, or the order of atomics, and no single GPU."
        )
        return Comparison(said, Blame.CODE if own.failures else Blame.UNKNOWN)
    if not own.failures:
        agree = f", and {_names(alike)} give the same bits" if len(alike) > 1 else ""
        return Comparison(f"Nothing fails in {runs}{agree}.", Blame.UNKNOWN)
    if failing := [each for each in others if each.failures]:
        said = (
            f"It fails the same way on {_names([own, *failing])}, so the code or its data does it."
        )
        return Comparison(said, Blame.CODE)
    share = f"{own.failures} of {runs}" if own.results[1:] else "its replay"
    often = f"It fails in {share} on {own.device}"
    if others:
        said = (
            f"{often}, and never on {_names(others)}, which computes in another way. With one such "
            "GPU, its faults cannot be told from those of its kernel or its precision."
        )
        return Comparison(said, Blame.UNKNOWN)
    if own.differing:
        said = (
            f"{often}, with results that differ. With one device, a race or the order of atomics "
            "cannot be told from a device that miscomputes."
        )
        return Comparison(said, Blame.CODE if own.failures == len(own.results) else Blame.UNKNOWN)
    said = f"{often}. With one device, a fault of its own that repeats exactly is not ruled out."
    return Comparison(said, Blame.CODE)


def judge(own: Replays, others: Sequence[Replays]) -> Comparison:
    """`own` are the runs on the program's device."""
    alike = [own, *(each for each in others if each.model == own.model)]
    found = _of_an_odd_one(own, alike) or _without_an_odd_one(own, alike, others)
    runs = sum(len(each.results) for each in (own, *others))
    return replace(found, runs=runs, devices=1 + len(others), has_failed_again=bool(own.failures))


def _model(device: Device) -> str:
    return f"{device.platform} {device.name} {device.driver}"


def peers(device: Device, devices: Sequence[Device]) -> list[Device]:
    """Return the other devices that must give the same bits, but for those in another job's use."""
    return [
        each
        for each in devices
        if each.id != device.id and each.shares_platform_with(device)
        if _model(each) == _model(device) and not each.busy
    ]


async def _by_bits(session: ReplaySession, request: LaunchRequest) -> Replays:
    result = await session.submit(probes.digests, replace(request, seconds=_SECONDS))
    results = result.digests or (result.ending,)
    return Replays(session.device.id, _model(session.device), results, result.runs_with_a_nan)


async def _by_ending(session: ReplaySession, request: LaunchRequest, runs: int) -> Replays:
    results = [await session.submit(probes.once, request) for _ in range(runs)]
    failures = sum(bool(each.fault or each.writes) for each in results)
    endings = tuple("failure" if each.fault or each.writes else each.ending for each in results)
    return Replays(session.device.id, _model(session.device), endings, failures)


async def compare(
    session: ReplaySession, others: Sequence[Device], request: LaunchRequest, *, faults: bool
) -> Comparison:
    """`faults` says that the request has just failed on the session's device.

    A fault logs an Xid on a GPU, so it is repeated only while the devices disagree.
    """
    own = Replays(session.device.id, _model(session.device), ("failure",), 1)
    theirs: list[Replays] = []
    for device in others:
        other = ReplaySession(session.pool, device, session.timeout)
        try:
            theirs.append(
                await (_by_ending(other, request, 1) if faults else _by_bits(other, request))
            )
            if faults and not theirs[-1].failures:
                theirs[-1] = await _by_ending(other, request, ENOUGH)
        except (BadLaunch, ProbeFailed):  # such as a device that has no room for it
            pass
        await other.close()
        if faults and theirs and theirs[-1].failures:
            return judge(own, theirs[-1:])
    if not faults:
        own = await _by_bits(session, request)
    elif theirs:
        own = await _by_ending(session, request, ENOUGH)
    return judge(own, theirs)
