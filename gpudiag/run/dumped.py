"""The result of `run --dump`: the first core dump that the command's processes left."""

from dataclasses import replace

from gpudiag.coredump import reader, request
from gpudiag.coredump.sections import BadDump
from gpudiag.explain import dumps
from gpudiag.explain.diagnosis import Diagnosis
from gpudiag.host.symbols import short_name
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, blocked, failed, not_applicable

_NO_PROOF = (
    "The command succeeded, and the driver wrote no core dump. That does not prove the kernels "
    "sound: with dumps on, the driver has been seen to report a kernel that faults as a success."
)


def result(pattern: str, since: float, *, command_failed: bool) -> tuple[Outcome, Diagnosis | None]:
    paths, problems = request.written(pattern, since), []
    for path in paths:
        try:
            fault = reader.read(path)
        except (BadDump, OSError) as error:
            problems.append(f"{path.name} {error}" if isinstance(error, BadDump) else str(error))
            continue
        if fault:
            return _failure(fault, len(paths) - 1)
        problems.append(f"{path.name} shows no fault")
    if problems:
        return blocked(problems[0]), None
    if command_failed:
        return not_applicable("the driver wrote no core dump"), None
    finding = Finding("no-dump", Blame.UNKNOWN, _NO_PROOF, "Run the command without --dump.")
    return blocked("no fault showed with dumps on", finding), None


def _failure(fault: reader.KernelFault, later: int) -> tuple[Outcome, Diagnosis]:
    diagnosis = dumps.of_a_fault(fault)
    more = f" The driver wrote {counted(later, 'more dump')}, for other processes." if later else ""
    finding = Finding(
        diagnosis.failure_class,
        diagnosis.blame,
        diagnosis.message + more,
        diagnosis.action,
        f"{fault.kernel} {fault.exception}",
        kernel=diagnosis.kernel,
        source=diagnosis.source,
    )
    summary = diagnosis.failure_class.replace("-", " ")
    if fault.kernel:
        summary += f", in {short_name(fault.kernel)[:60]}"
    outcome = failed(finding, error=diagnosis.error, exception=fault.exception)
    return replace(outcome, summary=summary), diagnosis
