"""The errors that the GPU's ECC has met."""

from dataclasses import asdict, astuple

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Ecc
from gpudiag.checks.health.declaring import before_and_after, growth
from gpudiag.checks.health.reading import read_sensor
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, failed, not_applicable, passed, warned

RESET_IT = (
    "Drain the GPU and have it reset, then run `gpudiag check memory health --level deep`. If "
    "errors come back, send this report to its vendor."
)


def probe(bench: Bench) -> Ecc:
    return read_sensor(bench, sensors.ecc, lambda ecc: set(astuple(ecc)) != {None})


def judge(before: Ecc, after: Ecc) -> Outcome:
    metrics = {name: count for name, count in asdict(after).items() if count is not None}
    if not metrics:
        return not_applicable("the GPU has no ECC, or it is switched off")
    # Under MIG only the lifetime counters can be read.
    uncorrected = growth(before.lifetime_uncorrected, after.lifetime_uncorrected)
    corrected = growth(before.lifetime_corrected, after.lifetime_corrected)
    if new := growth(before.uncorrected, after.uncorrected) or uncorrected:
        message = f"ECC met {counted(new, 'error')} that it could not correct, during this run."
        return failed(Finding("ecc-uncorrected", Blame.HARDWARE, message, RESET_IT), **metrics)
    if after.uncorrected:
        message = (
            f"ECC has met {counted(after.uncorrected, 'error')} that it could not correct since "
            "the driver was loaded, none of them in this run."
        )
        return warned(
            Finding("ecc-uncorrected-earlier", Blame.HARDWARE, message, RESET_IT), **metrics
        )
    if new := growth(before.corrected, after.corrected) or corrected:
        message = f"ECC corrected {counted(new, 'error')} during this run. No data was lost."
        action = "Rerun. A few do no harm; if every run adds some, a cell is failing."
        return warned(Finding("ecc-corrected", Blame.HARDWARE, message, action), **metrics)
    past = (
        f"{after.lifetime_corrected or 0:,} corrected and {after.lifetime_uncorrected or 0:,} "
        "uncorrected"
    )
    return passed(
        "no new error" + (f"; {past} in its life" if "lifetime_corrected" in metrics else ""),
        **metrics,
    )


CHECK = before_and_after(
    "health.ecc",
    "ECC met no error during the run, and none that it could not correct since the driver was "
    "loaded. Gives the lifetime counts.",
    probe,
    judge,
)
