"""The user's own kernel caches, which are only read unless a quarantine was asked for."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpudiag.backends import breadcrumbs
from gpudiag.checks.cache import trial_load
from gpudiag.host.caches import pocl, scan
from gpudiag.host.caches.quarantine import quarantine
from gpudiag.host.caches.scan import Damage, Hindrance, Obstacle
from gpudiag.model.codec import decode, encode
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, MayHaveCrashed, Scope, Step
from gpudiag.probe.outcome import Outcome, blocked, failed, not_applicable, passed, warned

READING_S, LOADING_S = 1.0, 2.0
LISTED = 10  # findings shown of each kind, except in a full scan
_OBSTACLES = {
    Obstacle.UNREADABLE: ("cannot be read", "Give it back to this user (chown -R), or remove it."),
    Obstacle.UNWRITABLE: (
        "cannot be written, so new kernels are compiled on every run, or fail",
        "Give it back to this user (chown -R), or point the cache at a writable folder.",
    ),
    Obstacle.DISK_FULL: (
        "is on a full disk, where new entries get cut off",
        "Free some space there, or point the cache at another disk.",
    ),
}


@dataclass(frozen=True)
class CacheScan:
    in_full: bool
    entries: Mapping[str, int]
    damage: tuple[Damage, ...]
    hindrances: tuple[Hindrance, ...]
    out_of_time: bool
    untried: int = 0  # PoCL programs that no PoCL at hand can load
    without_cache: tuple[str, ...] = ()  # folders that the user named and that hold no cache


@dataclass(frozen=True)
class _Progress:
    seen: CacheScan
    root_of: Mapping[str, str]  # entry to trial-load: its cache's root
    end: float | None


def _read(bench: Bench) -> _Progress:
    in_full, folders = bench.options.scan_in_full, bench.options.cache_folders
    roots = [Path(folder) for folder in folders] or scan.usual_places(bench.environ)
    found = scan.scan(
        roots, math.inf if in_full else READING_S, lambda: breadcrumbs.at("reading caches")
    )
    hindrances = tuple(dict.fromkeys(found.hindrances))
    seen = CacheScan(in_full, found.entries, tuple(found.damage), hindrances, found.out_of_time)
    empty = tuple(folder for folder in folders if Path(folder) not in found.roots_with_entries)
    seen = replace(seen, without_cache=empty)
    root_of = {str(entry): str(root) for root, entry in found.bitcode}
    return _Progress(seen, root_of, None if in_full else time.time() + LOADING_S)


def _move_aside(damage: tuple[Damage, ...]) -> Iterator[Damage]:
    for moved in quarantine(damage):
        breadcrumbs.at("moving damaged entries aside")  # or a slow disk would count as a stall
        yield moved


def probe(bench: Bench) -> CacheScan:
    saved = bench.folder / "progress.json"
    if not bench.died:
        saved.write_text(json.dumps(encode(_read(bench))))
    progress = decode(_Progress, json.loads(saved.read_text()))
    root_of = progress.root_of
    verdicts = trial_load.verdicts(bench, list(root_of), progress.end or math.inf)
    damage = progress.seen.damage + tuple(
        Damage(pocl.LAYOUT.name, root_of[e], e, f"{e}/{pocl.PROGRAM}", problem, heals=False)
        for e, problem in verdicts.items()
        if problem not in (trial_load.SOUND, trial_load.FOREIGN)
    )
    return replace(
        progress.seen,
        damage=tuple(_move_aside(damage)) if bench.options.quarantine else damage,
        out_of_time=progress.seen.out_of_time or len(verdicts) < len(root_of),
        untried=Counter(verdicts.values())[trial_load.FOREIGN],
    )


def _damage_finding(damage: Damage) -> Finding:
    message = f"{damage.path} {damage.problem}."
    if damage.moved_to:
        code, message = "cache-quarantined", f"{message} Its entry is now {damage.moved_to}."
        action = "Run your program again. Delete the moved entries once it works."
    elif damage.heals:
        code, message = "cache-heals", f"{message} {damage.cache} will build it again."
        action = "Nothing, unless it keeps happening: then look at the disk."
    else:
        code, message = "cache-damaged", f"{message} {damage.cache} fails on it, on every run."
        action = "Run `gpudiag cache scan` with --quarantine; the entry will then be built again."
    if damage.why_not_moved:
        action = f"It could not be moved ({damage.why_not_moved}). Have its owner remove it."
    return Finding(code, Blame.SETUP, message, action, damage.cache, damage.path)


def _findings(seen: CacheScan) -> Iterator[Finding]:
    yield from map(_damage_finding, sorted(seen.damage, key=lambda damage: damage.heals))
    for hindrance in seen.hindrances:
        problem, action = _OBSTACLES[hindrance.obstacle]
        code, message = f"cache-{hindrance.obstacle}", f"{hindrance.path} {problem}."
        yield Finding(code, Blame.SETUP, message, action, path=hindrance.path)


def judge(attempt: MayHaveCrashed[CacheScan]) -> Outcome:
    seen = attempt.seen
    assert seen is not None  # the step is resumed until it returns
    total = sum(seen.entries.values())
    metrics: dict[str, Metric] = {"entries": total, "damaged": len(seen.damage)}
    metrics |= {"untried": seen.untried, "complete": not seen.out_of_time}
    read = f"{counted(total, 'entry', 'entries')} ({', '.join(seen.entries) or 'no cache'})"
    gaps = "; time ran out, and `gpudiag cache scan` reads them all" if seen.out_of_time else ""
    if seen.untried:
        programs = counted(seen.untried, "PoCL program")
        gaps += f"; {programs} not tried, which needs the PoCL that wrote them"
    if seen.without_cache:
        gaps += f"; no kernel cache is under {', '.join(seen.without_cache)}"
    # A full scan must not pass entries that it could not inspect.
    incomplete = bool(seen.without_cache or (seen.untried and seen.in_full))

    kinds: Counter[str] = Counter()
    findings = []
    for finding in _findings(seen):
        kinds[finding.code] += 1
        if seen.in_full or kinds[finding.code] <= LISTED:
            findings.append(finding)
    if findings:
        tally = ", ".join(f"{n:,} {code.removeprefix('cache-')}" for code, n in kinds.items())
        summary = f"{read}: {tally.replace('heals', 'self-healing')}{gaps}"
        if kinds["cache-damaged"]:
            return replace(failed(*findings, **metrics), summary=summary)
        outcome = blocked(summary, *findings) if incomplete else warned(*findings)
        return replace(outcome, summary=summary, metrics=metrics)
    if not total and seen.without_cache:
        return replace(blocked(gaps.removeprefix("; ")), metrics=metrics)
    if not total and not seen.out_of_time:
        return not_applicable("no kernel cache was found")
    if incomplete:
        return replace(blocked(f"no structural damage in {read}{gaps}"), metrics=metrics)
    return passed(f"no damage in {read}{gaps}", **metrics)


CHECK = Check(
    "cache.user",
    "Reads the CUDA JIT, PoCL, pyopencl, Triton and CuPy caches for damage, a full disk and wrong "
    "permissions, within a time budget.",
    (Step(probe, may_crash_at=trial_load.TRYING, resumes=True),),
    judge,
    scope=Scope.HOST,
)
