"""Each kind of arithmetic matches the host's result bit for bit, on every SM."""

import functools
from collections.abc import Callable
from typing import Any

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Absent, DriverError
from gpudiag.checks.compute.tally import Tally, judge_tally
from gpudiag.knowledge.compatibility import architecture
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level

ROUNDS = 1024
BLOCKS_PER_SM = 16
LAUNCHES = {Level.GATE: 1, Level.STANDARD: 3, Level.DEEP: 24}
FIRST_WITH_TENSOR = {"fp16": 70, "int8": 72, "bf16": 80, "tf32": 80, "fp8": 89}  # as in the kernels
_TENSOR_LAPS = 16
# Contended atomics are slow, and so is working them out with numpy.
_FEWER_ROUNDS = {"atomics": 64}


def has_tensor(bench: Bench, name: str) -> bool:
    capability = bench.device.capability
    own = architecture(capability) if capability else 0
    return own == 90 if name == "wgmma" else own >= FIRST_WITH_TENSOR[name]


def can_compile(bench: Bench, name: str) -> bool:
    """mma.cu leaves FP8 out where NVRTC is too old for it."""
    from gpudiag.checks.workloads.blocks import module_of

    try:
        if name == "fp8":
            module_of(bench.context(), "mma.cu").kernel(name)
    except DriverError as error:
        if error.name != "CUDA_ERROR_NOT_FOUND":
            raise
        return False
    return True


def _on_every_sm(
    bench: Bench,
    file: str,
    name: str,
    work: Callable[[int], tuple[Any, Any]],
    rounds: int,
    laps: int = 1,
) -> Tally:
    """Run a kernel on every SM. `work(lanes)` returns fresh inputs and the expected answers."""
    from gpudiag.checks.workloads.blocks import kernel_of
    from gpudiag.checks.workloads.grid import Grid

    context = bench.context()
    grid = Grid(context, kernel_of(context, file, name), BLOCKS_PER_SM)

    def launch() -> Tally:
        inputs, expected = work(grid.lanes)
        grid.set_inputs(inputs)
        grid.start(rounds, laps)
        return grid.tally(expected)

    breadcrumbs.at(f"running {name} on every SM")
    tally = grid.cover(LAUNCHES[bench.options.level], launch)
    grid.free()
    return tally


def probe(bench: Bench) -> Tally:
    import numpy as np

    from gpudiag.checks.workloads import answers

    name, rng = bench.check.partition(".")[2], bench.rng()
    if name == "fp64" and not bench.context().hardware.fp64:
        raise Absent("the device has no FP64")
    rounds = _FEWER_ROUNDS.get(name, ROUNDS)

    def work(lanes: int) -> tuple[Any, Any]:
        seeds = np.frombuffer(rng.randbytes(4 * lanes), np.uint32)
        return seeds, None if name == "special" else getattr(answers, name)(seeds, rounds)

    return _on_every_sm(bench, "units.cl", name, work, rounds)


def probe_tensor(bench: Bench) -> Tally:
    from gpudiag.checks.workloads import products

    name, rng = bench.check.rpartition("-")[2], bench.rng()
    if not has_tensor(bench, name):
        raise Absent(f"the GPU's tensor cores, if any, have no {_spelt(name)}")
    is_newer = name in products.IN_BLOCKS
    file, inputs_for = ("mma.cu", products.blocks) if is_newer else ("tensor.cu", products.matrices)

    def work(_lanes: int) -> tuple[Any, Any]:
        made = inputs_for(rng, name, cancelling=False)
        return made.inputs, made.answers(2, _TENSOR_LAPS)

    if not can_compile(bench, name):
        raise Absent("this GPU's FP8 needs NVRTC 12.4 or later")
    return _on_every_sm(bench, file, name, work, 2, _TENSOR_LAPS)


def _spelt(name: str) -> str:
    return name if name == "wgmma" else name.upper()


def _check(name: str, unit: str, purpose: str, *backends: Backend) -> Check:
    right = "the same" if name == "special" else "exact"
    return Check(
        f"compute.{name}",
        purpose,
        (Step(probe_tensor if name.startswith("tensor") else probe),),
        functools.partial(judge_tally, unit=unit, right=right),
        level=Level.STANDARD if name.endswith(("tf32", "fp8", "wgmma")) else Level.GATE,
        backends=backends or tuple(Backend),
        isolation=Isolation.SHARED,
        hardware=True,
    )


INTEGER = _check(
    "integer",
    "the integer units",
    "Integer multiplication, division, shifts and bit counts are exact on every SM.",
)
CHECKS = (
    INTEGER,
    _check(
        "fp32",
        "the FP32 units",
        "FP32 multiplication, addition and conversion are exact on every SM.",
    ),
    _check(
        "fp64",
        "the FP64 units",
        "FP64 multiplication, addition and conversion are exact on every SM.",
    ),
    _check(
        "special",
        "the special-function units",
        "All SMs agree on the fast sine, cosine, exponential, logarithm, root and reciprocal.",
    ),
    _check(
        "atomics",
        "atomic operations",
        "Atomics on shared and on global memory are exact on every SM.",
    ),
    _check(
        "shuffle", "warp shuffles", "Warp shuffles and votes are exact on every SM.", Backend.CUDA
    ),
    *(
        _check(
            f"tensor-{name}",
            f"the tensor cores ({name.upper()})",
            f"{name.upper()} matrix products are exact on every SM's tensor cores, from "
            f"sm_{first} on.",
            Backend.CUDA,
        )
        for name, first in FIRST_WITH_TENSOR.items()
    ),
    _check(
        "tensor-wgmma",
        "the tensor cores (wgmma)",
        "BF16 matrix products through Hopper's wgmma are exact on every SM.",
        Backend.CUDA,
    ),
)
