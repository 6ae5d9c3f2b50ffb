"""Results stay exact while the GPU is hot, at full power, and under a pulsing load."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpudiag.backends import nvml, sensors
from gpudiag.backends.errors import Absent, Blocked
from gpudiag.checks.compute.monitor import Monitor, SensorLog, StressPhase
from gpudiag.checks.compute.tally import miscalculation
from gpudiag.checks.compute.units import has_tensor
from gpudiag.checks.health.throttling import throttled
from gpudiag.checks.idleness import is_idle
from gpudiag.checks.memory import allowance
from gpudiag.checks.memory.errors import memory_error
from gpudiag.checks.memory.plan import Pattern
from gpudiag.model.result import Blame, Finding, Metric
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, failed, passed, warned

# The slowdown flag is also raised for a moment when the clocks change.
OFTEN = 0.1  # as a share of the readings


@dataclass(frozen=True)
class StressRun:
    phases: tuple[StressPhase, ...]
    monitored: SensorLog


def _sensors(bench: Bench) -> Callable[[], sensors.Reading]:
    try:
        return functools.partial(sensors.reading, nvml.whole_gpu(bench.device.uuid))
    except Absent:
        return sensors.Reading


def probe(bench: Bench) -> StressRun:
    from gpudiag.checks.workloads import products
    from gpudiag.checks.workloads.blocks import kernel_of
    from gpudiag.checks.workloads.burn import Burn
    from gpudiag.checks.workloads.load import VerifiedLoad
    from gpudiag.checks.workloads.region import Region, allocated

    context, rng = bench.context(), bench.rng()
    if is_idle(bench.device, context) is False:
        error = Blocked if bench.options.duration else Absent  # --duration asks for this check
        raise error("another job is on the GPU, and a load would slow it down")
    unit = heavy_unit = "the FP32 units"
    kernel = kernel_of(context, "units.cl", "products")
    fp32 = heavy = VerifiedLoad(context, kernel, products.outer(rng, kernel.lanes), 8)
    # Two blocks per SM leave registers for the memory sweep.
    if has_tensor(bench, "wgmma"):
        kernel, heavy_unit = kernel_of(context, "mma.cu", "wgmma"), "the tensor cores (wgmma)"
        heavy = VerifiedLoad(context, kernel, products.blocks(rng, "wgmma", cancelling=True), 2)
    elif has_tensor(bench, "fp16"):
        kernel, heavy_unit = kernel_of(context, "tensor.cu", "fp16"), "the tensor cores (FP16)"
        heavy = VerifiedLoad(context, kernel, products.matrices(rng, "fp16", cancelling=True), 2)
    phases: list[StressPhase] = []
    with allocated(context, allowance.small(bench, context)) as pieces:
        region = Region(context, pieces, context.new_stream())
        region.fill(Pattern.random(rng))
        region.log.take()
        monitor = Monitor(_sensors(bench))
        for name, load, of, memory in (
            ("fp32", fp32, unit, None),
            ("full", heavy, heavy_unit, region),
            ("pulsing", heavy, heavy_unit, region),
        ):
            burn = Burn(context, monitor, load, memory)
            phases.append(burn.run(name, of, bench.duration / 3, pulsing=name == "pulsing"))
            if phases[-1].tally.wrong or phases[-1].errors or monitor.too_hot:
                break
    fp32.free()
    heavy.free()
    return StressRun(tuple(phases), monitor.result())


def _metrics(seen: StressRun) -> dict[str, Metric]:
    metrics = seen.phases[0].tally.metrics
    for phase in seen.phases:
        metrics[f"{phase.name}_tflops"] = round(phase.flops / 1e12, 4)
        metrics[f"{phase.name}_watts"] = phase.watts
    temperatures = seen.monitored.series.get("temperature_celsius", ())
    return metrics | {"hottest_celsius": max(filter(None, temperatures), default=None)}


def _warnings(monitored: SensorLog, seconds: float) -> Iterator[Finding]:
    if hot := monitored.too_hot:
        at = "" if hot.celsius is None else f", at {hot.celsius} C"
        message = (
            f"The load was stopped after {seconds:.0f} s, as the GPU reached its slowdown "
            f"temperature{at}."
        )
        action = "Check its fans, heat sink and airflow, and rerun."
        yield Finding("too-hot", Blame.HARDWARE, message, action)
    else:
        often = [why for why, n in monitored.held_by.items() if n > OFTEN * monitored.readings]
        yield from throttled(often, "under load")


def judge(seen: StressRun) -> Outcome:
    last, metrics, seconds = seen.phases[-1], _metrics(seen), sum(p.seconds for p in seen.phases)
    when = f"under the {last.name} load, after {seconds:.0f} s"
    if last.tally.wrong:
        outcome = failed(miscalculation(last.tally, f"{last.unit} ({when})"), **metrics)
    elif last.errors:
        outcome = failed(memory_error(last.errors, when), **metrics, **last.errors.metrics)
    elif warnings := list(_warnings(seen.monitored, seconds)):
        outcome = warned(*warnings, **metrics)
    else:
        hottest = metrics["hottest_celsius"]
        heat = f"up to {hottest} C" if hottest else "no temperature can be read"
        rate = f"{seen.phases[0].flops / 1e9:,.0f} GFLOP/s in FP32"
        outcome = passed(f"exact for {seconds:.0f} s; {rate}; {heat}", **metrics)
    return replace(outcome, series=seen.monitored.series)


CHECK = Check(
    "compute.stress",
    "Results stay exact for `--duration`: under an FP32 load, under a full load on the tensor "
    "cores and the memory, and while that load pulses. `--duration` runs it at any level.",
    (Step(probe),),
    judge,
    level=Level.DEEP,
    isolation=Isolation.SHARED,
    quiet=True,
    hardware=True,
    timed=True,
    streams=True,
)
