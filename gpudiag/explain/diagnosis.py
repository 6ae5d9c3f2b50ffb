"""Turn the failures found in logs into diagnoses: meaning, blame and next step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpudiag.explain import figures
from gpudiag.explain.events import FailureEvent
from gpudiag.explain.root import FAILURES, leads_to, root_of
from gpudiag.knowledge.advice import Advice, Role, classes
from gpudiag.model.result import Blame
from gpudiag.model.strenum import StrEnum

_LATE = "The error is reported late, by a call that waits, so a traceback points at the wrong line."


class Relation(StrEnum):
    ROOT = "root"
    CONSEQUENCE = "consequence"  # probably caused by the root failure
    SEPARATE = "separate"
    CANDIDATE = "candidate"  # one of the things that a bare number can mean


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    failure_class: str
    relation: Relation = Relation.ROOT
    title: str
    error: str | None
    message: str
    blame: Blame
    action: str
    check: str  # the `gpudiag check` command that tests for this class
    repro: str | None
    file: str | None = None
    line: int | None = None
    quote: str | None = None
    count: int = 1
    ranks: tuple[int, ...] = ()
    kernel: str | None = None  # these two are known only from a core dump
    source: str | None = None


def of_advice(advice: Advice, error: str | None) -> Diagnosis:
    usual = classes()[advice.failure_class]
    harmless = advice.role is Role.HARMLESS
    return Diagnosis(
        failure_class=advice.failure_class,
        title="No failure by itself" if harmless else usual.title,
        error=error,
        message=f"{advice.means} {_LATE}" if advice.late else advice.means,
        blame=advice.blame,
        action="Look for another error before or after it." if harmless else advice.action,
        check=" ".join(("gpudiag check", *usual.checks)),
        repro=usual.repro and f"gpudiag repro run {usual.repro}",
    )


def _of_events(
    first: FailureEvent, events: Sequence[FailureEvent], relation: Relation
) -> Diagnosis:
    """Merge the events of `first`'s class into one diagnosis, with the numbers from any of them."""
    name = first.advice.failure_class
    same_class = [first, *(e for e in events if e.advice.failure_class == name and e is not first)]
    late = any(event.advice.late for event in same_class if event.advice.role is first.advice.role)
    diagnosis = of_advice(replace(first.advice, late=late), first.error)
    if detail := figures.analyse(name, [event.context for event in same_class]):
        diagnosis = replace(
            diagnosis,
            message=f"{diagnosis.message} {detail.sentence}",
            action=detail.action or diagnosis.action,
            blame=detail.blame or diagnosis.blame,
        )
    return replace(
        diagnosis,
        relation=relation,
        file=first.file,
        line=first.line,
        quote=first.quote,
        count=first.count,
        ranks=tuple(sorted(first.ranks)),
    )


def diagnose(events: Sequence[FailureEvent]) -> list[Diagnosis]:
    """Diagnose the root failure first, then each other class of failure once."""
    if not (root := root_of(events)):
        return []
    diagnoses = {root.advice.failure_class: _of_events(root, events, Relation.ROOT)}
    for event in (e for role in FAILURES for e in events if e.advice.role is role):
        follows = event.advice.role is Role.VAGUE or leads_to(root, event)
        if event.advice.failure_class not in diagnoses:
            relation = Relation.CONSEQUENCE if follows else Relation.SEPARATE
            diagnoses[event.advice.failure_class] = _of_events(event, events, relation)
    return list(diagnoses.values())
