"""Checks that read the same counters before and after all the others."""

from collections.abc import Callable

from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Scope, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome


def before_and_after(
    name: str,
    purpose: str,
    probe: Callable[[Bench], object],
    judge: Callable[..., Outcome],
    scope: Scope = Scope.DEVICE,
) -> Check:
    steps = (Step(probe),) * 2
    return Check(
        name, purpose, steps, judge, Level.GATE, scope, isolation=Isolation.AROUND, hardware=True
    )


def growth(before: int | None, after: int | None) -> int:
    """Someone may have cleared the counter in between."""
    return 0 if before is None or after is None else max(0, after - before)
