"""What a worker does with a user's kernel. Each probe takes an `Ask`, and returns a `Seen`."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudiag.backends.errors import LaunchRefused
from gpudiag.backends.protocol import Context
from gpudiag.model.codec import decode
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.replay import traits
from gpudiag.replay.case import BadCase, Program
from gpudiag.replay.protocol import Difference, LaunchRequest, LaunchResult

if TYPE_CHECKING:
    from gpudiag.replay.runner.compare import Results
    from gpudiag.replay.runner.launches import Launcher, Rig

FEWEST_REPEATS, MOST_REPEATS = 2, 400
_launchers: dict[Program, Launcher] = {}


def rig_for(context: Context, program: Program) -> Rig:
    if program.backend is Backend.CUDA:
        from gpudiag.backends.cuda.context import CudaContext
        from gpudiag.replay.runner.on_cuda import CudaRig

        assert isinstance(context, CudaContext)
        return CudaRig(context, program)
    from gpudiag.backends.opencl.context import OpenclContext
    from gpudiag.replay.runner.on_opencl import OpenclRig

    assert isinstance(context, OpenclContext)
    return OpenclRig(context, program)


def _probe(
    work: Callable[[Launcher, LaunchRequest], LaunchResult],
) -> Callable[[Bench], LaunchResult]:
    @functools.wraps(work, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def probe(bench: Bench) -> LaunchResult:
        from gpudiag.replay.runner.launches import Launcher, TimedOut

        ask = decode(LaunchRequest, bench.payload)
        try:
            if (program := ask.case.program) not in _launchers:
                _launchers[program] = Launcher(rig_for(bench.context(), program))
            return work(_launchers[program], ask)
        except BadCase as error:
            return LaunchResult(rejected=str(error))
        except LaunchRefused as error:
            return LaunchResult(refused=error.name)
        except TimedOut:
            return LaunchResult(timed_out=True)

    return probe


def _baseline(launcher: Launcher, ask: LaunchRequest) -> Results:
    launcher.set_up(ask.case, ask.placements, ask.canary)
    launcher.run(ask.case)
    return launcher.results(ask.case)


def _compare(launcher: Launcher, ask: LaunchRequest, a: Results, b: Results) -> Difference | None:
    from gpudiag.replay.runner.compare import difference

    has_atomics = launcher.rig.signature.has_atomics
    return difference(a, b, ask.case, launcher.inputs, has_atomics=has_atomics)


@_probe
def inspect(launcher: Launcher, _ask: LaunchRequest) -> LaunchResult:
    return LaunchResult(signature=launcher.rig.signature)


@_probe
def once(launcher: Launcher, ask: LaunchRequest) -> LaunchResult:
    launcher.set_up(ask.case, ask.placements, ask.canary)
    return LaunchResult(seconds=launcher.run(ask.case), strays=tuple(launcher.strays(ask.case)))


@_probe
def repeat(launcher: Launcher, ask: LaunchRequest) -> LaunchResult:
    first, seen = _baseline(launcher, ask), LaunchResult()
    launcher.rig.prepare(ask.case, mirrored=ask.mirrored)
    end = time.monotonic() + ask.seconds
    while seen.runs <= FEWEST_REPEATS or (seen.runs < MOST_REPEATS and time.monotonic() < end):
        launcher.run(ask.case, mirrored=ask.mirrored)
        found = _compare(launcher, ask, first, launcher.results(ask.case))
        seen = replace(seen, runs=seen.runs + 1, difference=found)
        if found:
            break
    return seen


@_probe
def in_halves(launcher: Launcher, ask: LaunchRequest) -> LaunchResult:
    """Without atomics, each result comes from one half of the threads, whatever the other does.

    This finds a lost update that a CPU, which runs few threads at once, would seldom lose.
    """
    import numpy as np

    case, whole, parts = ask.case, _baseline(launcher, ask), []
    for offset, count in traits.halves(case):
        block = case.block if traits.keeps_its_block(case) else None
        launcher.run(replace(case, threads=(count, *case.threads[1:]), offset=offset, block=block))
        parts.append(launcher.results(case))
    for number in whole if parts else ():
        # By bytes, as threads may each write their own part of an element.
        full, a, b = (each[number].view(np.uint8) for each in (whole, *parts))
        if len(places := np.flatnonzero((full != a) & (full != b)) // case.args[number].itemsize):
            values = str(whole[number][places[0]]), str(parts[1][number][places[0]])
            return LaunchResult(
                difference=Difference(number, len(set(places.tolist())), int(places[0]), values)
            )
    return LaunchResult()


@_probe
def other_garbage(launcher: Launcher, ask: LaunchRequest) -> LaunchResult:
    """Bytes that the kernel leaves as they were, whatever they were, are no result of it."""
    import numpy as np

    from gpudiag.replay.runner import data

    first, number = _baseline(launcher, ask), ask.argument
    arg, shuffles = ask.case.args[number], launcher.rig.signature.has_atomics
    # Where atomics shuffle the results, a single byte could match by chance.
    unit = np.dtype((np.void, arg.itemsize if shuffles else 1))
    zeros = launcher.inputs[number].view(unit)
    untouched, others = first[number].view(unit) == zeros, []
    for kind in range(1, data.GARBAGE):
        garbage = data.garbage(arg, kind)
        launcher.run(ask.case, {number: garbage})
        others.append(launcher.results(ask.case))
        untouched &= others[-1][number].view(unit) == garbage.view(unit)
    for other in others:
        other[number] = np.where(untouched, zeros, other[number].view(unit)).view(arg.dtype)
        if found := _compare(launcher, ask, first, other):
            return LaunchResult(difference=found)
    return LaunchResult()


@_probe
def other_canary(launcher: Launcher, ask: LaunchRequest) -> LaunchResult:
    """Shows a read that no fence could stop, if what it read reaches a result."""
    first = _baseline(launcher, ask)
    launcher.lay_canary(ask.case, ask.argument, ask.edge, 1)
    launcher.run(ask.case)
    return LaunchResult(difference=_compare(launcher, ask, first, launcher.results(ask.case)))
