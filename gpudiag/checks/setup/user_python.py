"""What the two checks of the user's Python environment have in common."""

from collections.abc import Iterator, Sequence

from gpudiag.backends.errors import Absent, Blocked
from gpudiag.host import python_env
from gpudiag.knowledge import compatibility
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, failed, warned


def inspect(bench: Bench) -> python_env.PythonEnv:
    named = bench.options.python
    try:
        return python_env.inspect(named or python_env.active(bench.environ), bench.environ)
    except python_env.Unusable as error:
        raise (Blocked if named else Absent)(str(error)) from error


def mismatches(what: str, cuda: str, inventory: Inventory) -> Iterator[Finding]:
    """Yield the ways in which a build for this CUDA version does not suit the driver or a GPU."""
    driver = inventory.cuda.version
    if driver and (needed := compatibility.driver_needed(cuda, driver)):
        message = f"{what} is for CUDA {cuda}, but the driver supports only CUDA {driver}."
        action = f"Install {needed}, or a build for CUDA {driver.partition('.')[0]}."
        yield Finding("driver-too-old", Blame.SETUP, message, action)
    for capability, name in {gpu.capability: gpu.name for gpu in inventory.gpus}.items():
        if capability and (needed := compatibility.cuda_needed(cuda, capability)):
            gpu = f"the {name} (sm_{compatibility.architecture(capability)})"
            message = f"{what} is for CUDA {cuda}, which does not know {gpu}."
            yield Finding("arch-mismatch", Blame.SETUP, message, f"Install a build for {needed}.")


def fail_or_warn(findings: Sequence[Finding], *, named: bool) -> Outcome:
    """Fail if --python named the environment; only warn if it just happened to be active."""
    return (failed if named else warned)(*findings)
