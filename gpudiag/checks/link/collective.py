"""All-reduce, all-gather and all-to-all over the node's GPUs are exact, through the user's NCCL."""

import os
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Absent
from gpudiag.backends.protocol import Buffer
from gpudiag.checks import user_libraries
from gpudiag.checks.link import meeting
from gpudiag.checks.link.collective_faults import narrowed_down
from gpudiag.checks.link.copying import corrupted, gbps
from gpudiag.checks.memory.errors import Errors
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding, How, Metric
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, MayHaveCrashed, Scope, Step
from gpudiag.probe.outcome import Outcome, failed, passed

IN_NCCL = "in NCCL's "
NBYTES = 64 << 20
_VIA = re.compile(r" via (P2P|SHM|NET/[A-Za-z]+)\S*?(/GDRDMA)?(?:/Shared)?\s")
_READ_ITS_LOG = "Rerun with NCCL_DEBUG=INFO, which puts NCCL's own log into the report."
FaultHook = Callable[[Buffer], object]  # the selftest's; it gets what a rank has received


@dataclass(frozen=True)
class CollectiveRun:
    name: str
    errors: Errors
    bus_bytes_per_s: float  # as nccl-tests counts it


@dataclass(frozen=True)
class RankResult:
    device: str
    ranks: int
    library: str
    version: str
    busy: bool
    transports: tuple[str, ...]
    latency_s: float
    collectives: tuple[CollectiveRun, ...]


def probe(bench: Bench, fault_hook: FaultHook = lambda _: None) -> RankResult:
    from gpudiag.backends.cuda.nccl import Nccl
    from gpudiag.checks.workloads.collectives import Collectives

    if any("MIG" in device.name for device in bench.devices):
        raise Absent("NCCL does not run on MIG slices")
    log = bench.folder / f"nccl-{bench.copy}.log"
    if "NCCL_DEBUG" not in os.environ:
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(log))
    nccl, own = Nccl(user_libraries.copies(bench)), bench.devices[bench.copy]
    context = replace(bench, devices=(own,)).context()

    def new_id() -> bytes:
        breadcrumbs.at(f"{IN_NCCL}set-up, on {own.id}")
        return nccl.unique_id()

    seat = meeting.seat(bench, new_id)
    rank, nbytes = seat.first_rank + bench.copy, min(NBYTES, bench.options.max_memory or NBYTES)
    work = Collectives(context, nccl, rank, seat.ranks, nbytes, bench.rng())
    breadcrumbs.at(f"{IN_NCCL}set-up, on {own.id}")
    nccl.join(seat.unique_id, rank, seat.ranks, context.stream)
    done = []
    for name in work.NAMES:
        breadcrumbs.at(f"{IN_NCCL}{name}, on {own.id}")
        errors = work.verified(name, bench.options.level, fault_hook)
        done.append(CollectiveRun(name, errors, work.bus_rate(name)))
    latency = work.latency()
    nccl.leave()
    ways = _VIA.findall(log.read_text(errors="replace")) if log.exists() else ()
    transports = tuple(sorted({"".join(way) for way in ways}))
    busy = any(device.busy for device in bench.devices)
    return RankResult(
        own.id, seat.ranks, nccl.path, nccl.version, busy, transports, latency, tuple(done)
    )


def _did_not_end(ranks: Sequence[MayHaveCrashed[RankResult]]) -> Outcome:
    """A rank that fails leaves the others waiting, so a hang is the last thing to blame."""
    attempt = min((each for each in ranks if not each.seen), key=lambda each: each.ending.hung)
    ending = attempt.ending
    if ending.hung:
        message = f"A collective never ended: {ending}."
        return failed(Finding("collective-hang", Blame.UNKNOWN, message, _READ_ITS_LOG))
    said = f"{attempt.error.rstrip('.')}, {ending.place}" if attempt.error else str(ending)
    code = "collective-error" if ending.how is How.RAISED else "collective-crash"
    return failed(Finding(code, Blame.UNKNOWN, f"NCCL failed: {said}.", _READ_ITS_LOG))


def judge(attempts: Sequence[MayHaveCrashed[RankResult]]) -> Outcome:
    if len(ranks := [each.seen for each in attempts if each.seen]) < len(attempts):
        return _did_not_end(attempts)
    first, transport = ranks[0], ", ".join(sorted({way for e in ranks for way in e.transports}))
    metrics: dict[str, Metric] = {"ranks": first.ranks, "transport": transport or None}
    metrics |= {"library": first.library, "version": first.version}
    for rank in ranks:
        for each in (each for each in rank.collectives if each.errors):
            way = f"by {each.name} to {rank.device}"
            return failed(corrupted(each.errors, way, _READ_ITS_LOG, Blame.UNKNOWN), **metrics)
    said = f"exact over {first.ranks} ranks" + (f", by {transport}" if transport else "")
    if first.busy:
        return passed(f"{said}, not timed beside another job", **metrics)
    for same in zip(*(rank.collectives for rank in ranks), strict=True):
        rate = statistics.median(each.bus_bytes_per_s for each in same)
        metrics[f"{same[0].name.replace('-', '_')}_gbps"] = gbps(rate)
    metrics["latency_us"] = round(1e6 * max(rank.latency_s for rank in ranks), 1)
    figures = f"{metrics['all_reduce_gbps']} GB/s on the bus, and {metrics['latency_us']} us"
    return passed(f"{said}; all-reduce at {figures}", **metrics)


CHECK = Check(
    "link.collective",
    "All-reduce, all-gather and all-to-all over the node's GPUs are exact, through your own NCCL. "
    "Measures them. After a failure, runs the GPUs in pairs to find the one at fault.",
    (Step(probe, on_each_device=True, may_crash_at=IN_NCCL),),
    judge,
    scope=Scope.ALL,
    streams=True,
    fewest_devices=2,
    backends=(Backend.CUDA,),
    isolation=Isolation.ALONE,
    hardware=True,
    narrow_down=narrowed_down,
)
