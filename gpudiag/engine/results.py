"""Turn an outcome into a result of the report."""

from collections.abc import Sequence
from dataclasses import replace

from gpudiag.model.device import Device
from gpudiag.model.result import Result, SkipReason, Status, fingerprint
from gpudiag.probe.outcome import Outcome
from gpudiag.workers.supervisor import Attempt


def to_result(
    check: str,
    outcome: Outcome,
    *,
    node: str,
    devices: Sequence[Device] = (),
    attempt: Attempt | None = None,
    seconds: float = 0.0,
    rerun: str | None = None,
) -> Result:
    fine = outcome.status is Status.PASS or outcome.skip_reason is SkipReason.NOT_APPLICABLE
    backend = devices[0].backend if devices else ""
    return Result(
        node=node,
        device=devices[0].id if devices else None,
        peer=devices[1].id if len(devices) > 1 else None,
        check=check,
        status=outcome.status,
        skip_reason=outcome.skip_reason,
        summary=outcome.summary,
        duration_s=round(seconds, 4),
        metrics=outcome.metrics,
        series=outcome.series,
        findings=tuple(
            replace(f, fingerprint=fingerprint(check, backend, f.code, f.fingerprint))
            for f in outcome.findings
        ),
        ending=attempt.ending if attempt else None,
        output=attempt.output if attempt and not fine else "",
        rerun=None if fine else rerun,
    )
