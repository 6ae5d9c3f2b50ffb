"""The declaration that the setup checks of the host share."""

from collections.abc import Callable

from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Scope, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome


def host_check(
    name: str, purpose: str, probe: Callable[[Bench], object], judge: Callable[..., Outcome]
) -> Check:
    steps = (Step(probe),)
    return Check(name, purpose, steps, judge, Level.GATE, Scope.HOST, isolation=Isolation.SHARED)
