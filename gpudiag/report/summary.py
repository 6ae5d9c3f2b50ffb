"""What every format says about a report, worked out once."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Blame, Result, SkipReason, fingerprint
from gpudiag.model.wording import counted
from gpudiag.report.pasting import join_redacted

# A result in one word, worst first, and as it is counted.
WORDS = {
    "fail": "failed",
    "error": "reached no judgement",
    "blocked": "blocked",
    "warn": "warned",
    "pass": "passed",
    "skip": "not applicable",
}
_NAMES = 4
_STORIES = {
    "repro": ("expected", "happened", "why", "history", "fix", "diff"),
    "run": ("evidence", "driver_log", "threads"),
}
_VERBATIM = ("happened", "diff", "driver_log", "threads")
_CAUSES = {
    "code": "It is your code.",
    "setup": "It is your setup.",
    "gpu": "It is your GPU.",
    "undecided": "Whose fault it is remains undecided.",
}


def word(result: Result) -> str:
    return "blocked" if result.skip_reason is SkipReason.BLOCKED else str(result.status)


def rank(result: Result) -> int:
    """To sort by, worst first."""
    return list(WORDS).index(word(result))


def label(result: Result) -> str:
    """What its findings are headed with."""
    if word(result) != "pass":
        return word(result).upper()
    return "ACCEPTED" if any(finding.accepted for finding in result.findings) else "NOTE"


def families(results: Sequence[Result]) -> Iterator[tuple[str, str, str]]:
    """Each family's name, its worst word, and its tally."""
    counts: dict[str, Counter[str]] = {}
    for result in results:
        counts.setdefault(result.family, Counter())[word(result)] += 1
    for family, count in counts.items():
        words = [each for each in WORDS if count[each]]
        yield family, words[0], ", ".join(f"{count[each]} {WORDS[each]}" for each in words)


def troubles(results: Sequence[Result]) -> list[list[Result]]:
    """The results that have something to say, worst first; those that say the same, together."""
    alike: dict[tuple[str, ...], list[Result]] = {}
    # A cause found by the setup family comes before the symptom that an API gave.
    for result in sorted(results, key=lambda r: (rank(r), r.check.startswith("setup.list-"))):
        if result.findings or word(result) not in ("pass", "skip"):
            said = [finding.message for finding in result.findings] or [result.summary]
            alike.setdefault((word(result), *said), []).append(result)
    return list(alike.values())


def _some(names: Sequence[str | None]) -> str:
    distinct = [name for name in dict.fromkeys(names) if name]
    more = f" and {len(distinct) - _NAMES} more" if len(distinct) > _NAMES else ""
    return ", ".join(distinct[:_NAMES]) + more


def heading(group: Sequence[Result]) -> str:
    first, devices = group[0], _some([result.device for result in group])
    blame = (
        f" (blame: {first.findings[0].blame})" if first.findings and word(first) != "pass" else ""
    )
    return _some([result.check for result in group]) + (f" on {devices}" if devices else "") + blame


def place(result: Result) -> str:
    return f"{result.node} {result.device}" if result.device else result.node


def groups(report: Report) -> list[tuple[str, list[Result]]]:
    """The troubles, each with its heading. Across nodes, a fault is known by its fingerprint."""
    if report.totals is None:
        return [(heading(group), group) for group in troubles(report.results)]
    alike: dict[tuple[str, str], list[Result]] = {}
    for result in report.results:
        mark = result.findings[0].fingerprint if result.findings else result.summary
        alike.setdefault((word(result), mark or result.check), []).append(result)

    def weight(group: list[Result]) -> tuple[int, bool, int]:
        hardware = any(finding.blame is Blame.HARDWARE for finding in group[0].findings)
        return rank(group[0]), not hardware, -len(group)

    return [(_across_nodes(group), group) for group in sorted(alike.values(), key=weight)]


def _across_nodes(group: Sequence[Result]) -> str:
    first, nodes = group[0], len({result.node for result in group})
    what = _some([result.check for result in group])
    what += f" ({first.findings[0].code})" if first.findings else ""
    many = f"{nodes:,} nodes: " * (nodes > 1)
    return f"{what} on {many}{_some([place(result) for result in group])}"


def story(result: Result) -> list[tuple[str, str, bool]]:
    """Of a reproducer or a command: each part's title, its text, and whether to keep its lines."""
    told = ((part, result.metrics.get(part)) for part in _STORIES.get(result.family, ()))
    return [
        (part.partition("_")[0].title(), str(text), part in _VERBATIM)
        for part, text in told
        if text
    ]


def cause(report: Report) -> str | None:
    """The verdict on a command that failed."""
    causes = (r.metrics.get("cause") for r in report.results if r.check == "run.command")
    return _CAUSES.get(str(next(causes, None)))


def tally(report: Report) -> Counter[str]:
    """Of results, by their word."""
    counts = Counter(map(word, report.results))
    counts.update({each: (report.totals or {}).get(each, 0) for each in ("pass", "skip")})
    return counts


def _of_a_fleet(report: Report) -> str:
    verdicts = Counter(node.verdict for node in report.nodes)
    untested = sum(node.verdict is Verdict.INCOMPLETE and not node.totals for node in report.nodes)
    parts = {
        "failed": verdicts[Verdict.FAIL],
        "not tested": untested,
        "tested only in part": verdicts[Verdict.INCOMPLETE] - untested,
        "with a warning": verdicts[Verdict.WARN],
        "with no fault found": verdicts[Verdict.PASS],
    }
    said = ", ".join(f"{count:,} {words}" for words, count in parts.items() if count)
    gpus = counted((report.totals or {}).get("gpus", 0), "GPU")
    more = [f"And {len(report.gaps) - _NAMES:,} more."] * (len(report.gaps) > _NAMES)
    whole = f"{counted(len(report.nodes), 'node')} with {gpus}: {said}."
    return " ".join([whole, *report.gaps[:_NAMES], *more, *report.omitted])


def conclusion(report: Report) -> str:
    if report.totals is not None:
        return _of_a_fleet(report)
    counts = Counter(map(word, report.results))
    judged = sum(result.judged for result in report.results)
    if said := cause(report):
        sentences = [said]
    elif counts["fail"]:
        sentences = [f"{counts['fail']} of {counted(judged, 'check')} found a fault."]
    elif counts["warn"]:
        strictly = ", which --strict makes a failure" if report.verdict is Verdict.FAIL else ""
        sentences = [f"{counts['warn']} of {counted(judged, 'check')} gave a warning{strictly}."]
    else:
        sentences = [f"{counted(judged, 'check')} found no fault."] if judged else []
    if accepted := sum(bool(f.accepted) for result in report.results for f in result.findings):
        sentences.append(f"The configuration accepts {counted(accepted, 'finding')}.")
    if unfinished := counts["error"] + counts["blocked"]:
        sentences.append(f"{counted(unfinished, 'check')} did not finish.")
    return " ".join([*sentences, *report.gaps, *report.omitted]) or "There was nothing to check."


def reason(report: Report) -> str:
    """The one thing to say where there is room for no more."""
    if report.totals is not None:
        return conclusion(report)
    worst = next((group[0] for group in troubles(report.results) if word(group[0]) != "pass"), None)
    if worst is None:
        return report.gaps[0] if report.gaps else conclusion(report)
    return f"{worst.check}{f' on {worst.device}' if worst.device else ''}: {worst.summary}"


def failure_fingerprint(report: Report) -> str | None:
    """Of the worst findings. Which device had them, and how many did, makes no difference."""
    for each in ("fail", "error", "blocked", "warn"):
        marks = {
            r.findings[0].fingerprint for r in report.results if word(r) == each and r.findings
        }
        if marks:
            return fingerprint(*sorted(marks)) if len(marks) > 1 else marks.pop()
    return None


def with_seed(command: Sequence[str], seed: int) -> list[str]:
    words = list(command)
    seeded = words[1:2] in (["check"], ["kernel"], ["selftest"], ["fleet"])
    if seeded and not any(each.startswith("--seed") for each in words):
        words[2:2] = ["--seed", str(seed)]
    return words


def rerun(report: Report) -> str:
    words = with_seed(report.command, report.seed)
    return join_redacted(words) if report.redacted else shlex.join(words)


def flatten(facts: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Nested facts under dotted names. What is unknown or empty is left out."""
    flat: dict[str, str] = {}
    for key, value in facts.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            flat |= {prefix + key: "; ".join(map(str, value))} if value else {}
        elif value is not None:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


def numbers(result: Result) -> dict[str, float]:
    items = result.metrics.items()
    return {k: v for k, v in items if isinstance(v, int | float) and not isinstance(v, bool)}
