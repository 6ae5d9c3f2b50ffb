"""The installed PyTorch, JAX, CuPy and TensorFlow can use this GPU with this driver."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpudiag.checks.setup import user_python
from gpudiag.checks.setup.declaring import host_check
from gpudiag.host import frameworks, toolchain
from gpudiag.host.frameworks import Framework
from gpudiag.knowledge import compatibility
from gpudiag.model.codec import encode
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, not_applicable, passed

_OF_INTEREST = re.compile(
    "torch|nvtx|triton|jax|cupy|tensorflow|^tf-|numba|numpy|nvidia|cuda|cudnn|nccl|cublas|cusparse|"
    "rocm|opencl|pocl|onnx|tensorrt|vllm|flash|xformers|^mkl|magma|optree"
)
_GPU_BUILDS = {
    "PyTorch": "Reinstall torch from the index for your GPU that pytorch.org names.",
    "JAX": "Install jax with the extra for your GPU, such as `jax[cuda12]`.",
    "TensorFlow": "Install `tensorflow[and-cuda]` in its place.",
}


@dataclass(frozen=True)
class InstalledFrameworks:
    inventory: Inventory
    named: bool
    python: Mapping[str, str]
    frameworks: tuple[Framework, ...]
    packages: Mapping[str, str]
    conda_packages: Mapping[str, str]
    compilers: Mapping[str, str]


def probe(bench: Bench) -> InstalledFrameworks:
    env = user_python.inspect(bench)
    return InstalledFrameworks(
        bench.inventory,
        named=bool(bench.options.python),
        python={"executable": env.executable, "version": env.version},
        frameworks=frameworks.installed(env),
        packages={n: p.version for n, p in sorted(env.packages.items()) if _OF_INTEREST.search(n)},
        conda_packages={n: v for n, v in env.conda_packages.items() if _OF_INTEREST.search(n)},
        compilers=toolchain.versions(bench.environ),
    )


def _findings(framework: Framework, inventory: Inventory) -> Iterator[Finding]:
    what, nvidia = f"{framework.name} {framework.version}", inventory.nvidia_gpus
    action = _GPU_BUILDS.get(framework.name, "Install its build for CUDA.")
    # Another vendor's GPU is often one built into the processor, which no framework is meant for.
    if nvidia and (framework.cpu_only or (framework.rocm and nvidia == inventory.gpus)):
        built = "ROCm" if framework.rocm else "the CPU only"
        message = f"{what} was built for {built}, so it cannot use the {nvidia[0].name}."
        yield Finding("cpu-only-build", Blame.SETUP, message, action, framework.name)
    if not (framework.cuda and nvidia):
        return
    mismatches = list(user_python.mismatches(what, framework.cuda, inventory))
    if not (built_for := framework.architectures):
        yield from mismatches
        return
    # Trust its list of architectures over its CUDA version, since PTX runs on later GPUs.
    yield from (finding for finding in mismatches if finding.code != "arch-mismatch")
    for capability, name in {gpu.capability: gpu.name for gpu in nvidia}.items():
        if capability and not compatibility.runs_on(built_for, capability, framework.cuda):
            target = f"sm_{compatibility.architecture(capability)}"
            message = f"{what} has no code for the {name} ({target})."
            message += f" It was built for {' '.join(built_for)}."
            needed = compatibility.cuda_needed(framework.cuda, capability)
            action = f"Install a build that has {target}{f', for {needed}' if needed else ''}."
            yield Finding("arch-mismatch", Blame.SETUP, message, action, framework.name)


def _build(framework: Framework) -> dict[str, object]:
    build = encode(replace(framework, name="", anchors=(), other_gpu=False))
    build["architectures"] = " ".join(framework.architectures)
    return {key: value for key, value in build.items() if value or (key, value) == ("debug", False)}


def judge(seen: InstalledFrameworks) -> Outcome:
    names = ", ".join(f"{each.name} {each.version}" for each in seen.frameworks)
    findings = [f for framework in seen.frameworks for f in _findings(framework, seen.inventory)]
    if findings:
        outcome = user_python.fail_or_warn(findings, named=seen.named)
    elif not names:
        outcome = not_applicable(f"{seen.python['executable']} has no GPU framework")
    elif not any(gpu.capability for gpu in seen.inventory.gpus):
        outcome = not_applicable(f"no CUDA device, so the build of {names} was not checked")
    else:
        outcome = passed(f"built for this GPU and driver: {names}")
    facts = {
        "python": seen.python,
        "frameworks": {framework.name: _build(framework) for framework in seen.frameworks},
        "packages": seen.packages,
        "conda_packages": seen.conda_packages,
        "compilers": seen.compilers,
    }
    return replace(outcome, facts=facts)


CHECK = host_check(
    "setup.frameworks",
    "PyTorch, JAX, CuPy and TensorFlow are GPU builds that suit this driver and architecture.",
    probe,
    judge,
)
