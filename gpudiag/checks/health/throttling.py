"""Whether heat or the power supply is throttling the GPU's clocks."""

from collections.abc import Collection, Iterator

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Reading
from gpudiag.checks.health.counters import before_and_after, read_sensor
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, not_applicable, passed, warned

# Worst first. The power limit and a desktop card's temperature target are normal, so not here.
_COOL_IT = "Check its fans, heat sink and airflow."
_FAULTS = {
    sensors.HOT: _COOL_IT,
    sensors.POWER_BRAKE: "Check its power cables, and the power supply's load and log.",
    sensors.SLOWDOWN: "Check its cooling and its power supply.",
    sensors.THERMAL_LIMIT: _COOL_IT,
}


def throttled(reasons: Collection[str], when: str) -> Iterator[Finding]:
    """Yield a finding for the worst throttle reason only, since it sets off the others."""
    for reason in [each for each in _FAULTS if each in reasons][:1]:
        how = "held down" if reason == sensors.THERMAL_LIMIT else "cut by half or more"
        message = f"The GPU's clocks are {how} {when}, because of {reason}."
        yield Finding("throttled", Blame.HARDWARE, message, _FAULTS[reason], reason)


def probe(bench: Bench) -> Reading:
    return read_sensor(bench, sensors.reading, lambda reading: reading.held_by is not None)


def judge(before: Reading, after: Reading) -> Outcome:
    if after.held_by is None:
        return not_applicable("the GPU does not report its throttle reasons")
    reasons = {*(before.held_by or ()), *after.held_by}
    # The slowdown flag is also raised briefly when clocks change, so both readings must have it.
    if not all(sensors.SLOWDOWN in (each.held_by or ()) for each in (before, after)):
        reasons.discard(sensors.SLOWDOWN)
    if findings := list(throttled(reasons, "even with little load")):
        return warned(*findings, temperature_celsius=after.celsius)
    heat = "" if after.celsius is None else f", at {after.celsius} C"
    return passed(f"no slowdown for heat or power supply{heat}", temperature_celsius=after.celsius)


CHECK = before_and_after(
    "health.throttling",
    "Neither overheating nor the power supply cuts the clocks, before or after the run.",
    probe,
    judge,
)
