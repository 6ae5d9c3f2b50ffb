"""All the shared memory that is advertised can be used."""

import functools
from dataclasses import dataclass

from gpudiag.checks.launch.trials import LaunchTrial, attempt, judge_trials
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome


@dataclass(frozen=True)
class SharedMemoryTrials:
    most: int
    trials: tuple[LaunchTrial, ...]


def probe(bench: Bench) -> SharedMemoryTrials:
    from gpudiag.checks.workloads.mirror import mirrors

    context, rng = bench.context(), bench.rng()
    limits, kernel = context.limits, context.load("launch.cl").kernel("mirror")

    def trial(shared: int, most: int, note: str = "") -> LaunchTrial:
        launch = functools.partial(mirrors, context, kernel, shared, rng)
        return attempt(f"{shared:,} B of shared memory{note}", launch, allowed=shared <= most)

    most = (limits.shared - kernel.static_shared) // 4 * 4
    trials = [trial(most, most)]
    if bench.device.backend is Backend.CUDA:  # an OpenCL driver may abort: see shared_excess.py
        from gpudiag.backends.cuda.module import CudaKernel

        assert isinstance(kernel, CudaKernel)
        trials.append(trial(most + 1, most))
        if limits.shared_opt_in > limits.shared:
            most = limits.shared_opt_in - kernel.static_shared
            kernel.opt_in(most)
            trials += [trial(shared, most, ", opted in") for shared in (most, most + 1)]
        trials.append(trial(1024, most, ", after a refusal"))
    return SharedMemoryTrials(most, tuple(trials))


def judge(seen: SharedMemoryTrials) -> Outcome:
    return judge_trials(seen.trials, max_shared_bytes=seen.most)


CHECK = Check(
    "launch.shared",
    "Shared memory holds data up to its limit, with and without opt-in; CUDA refuses a byte more.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
)
