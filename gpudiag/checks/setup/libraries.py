"""The CUDA libraries that would load are the ones that were installed, and suit the machine."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpudiag.checks.setup import user_python
from gpudiag.checks.setup.declaring import host_check
from gpudiag.host import cuda_libraries, frameworks
from gpudiag.host.cuda_libraries import Copy, Library, Origin
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, not_applicable, passed

_ACTIONS = {
    Origin.SEARCH_PATH: "Take its folder off LD_LIBRARY_PATH for this program.",
    Origin.CONDA: "Remove the conda package or the wheel, or take conda's lib off LD_LIBRARY_PATH.",
    Origin.SYSTEM: "Take it out of LD_PRELOAD, or reinstall the framework with its own wheels.",
    Origin.WHEEL: "Uninstall one of the two wheels.",
}


@dataclass(frozen=True)
class InstalledLibraries:
    inventory: Inventory
    named: bool
    libraries: tuple[Library, ...]
    wheels: Mapping[str, str]


def probe(bench: Bench) -> InstalledLibraries:
    env = user_python.inspect(bench)
    anchors = [anchor for each in frameworks.installed(env) for anchor in each.anchors]
    libraries = tuple(cuda_libraries.inventory(env, anchors, bench.environ))
    named = bool(bench.options.python)
    return InstalledLibraries(bench.inventory, named, libraries, cuda_libraries.their_wheels(env))


def _spell(copy: Copy) -> str:
    return f"{copy.path} ({copy.origin}{f', version {copy.version}' if copy.version else ''})"


def _shadowed(library: Library) -> Iterator[Finding]:
    loads = library.loads
    own = [copy for copy in library.copies if copy.origin in (Origin.WHEEL, Origin.CONDA)]
    if own and loads.nbytes != own[0].nbytes and not loads.version == own[0].version is not None:
        shadowing = f"{_spell(loads)} loads in place of {_spell(own[0])}"
        message = f"{library.soname} is shadowed. {shadowing}."
        action = _ACTIONS[loads.origin]
        yield Finding("shadowed-library", Blame.SETUP, message, action, library.soname, loads.path)


def _mixed(wheels: Mapping[str, str]) -> Iterator[Finding]:
    by_major: dict[str, list[str]] = {}
    for name, version in wheels.items():
        suffix = re.search(r"-cu(\d+)$", name)  # most wheels for CUDA 13 have none
        by_major.setdefault(suffix[1] if suffix else "13", []).append(f"{name}=={version}")
    if len(by_major) > 1:
        found = "; ".join(", ".join(names) for _, names in sorted(by_major.items()))
        message = f"Wheels for CUDA {' and '.join(sorted(by_major))} are mixed. They are {found}."
        action = (
            "Uninstall those of the CUDA that you do not use, then reinstall the others with "
            "--force-reinstall: cuDNN's and NCCL's wheels overwrite each other's files."
        )
        yield Finding("mixed-wheels", Blame.SETUP, message, action)


def _unsuitable(seen: InstalledLibraries, name: str) -> Iterator[Finding]:
    """Yield a finding if no copy suits: of the environment's own, or else the system's."""
    copies = [library.loads for library in seen.libraries if library.name == name]
    own = [copy for copy in copies if copy.origin in (Origin.WHEEL, Origin.CONDA)]
    mismatches = []
    for copy in own or copies:
        version = copy.version or copy.path.rpartition(".so.")[2].partition(".")[0]
        cuda = ".".join(version.split(".")[:2])
        mismatches.append(list(user_python.mismatches(copy.path, cuda, seen.inventory)))
    if mismatches and all(mismatches):
        yield from mismatches[-1]


def judge(seen: InstalledLibraries) -> Outcome:
    findings = [finding for library in seen.libraries for finding in _shadowed(library)]
    findings += _mixed(seen.wheels)
    if seen.inventory.nvidia_gpus:
        findings += [*_unsuitable(seen, "cudart"), *_unsuitable(seen, "nvrtc")]
    if findings:
        outcome = user_python.fail_or_warn(findings, named=seen.named)
    elif seen.libraries:
        count = counted(len(seen.libraries), "library", "libraries")
        outcome = passed(f"no conflict among {count}")
    else:
        outcome = not_applicable("none of NVIDIA's libraries is installed")
    libraries = {
        library.soname: {
            "loads": _spell(library.loads),
            "others": [_spell(copy) for copy in library.copies if copy != library.loads],
        }
        for library in seen.libraries
    }
    return replace(outcome, facts={"libraries": libraries})


CHECK = host_check(
    "setup.libraries",
    "No cuBLAS, cuDNN or other CUDA library is shadowed or mixed, and the runtime and NVRTC suit "
    "the driver and the GPU.",
    probe,
    judge,
)
