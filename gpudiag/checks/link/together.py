"""Copies stay intact while every GPU's links to the host and to its peer are all in use at once."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpudiag.backends import breadcrumbs
from gpudiag.backends.entry import open_peer_copy
from gpudiag.checks import rendezvous
from gpudiag.checks.link import host
from gpudiag.checks.link.copying import corrupted, gbps
from gpudiag.checks.memory.errors import Errors
from gpudiag.model.result import Metric
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Scope, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, failed, passed

ROUNDS, IN_A_ROUND = 8, 8


@dataclass(frozen=True)
class LoadedLinks:
    device: str
    busy: bool
    errors: dict[str, Errors]  # by the way that the copy took
    host_bytes_per_s: float  # up plus down


def probe(bench: Bench, fault_hook: Callable[[Any], object] = lambda _: None) -> LoadedLinks:
    """The selftest's hook gets the RoundTrip that is about to go up."""
    import numpy as np

    from gpudiag.checks.workloads.patterns import differences, random_words
    from gpudiag.checks.workloads.round_trip import round_trip

    device, peer = (bench.devices[(bench.copy + n) % len(bench.devices)] for n in (0, 1))
    own, rng = replace(bench, devices=(device,)), bench.rng()
    nbytes = host.buffer_bytes(own, context := own.context())
    words = random_words(rng.getrandbits(32), nbytes)
    peer_copy = None if peer is device else open_peer_copy(device, peer, nbytes)
    errors, best = dict[str, Errors](), 0.0
    with contextlib.ExitStack() as stack:
        if peer_copy:
            peer_copy.write(0, words.tobytes())  # which makes this device current again
        up, down = (
            stack.enter_context(round_trip(context, nbytes, rng, context.new_stream()))
            for _ in "ud"
        )
        for number in range(ROUNDS):
            breadcrumbs.at(f"copying in all directions at once, on {device.id}")
            if peer_copy:
                peer_copy.write(1, (~words).tobytes())
                peer_copy.write(0, words.tobytes())
            up.prepare_upload()
            down.prepare_download()
            down.stream.synchronize()
            fault_hook(up)
            rendezvous.meet(bench, f"round-{number}", len(bench.devices))
            started = time.perf_counter()
            for _ in range(IN_A_ROUND):
                up.upload()
                down.download()
            while peer_copy:  # for as long as the host's links are busy
                peer_copy.send(0)
                if up.stream.done() and down.stream.done():
                    break
            up.stream.synchronize()
            down.stream.synchronize()
            best = max(best, 2 * IN_A_ROUND * nbytes / (time.perf_counter() - started))
            errors[f"up to {device.id}"] = up.region.verify()
            errors[f"down from {device.id}"] = down.errors_on_the_host()
            if peer_copy:
                arrived = np.frombuffer(peer_copy.read(1), np.uint32)
                errors[f"from {device.id} to {peer.id}"] = differences(words, arrived)
                peer_copy.read(0)  # which makes this device current again
            if any(errors.values()):
                rendezvous.call_off(bench)
                break
    return LoadedLinks(device.id, bool(device.busy), errors, best)


def judge(devices: Sequence[LoadedLinks]) -> Outcome:
    action = (
        "If `gpudiag check link.host link.peer` passes, the links fail only under load: look at "
        f"the power supply and at the switches that they share. {host.RESEAT_IT}"
    )
    bad = [(way, errors) for each in devices for way, errors in each.errors.items() if errors]
    if bad:
        return failed(*(corrupted(errors, way, action) for way, errors in bad), **bad[0][1].metrics)
    if any(each.busy for each in devices):
        return passed("intact, not timed beside another job")
    slowest = min(devices, key=lambda each: each.host_bytes_per_s)
    metrics: dict[str, Metric] = {
        "ranks": len(devices),
        "host_gbps": gbps(slowest.host_bytes_per_s),
    }
    where = f" on {slowest.device}, the slowest" if devices[1:] else ""
    return passed(f"intact, {metrics['host_gbps']} GB/s up and down together{where}", **metrics)


CHECK = Check(
    "link.together",
    "Copies are intact while all GPUs copy to the host, from it and to their peers at once.",
    (Step(probe, on_each_device=True),),
    judge,
    level=Level.DEEP,
    scope=Scope.ALL,
    streams=True,
    isolation=Isolation.ALONE,
    contexts=2,
    hardware=True,
)
