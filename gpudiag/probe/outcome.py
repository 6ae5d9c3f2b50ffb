"""What a judge returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudiag.model.result import Blame, Finding, Metric, Series, SkipReason, Status

ASK_THE_VENDOR = (
    "Rerun the check. If it fails again, update the driver, or send this report to its vendor."
)
TRY_ANOTHER_DEVICE = (
    "Rerun the check on another device with the same driver. If only this one fails, suspect the "
    "hardware; otherwise update the driver, or send this report to its vendor."
)


@dataclass(frozen=True)
class Outcome:
    status: Status
    summary: str
    findings: tuple[Finding, ...] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    skip_reason: SkipReason | None = None
    facts: Mapping[str, object] = field(default_factory=dict)  # for the report's environment
    series: Series = field(default_factory=dict)


def passed(summary: str, **metrics: Metric) -> Outcome:
    return Outcome(Status.PASS, summary, metrics=metrics)


def noted(*findings: Finding, **metrics: Metric) -> Outcome:
    """Pass, with findings that are normal but could explain a program's failure."""
    return Outcome(Status.PASS, _summary(findings), findings, metrics)


def warned(*findings: Finding, **metrics: Metric) -> Outcome:
    return Outcome(Status.WARN, _summary(findings), findings, metrics)


def failed(*findings: Finding, **metrics: Metric) -> Outcome:
    return Outcome(Status.FAIL, _summary(findings), findings, metrics)


def not_applicable(summary: str, **metrics: Metric) -> Outcome:
    return Outcome(Status.SKIP, summary, (), metrics, SkipReason.NOT_APPLICABLE)


def blocked(summary: str, *findings: Finding) -> Outcome:
    return Outcome(Status.SKIP, summary, findings, skip_reason=SkipReason.BLOCKED)


def wrong_result(where: str) -> Finding:
    message = f"A correct kernel gave a wrong result {where}."
    return Finding("wrong-result", Blame.UNKNOWN, message, TRY_ANOTHER_DEVICE)


def driver_fault(code: str, message: str) -> Finding:
    """Return a finding for driver behaviour that the API's specification forbids."""
    return Finding(code, Blame.DRIVER, message, ASK_THE_VENDOR)


def _summary(findings: tuple[Finding, ...]) -> str:
    more = f" ({len(findings) - 1:,} more)" if len(findings) > 1 else ""
    return findings[0].message.partition(". ")[0].removesuffix(".") + more
