"""What a run of the checks on this machine says of a diagnosis."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpudiag.explain.diagnosis import Diagnosis
from gpudiag.knowledge.advice import classes
from gpudiag.model.device import DeviceKind
from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Finding, Result, Status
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
    finding: Finding | None = None  # that confirms it


def _is_one_of(result: Result, patterns: tuple[str, ...]) -> bool:
    return result.check in patterns or result.family in patterns


def confirm(diagnosis: Diagnosis, report: Report) -> Confirmation:
    usual = classes()[diagnosis.failure_class]
    for result in sorted(report.results, key=summary.rank):
        for finding in result.findings:
            if result.judged and any(
                fnmatchcase(finding.code, code) for code in usual.confirmed_by
            ):
                return Confirmation(
                    Bearing.CONFIRMED, f"{finding.message} {finding.action}", finding
                )
    if report.verdict is Verdict.FAIL:
        return Confirmation(Bearing.OTHER_FAULT, summary.reason(report))
    has_gpu = any(device.kind is DeviceKind.GPU for device in report.devices)
    if (
        diagnosis.failure_class == "no-device"
        and not has_gpu
        and not any(r.unfinished for r in report.results)
    ):
        return Confirmation(Bearing.CONFIRMED, "Neither CUDA nor OpenCL shows a GPU here.")
    if report.verdict is Verdict.INCOMPLETE:
        return Confirmation(Bearing.INCONCLUSIVE, summary.reason(report))
    # Checks that do not apply here rule nothing out.
    deciding = [r for r in report.results if _is_one_of(r, usual.checks[:1])]
    if not any(result.status in (Status.PASS, Status.WARN) for result in deciding):
        why = (
            f"{deciding[0].check} does not apply: {deciding[0].summary}."
            if deciding
            else "Nothing was checked."
        )
        return Confirmation(Bearing.INCONCLUSIVE, why)
    return Confirmation(Bearing.RULED_OUT, usual.if_sound)
