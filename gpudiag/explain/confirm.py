"""Confirm or rule out a diagnosis, using the results of the checks on this machine."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpudiag.explain.diagnosis import Diagnosis
from gpudiag.knowledge.advice import classes
from gpudiag.model.device import DeviceKind
from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Finding, Status
from gpudiag.model.strenum import StrEnum
from gpudiag.report import summary


class Bearing(StrEnum):
    CONFIRMED = "confirmed"
    RULED_OUT = "ruled-out"  # as a fault of this machine
    OTHER_FAULT = "other-fault"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Confirmation:
    verdict: Bearing
    message: str
    finding: Finding | None = None  # the finding that confirms the diagnosis


def confirm(diagnosis: Diagnosis, report: Report) -> Confirmation:
    usual = classes()[diagnosis.failure_class]
    judged = (result for result in sorted(report.results, key=summary.rank) if result.judged)
    for finding in (finding for result in judged for finding in result.findings):
        if any(fnmatchcase(finding.code, code) for code in usual.confirmed_by):
            return Confirmation(Bearing.CONFIRMED, f"{finding.message} {finding.action}", finding)
    if report.verdict is Verdict.FAIL:
        return Confirmation(Bearing.OTHER_FAULT, summary.reason(report))
    has_gpu = any(device.kind is DeviceKind.GPU for device in report.devices)
    finished = not any(result.unfinished for result in report.results)
    if diagnosis.failure_class == "no-device" and finished and not has_gpu:
        return Confirmation(Bearing.CONFIRMED, "Neither CUDA nor OpenCL shows a GPU here.")
    if report.verdict is Verdict.INCOMPLETE:
        return Confirmation(Bearing.INCONCLUSIVE, summary.reason(report))
    # Checks that do not apply here rule nothing out.
    deciding = [r for r in report.results if {r.check, r.family} & set(usual.checks[:1])]
    if not deciding:
        return Confirmation(Bearing.INCONCLUSIVE, "Nothing was checked.")
    if not any(result.status in (Status.PASS, Status.WARN) for result in deciding):
        why = f"{deciding[0].check} does not apply: {deciding[0].summary}."
        return Confirmation(Bearing.INCONCLUSIVE, why)
    return Confirmation(Bearing.RULED_OUT, usual.if_sound)
