"""The nodes of a merged report that should be kept out of a job, as Slurm takes them."""

import itertools
import re
import shlex
from collections.abc import Iterable, Iterator

from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Blame, Status

# Other names, such as ALL or one with a comma, would mean something else to Slurm or the shell.
_LISTABLE = re.compile(r"(?!(?i:all)$)[A-Za-z0-9_][\w.-]*", re.ASCII)
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")
_PSEUDONYM = re.compile(r"node-[0-9a-f]{10}")
_SPELLED_OUT = 8


def faulty(report: Report) -> list[str]:
    """The nodes that failed, or have a warning about their hardware."""
    names = {node.id for node in report.nodes if node.verdict is Verdict.FAIL}
    for result in report.results:
        findings = (each for each in result.findings if not each.accepted)
        hardware = any(each.blame is Blame.HARDWARE for each in findings)
        if result.status is Status.FAIL or (result.status is Status.WARN and hardware):
            names.add(result.node)
    return sorted(names)


def suspects(report: Report) -> list[str]:
    """The faulty nodes, and the nodes that were not tested in full."""
    unsure = (Verdict.FAIL, Verdict.INCOMPLETE)
    alone = report.totals is None and report.verdict in unsure
    names = {*faulty(report), *(n.id for n in report.nodes if alone or n.verdict in unsure)}
    # Slurm refuses a whole list for one name that it does not know.
    return sorted(
        names - {r.node for r in report.results for f in r.findings if f.code == "unknown-node"}
    )


def hostlist(names: Iterable[str]) -> str:
    """The names in Slurm's notation, such as gpu[007-009,031],login1."""
    listable = sorted(filter(_LISTABLE.fullmatch, names))
    if len(listable) <= _SPELLED_OUT:
        return ",".join(listable)
    parts, numbers = [], dict[tuple[str, int], list[int]]()
    for name in listable:
        if match := _NUMBERED.fullmatch(name):
            numbers.setdefault((match[1], len(match[2])), []).append(int(match[2]))
        else:
            parts.append(name)
    for (stem, width), members in numbers.items():
        runs = itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0])
        ends = (dict.fromkeys((run[0][1], run[-1][1])) for run in (list(each) for _, each in runs))
        ranges = ",".join("-".join(f"{number:0{width}}" for number in pair) for pair in ends)
        parts.append(f"{stem}[{ranges}]" if members[1:] else stem + ranges)
    return ",".join(parts)


def commands(report: Report) -> Iterator[tuple[str, str]]:
    """Slurm commands for the user to run, each as (purpose, command)."""
    if exclude := hostlist(suspects(report)):
        yield "Exclude", f"sbatch --exclude={shlex.quote(exclude)} ..."
    if drain := hostlist(faulty(report)):
        yield "Drain", f"scontrol update NodeName={shlex.quote(drain)} State=DRAIN Reason=gpudiag"


def caveats(report: Report) -> list[str]:
    names, notes = suspects(report), []
    if odd := ", ".join([name for name in names if not _LISTABLE.fullmatch(name)][:4]):
        notes.append(f"These cannot stand in a node list, and are suspect too: {odd}.")
    if any(map(_PSEUDONYM.fullmatch, names)):
        notes.append(
            "The names are pseudonyms. Real ones need `check --no-redact`, and no --redact here."
        )
    return notes
