"""Run a plan's passes over a region until one finds an error, and judge the result."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpudiag.backends import breadcrumbs
from gpudiag.checks.memory.allowance import Allowance, allowance
from gpudiag.checks.memory.errors import SHOWN, Errors, memory_error
from gpudiag.checks.memory.plan import OWN_ADDRESS, Action, Pass, PatternKind
from gpudiag.model.result import Metric
from gpudiag.model.wording import size
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, failed, passed

if TYPE_CHECKING:
    from gpudiag.checks.workloads.region import Region

RETESTS = 3
FaultHook = Callable[[], object]  # the selftest plants its fault with this, after each pass


@dataclass(frozen=True)
class MarchResult:
    tested_bytes: int
    past_the_cache: bool
    models: tuple[str, ...]  # fault models run; any errors belong to the last
    passes: int
    bytes_per_s: float
    errors: Errors


@dataclass(frozen=True)
class MemoryTest:
    allowance: Allowance
    memory_bytes: int | None
    marched: MarchResult


def _rest(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        breadcrumbs.calling("")  # or the silence would count as a hang
        time.sleep(min(left, 0.25))


def _retest(region: Region, errors: Errors, wrote: Pass, fault_hook: FaultHook) -> Errors:
    """Count repeats of each error. Rewrite the whole region, as another address may cause it."""
    words = errors.words[:SHOWN]
    repeats = [0] * len(words)
    for _ in range(RETESTS):
        region.fill(wrote.pattern, descending=wrote.descending)
        fault_hook()
        for number, word in enumerate(words):
            region.evict(low_half=word.address < region.nbytes // 2)
            repeats[number] += region.word(word.address) != word.expected
    retested = tuple(replace(word, repeats=n) for word, n in zip(words, repeats, strict=True))
    return replace(errors, words=retested)


def march(
    region: Region, plan: Iterable[Pass], rest_s: float = 0, fault_hook: FaultHook = lambda: None
) -> MarchResult:
    models: dict[str, None] = {}
    wrote, errors, busy_s, passes, traffic = Pass(""), Errors(), 0.0, 0, region.traffic
    region.holds = wrote.pattern
    for step in (*plan, Pass("")):  # the last only verifies
        breadcrumbs.at(f"in pass {passes + 1} over the memory ({step.model or 'verifying'})")
        region.evict(low_half=not step.descending)
        if step.action is Action.REST:  # the cache must not hold the bits while they should fade
            region.evict(low_half=False)
            _rest(rest_s)
            continue
        started = time.perf_counter()
        if step.action is Action.SWEEP:
            region.sweep(step.pattern, descending=step.descending)
        elif step.action is Action.DISTURB:
            region.disturb()
        else:
            region.exchange()
        errors = region.log.take()
        busy_s, passes = busy_s + time.perf_counter() - started, passes + 1
        if errors or not step.model:
            break
        models[step.model] = None
        wrote = wrote if step.pattern.kind is PatternKind.NOTHING else step
        fault_hook()
    rate = (region.traffic - traffic) / busy_s
    if errors and not rest_s:  # a faded bit would need the same rest again
        errors = _retest(region, errors, wrote, fault_hook)
    return MarchResult(
        region.nbytes, region.outgrows_the_cache, tuple(models), passes, rate, errors
    )


def observe(bench: Bench, plan: Iterable[Pass], rest_s: float = 0) -> MemoryTest:
    from gpudiag.checks.workloads.blocks import module_of
    from gpudiag.checks.workloads.region import Region, allocated

    context = bench.context()
    module_of(context, "memory.cl")  # load it while there is still free memory
    allowed = allowance(bench, context)
    breadcrumbs.at(f"taking {size(allowed.nbytes)} of memory")
    with allocated(context, allowed.nbytes, spare=allowed.spare) as pieces:
        marched = march(Region(context, pieces), plan, rest_s)
    return MemoryTest(allowed, bench.device.memory_bytes, marched)


def alias_distance(marched: MarchResult) -> int | None:
    """Return the distance between aliased addresses, if any. Words hold it modulo 4 GiB."""
    words = marched.errors.words
    distances = {(w.found - w.expected) % (1 << 32) for w in words if w.address % 8 == 0}
    alike = len(distances) == 1 and len(words) > 1
    return distances.pop() if alike and marched.models == (OWN_ADDRESS,) else None


def judge_march(marched: MarchResult, summary: str = "", **metrics: Metric) -> Outcome:
    metrics |= {
        "tested_bytes": marched.tested_bytes,
        "past_the_cache": marched.past_the_cache,
        "models": ", ".join(marched.models),
        "passes": marched.passes,
        **marched.errors.metrics,
    }
    if marched.errors:
        where = f"in {size(marched.tested_bytes)}, under the model '{marched.models[-1]}'"
        finding = memory_error(marched.errors, where, RETESTS)
        if distance := alias_distance(marched):
            aliased = f" Each holds the address {distance:#x} further on, as if both were one cell."
            finding = replace(finding, message=finding.message + aliased)
        return failed(finding, **metrics)
    return passed(summary, bandwidth_gbps=round(marched.bytes_per_s / 1e9, 1), **metrics)


def judge(seen: MemoryTest) -> Outcome:
    marched, allowed = seen.marched, seen.allowance
    share = min(1.0, marched.tested_bytes / max(1, allowed.free_bytes))
    of_all = round(marched.tested_bytes / seen.memory_bytes, 4) if seen.memory_bytes else None
    summary = (
        f"{marched.passes} passes over {size(marched.tested_bytes)}, {share:.1%} of the free memory"
        + (f", as {allowed.limited_by}" if allowed.limited_by else "")
        + ("" if marched.past_the_cache else "; that is small enough to have stayed in the cache")
    )
    return judge_march(marched, summary, share_of_free=round(share, 4), share_of_all=of_all)
