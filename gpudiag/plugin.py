"""gpudiag's public Python API: what a site needs to add a check. See docs/plugins.md."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from gpudiag.kernels import Source
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.probe import declaration, outcome
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Scope, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, not_applicable, passed

__all__ = ["Bench", "Source", "check", "failed", "not_applicable", "passed", "warned"]

_Blame = Literal["code", "setup", "hardware", "driver", "unknown"]


def check(
    name: str,
    purpose: str,
    probe: Callable[[Bench], Any],
    judge: Callable[[Any], Outcome],
    *,
    level: Literal["gate", "standard", "deep"] = "standard",
    scope: Literal["host", "device"] = "device",
    backends: Iterable[Literal["cuda", "opencl"]] = ("cuda", "opencl"),
) -> Check:
    """`probe` measures, in a process of its own; `judge` decides from what it returned."""
    if not declaration.NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not of the form family.name, in lower case")
    if not probe.__qualname__.isidentifier():
        raise ValueError(f"the probe of {name} must be a function at the top level of its file")
    apis = tuple(map(Backend, backends))
    steps = (Step(probe),)
    return Check(name, purpose, steps, judge, Level(level), Scope(scope), apis, streams=True)


def warned(
    code: str, message: str, action: str, /, blame: _Blame = "unknown", **metrics: Metric
) -> Outcome:
    """`message` says what was seen and what it means, and `action` what to do next."""
    return outcome.warned(Finding(code, Blame(blame), message, action), **metrics)


def failed(
    code: str, message: str, action: str, /, blame: _Blame = "unknown", **metrics: Metric
) -> Outcome:
    """`message` says what was seen and what it means, and `action` what to do next."""
    return outcome.failed(Finding(code, Blame(blame), message, action), **metrics)
