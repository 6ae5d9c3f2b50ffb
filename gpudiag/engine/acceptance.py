"""Findings that a site has accepted: they stay in the report but do not affect the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpudiag.model.result import Finding, Result, Status


@dataclass(frozen=True)
class Rule:
    reason: str
    code: str | None = None
    fingerprint: str | None = None
    check: str = "*"
    device: str = "*"

    def covers(self, result: Result, finding: Finding) -> bool:
        return (
            self.code in (None, finding.code)
            and self.fingerprint in (None, finding.fingerprint)
            and any(fnmatchcase(name, self.check) for name in (result.check, result.family))
            and fnmatchcase(result.device or "", self.device)
        )


def accept(result: Result, rules: Sequence[Rule]) -> Result:
    """Mark the findings that a rule covers. A check that did not run can never be accepted."""
    if not (result.judged and result.findings):
        return result
    findings = tuple(
        replace(f, accepted=next((rule.reason for rule in rules if rule.covers(result, f)), None))
        for f in result.findings
    )
    if all(finding.accepted for finding in findings):
        summary = f"accepted ({result.status}): {result.summary}"
        return replace(result, findings=findings, status=Status.PASS, summary=summary)
    return replace(result, findings=findings)
