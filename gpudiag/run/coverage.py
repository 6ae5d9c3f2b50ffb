"""Where the fence found nothing: how much it watched, and what it could not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpudiag.host.symbols import short_name
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.model.wording import counted, first_of
from gpudiag.probe.outcome import Outcome, blocked, passed, warned
from gpudiag.recording.fence import FenceTotals
from gpudiag.report import excerpt
from gpudiag.run.loaded_libraries import LoadedLibraries
from gpudiag.run.settings import FenceSettings

# `_sanitizer` fills these in.
_SANITIZER, _OR = "Run it as {sanitizer}.", "Or run it as {sanitizer}."
# The fence held, but with less than all of its means.
_WEAKENED = {
    "arguments": (
        "The arguments of {} are not known, as with a driver before 550 or in a conditional "
        "graph. The buffers had a fence. But a write to a canary was seen only at the free, and "
        "neither races nor the use of freed memory were looked for.",
        f"Upgrade the driver, if that is the cause. {_OR}",
    ),
    "pool-unknown": (
        "The fence does not know this version of {}. Its tensors had a fence, but each free "
        "waited for the GPU, so races with a free were not looked for.",
        "Upgrade gpudiag.",
    ),
}
_UNWATCHED = {
    "nothing": (
        "No process launched a kernel through CUDA or OpenCL, with the recorder loaded.",
        f"The program must be linked dynamically, and keep LD_PRELOAD. {_OR}",
    ),
    "unsupported": (
        "The program may count on memory as it is without the fence. Its output says: {}",
        "Rerun with --fence-align 512. If it fails again, and not without --fence, it needs its "
        "framework's own pool: run it as {sanitizer}.",
    ),
    "foreign-memory": (
        "The kernel {} was given memory that has no fence: memory that the program maps itself or "
        "that a graph allocates, or OpenCL's shared virtual memory.",
        _SANITIZER,
    ),
    "all-foreign": ("All its memory was managed, shared, mapped or the host's.", _SANITIZER),
    "freed-unfenced": (
        "The kernel {} was given the address of a freed buffer, which could not be unmapped to "
        "show its use.",
        "Raise --fence-budget.",
    ),
    "no-mapping": ("The GPU cannot map memory at chosen addresses.", _SANITIZER),
    "no-canaries": (
        "No canaries could be compared, since a profiler is attached or /dev/shm cannot be pinned.",
        f"Run it without a profiler. {_OR}",
    ),
    "out-of-memory": (
        "The GPU's memory ran out under the fence, which needs more of it.",
        "Lower --fence-budget, or the batch size.",
    ),
    "no-room": ("There was no room to copy a buffer of the kernel {}.", "Use smaller buffers."),
    "no-record": (
        "The recorder ran out of room.",
        "Set TMPDIR to a folder with more room, and check `ulimit -f`.",
    ),
    "newer-driver": ("The program uses a newer form of a driver function.", "Upgrade gpudiag."),
    "overlap": ("The kernel {} was given sub-buffers that overlap.", _SANITIZER),
    "user-event": (
        "The kernel {} can run only once, and was launched while a user event was not set.",
        _SANITIZER,
    ),
    "after-error": ("Nothing was watched after {} had returned an error.", "Fix that error first."),
    "still-running": ("A kernel was still running when its process ended.", "Wait for it."),
    "cut-short": (
        "A process was killed before its last launch had been looked at.",
        "Let it end by itself: for a multiprocessing pool, call close() and join().",
    ),
    "unplaced": ("The output tells of a bad access that the fence could not place.", _SANITIZER),
}


def _sanitizer(loaded: LoadedLibraries) -> str:
    """Advise the tool that suits the program's API."""
    if "libOpenCL" in loaded.libraries and not (
        {"libcudart", "libtorch_cuda"} & {*loaded.libraries}
    ):
        return "`oclgrind COMMAND`, which is far slower"
    # PyTorch's own pool hides an overrun from compute-sanitizer.
    pool = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 " if "libtorch_cuda" in loaded.libraries else ""
    other = "" if loaded.uses_nvidia else "; for OpenCL, as `oclgrind COMMAND`"
    return f"`{pool}compute-sanitizer COMMAND`, which is far slower{other}"


def or_a_sanitizer(loaded: LoadedLibraries) -> str:
    return _OR.format(sanitizer=_sanitizer(loaded))


def some_of(names: Iterable[str]) -> str:
    """Return a list of names that is short enough for a message."""
    return excerpt.head(first_of(sorted(names), 4), 200)


def _findings(
    notes: Mapping[str, set[str]], table: dict[str, tuple[str, str]], loaded: LoadedLibraries
) -> list[Finding]:
    return [
        Finding(
            f"unwatched-{code}",
            Blame.UNKNOWN,
            message.format(some_of(short_name(e) or "a kernel" for e in notes[code])),
            action.format(sanitizer=_sanitizer(loaded)),
        )
        for code, (message, action) in table.items()
        if code in notes
    ]


def _buffers(totals: FenceTotals) -> int:
    return totals.counts["allocations"] + totals.counts["passed_through"]


def metrics(totals: FenceTotals) -> dict[str, Metric]:
    counts, buffers = totals.counts, _buffers(totals)
    share = (counts["allocations"] - counts["with_canaries"]) / buffers if buffers else None
    return {
        "launches": counts["launches"],
        "allocations": buffers,
        "fenced_share": share and int(share * 1e4) / 1e4,  # never rounded up to all
    }


def judge(
    totals: FenceTotals, fence: FenceSettings, loaded: LoadedLibraries, escaped: Sequence[Finding]
) -> Outcome:
    counts, notes, figures = totals.counts, dict(totals.notes), metrics(totals)
    launches = counted(counts["launches"], "launch", "launches")
    if not (counts["launches"] or escaped or notes.keys() & _UNWATCHED.keys()):
        notes["nothing"] = set()
    elif counts["passed_through"] and not (counts["allocations"] or "no-mapping" in notes):
        notes["all-foreign"] = set()
    warnings = _findings(notes, _WEAKENED, loaded)
    if unwatched := [*escaped, *_findings(notes, _UNWATCHED, loaded)]:
        said = "nothing was watched"
        if counts["launches"] and counts["allocations"]:
            said = f"not all was watched; no bad access in the {launches} that it saw"
        return replace(blocked(said, *unwatched, *warnings), metrics=figures)
    if warnings:
        return warned(*warnings, **figures)
    guarded = _guarded(totals, fence, float(figures["fenced_share"] or 0))
    parts = f"no bad access in {launches}", guarded, *_unseen(totals, fence), *_changes(totals)
    return passed("; ".join(parts), **figures)


def _has_both_edges(totals: FenceTotals) -> bool:
    return totals.counts["at_both_edges"] == totals.counts["launches"] or (
        totals.counts["at_both_edges"] == totals.counts["on_copies"] > 0
    )


def _guarded(totals: FenceTotals, fence: FenceSettings, share: float) -> str:
    counts = totals.counts
    said = f"{int(share * 1e3) / 10:g}% of {counted(_buffers(totals), 'buffer')} had a fence"
    said += " at both edges" if _has_both_edges(totals) else f" at the {fence.edge}"
    if counts["with_canaries"]:
        said += f", and {counts['with_canaries']:,} had canaries, which show only writes"
    if counts["passed_through"]:
        said += f", and {counts['passed_through']:,} of managed, host or shared memory had nothing"
    return said


def _unseen(totals: FenceTotals, fence: FenceSettings) -> Iterator[str]:
    counts = totals.counts
    side, other = ("past", "end") if fence.edge == "start" else ("before", "start")
    has_gaps = fence.edge == "end" and fence.align != 1
    if counts["with_canaries"] == counts["allocations"]:
        yield "a read outside a buffer needs `gpudiag kernel` or a sanitizer"
    elif not _has_both_edges(totals):
        gap = ", and one just past its end --fence-align 1" if has_gaps else ""
        yield f"a read {side} a buffer needs --fence-edge {other}{gap}"
    elif has_gaps:
        yield "a read just past the end that changes no result may need --fence-align 1"
    if divided := counts["divided"]:
        yield f"of {counted(divided, 'buffer')} with several arrays, only the edges were guarded"
    if "streams" in totals.notes:
        yield "there were too many streams to look for races"
    if "suspects" in totals.notes:
        yield "some suspect launches could not be settled by a replay"


def _changes(totals: FenceTotals) -> Iterator[str]:
    if totals.counts["on_copies"]:
        yield "the kernels were tried on copies of their buffers"
    elif pools := sorted(totals.notes.get("pool", ())):
        yield f"memory came from gpudiag, with the pool of {' and '.join(pools)} off"
    else:
        yield "memory came from gpudiag, not from the driver's allocator"
