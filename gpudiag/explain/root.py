"""Find the root failure, which need not be the first one in the log."""

from collections.abc import Sequence

from gpudiag.explain.events import FailureEvent
from gpudiag.knowledge.advice import Role, classes

FAILURES = (Role.SPECIFIC, Role.VAGUE)


def leads_to(cause: FailureEvent, effect: FailureEvent) -> bool:
    return effect.advice.failure_class in classes()[cause.advice.failure_class].leads_to


def _explains(cause: FailureEvent, effect: FailureEvent, *, earlier: bool) -> bool:
    """Whether `cause` explains `effect`. Logs are merged in any order, so it may come later."""
    role, vague = cause.advice.role, effect.advice.role is Role.VAGUE
    cause_class, effect_class = cause.advice.failure_class, effect.advice.failure_class
    if role is Role.SPECIFIC:
        # A watchdog's reset kills the work under way, which then faults.
        reset = effect_class == "timeout" and cause_class == "illegal-access"
        return leads_to(cause, effect) and not reset
    if role is Role.WARNING:
        same_class = cause_class == effect_class
        return (earlier or vague) and (leads_to(cause, effect) or (same_class and vague))
    if role is Role.HINT:
        return earlier and vague and leads_to(cause, effect)
    return vague and effect_class == "other" and cause_class != "other"


def root_of(events: Sequence[FailureEvent]) -> FailureEvent | None:
    """Follow the causes back from the first failure. None if there are only hints."""
    by_role = (e for role in (*FAILURES, Role.WARNING) for e in events if e.advice.role is role)
    root = next(by_role, None)
    seen: list[FailureEvent] = []
    while root:
        seen.append(root)
        causes = (
            event
            for number, event in enumerate(events)
            if event not in seen and _explains(event, root, earlier=number < events.index(root))
        )
        if not (cause := next(causes, None)):
            break
        root = cause
    return root
