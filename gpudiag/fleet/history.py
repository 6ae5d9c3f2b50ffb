"""Combine several reports of one node: a finding stands until its check has run again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from gpudiag.fleet.checked import ANY_DEVICE, key_of, slot
from gpudiag.fleet.digest import Digest
from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.report import WORST_FIRST, Verdict, decide, worst
from gpudiag.model.result import Result, Status
from gpudiag.report import summary


def combined(history: Sequence[Digest]) -> Digest:
    """Return the newest digest plus the older results that no later run has superseded."""
    newest, *older = sorted(history, key=_precedence, reverse=True)
    if not older:
        return newest
    last = _last_runs(history)
    described = next((digest for digest in (newest, *older) if digest.devices), newest)
    devices = {slot(device): _with_rates(device, history) for device in described.devices}
    totals = Counter(newest.node.totals or {})
    results: dict[object, Result] = {}
    verdicts = [Verdict.PASS]
    for digest in (newest, *older):
        current = list(_still_valid(digest, last, described))
        own = {device.id: device for device in digest.devices}
        for result in current:
            device, peer = (_new_id(own, name, devices) for name in (result.device, result.peer))
            fingerprints = tuple(finding.fingerprint for finding in result.findings)
            if (key := (result.check, device, peer, result.status, fingerprints)) not in results:
                results[key] = replace(result, device=device, peer=peer)
                if digest is not newest and result.family != "fleet":
                    totals[summary.word(result)] += 1
        if _failed_strictly(digest) and any(each.status is Status.WARN for each in current):
            verdicts.append(Verdict.FAIL)
        elif digest is newest and len(current) == len(digest.results):
            verdicts.append(digest.node.verdict or Verdict.INCOMPLETE)
    node = replace(
        newest.node,
        environment=described.node.environment,
        verdict=worst(*verdicts, decide(list(results.values()), (), strict=False)),
        totals=dict(totals),
    )
    checked = {
        when: frozenset(key for key in last if last[key] == when) for when in set(last.values())
    }
    return Digest(node, newest.started, list(devices.values()), list(results.values()), checked)


def _precedence(digest: Digest) -> tuple[datetime, int]:
    """Of two reports from the same second, the worse one counts as the newer."""
    return digest.started, -WORST_FIRST.index(digest.node.verdict or Verdict.INCOMPLETE)


def _last_runs(history: Sequence[Digest]) -> dict[str, datetime]:
    last: dict[str, datetime] = {}
    runs = (run for digest in history for run in digest.checked.items())
    for when, keys in sorted(runs, key=lambda run: run[0]):
        last |= dict.fromkeys(keys, when)
    return last


def _still_valid(digest: Digest, last: Mapping[str, datetime], newest: Digest) -> Iterator[Result]:
    slots = {device.id: slot(device) for device in digest.devices}
    for result in digest.results:
        if result.check == "fleet.gpus" and result.judged and _gpus(newest) > _gpus(digest):
            continue  # the missing GPUs are back, as a check outside the scheduler shows
        if result.judged:
            key = key_of(result.check, slots, result.device, result.peer)
            found = max((t for t, keys in digest.checked.items() if key in keys), default=None)
        else:  # "not tested" is superseded by any later test of a device
            key, found = ANY_DEVICE, None
        if key not in last or last[key] <= (found or digest.started):
            yield result


def _gpus(digest: Digest) -> int:
    return len({d.physical_id for d in digest.devices if d.kind is DeviceKind.GPU})


def _failed_strictly(digest: Digest) -> bool:
    """Whether the node failed only because --strict counts warnings."""
    failures = any(result.status is Status.FAIL for result in digest.results)
    return digest.node.verdict is Verdict.FAIL and not failures


def _with_rates(device: Device, history: Sequence[Digest]) -> Device:
    """The device with the newest value of each rate, under whatever conditions it was measured."""
    rates = {
        name.partition("@")[0]: (name, value)
        for digest in sorted(history, key=_precedence)
        for same in digest.devices
        if (slot(same), same.uuid) == (slot(device), device.uuid)
        for name, value in same.measured.items()
    }
    return replace(device, measured=dict(rates.values()))


def _new_id(own: Mapping[str, Device], name: str | None, devices: dict[str, Device]) -> str | None:
    """Return the id in `devices` of an earlier report's device `name`, adding it if missing."""
    if not name or name not in own:
        return name
    device = own[name]
    if slot(device) not in devices:
        taken = {each.id for each in devices.values()}
        if device.id in taken:
            number = max(d.index for d in devices.values() if d.backend is device.backend) + 1
            device = replace(device, id=f"{device.backend}:{number}")
        same_gpu = (d.physical_id for d in devices.values() if d.uuid and d.uuid == device.uuid)
        physical = next(same_gpu, None)
        if not physical and device.physical_id in {d.physical_id for d in devices.values()}:
            physical = f"earlier-{device.physical_id}"
        devices[slot(own[name])] = replace(device, physical_id=physical or device.physical_id)
    return devices[slot(own[name])].id
