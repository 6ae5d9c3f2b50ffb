"""Work out from the versions in a log which build or driver is needed."""

import re

from gpudiag.explain.figures.detail import Detail
from gpudiag.knowledge import compatibility

_BLACKWELL = 100  # sm_100
_REFUSED = re.compile(r"sm_(\d{2,3})isnotcompatible")
_GPU = re.compile(r"capability(?:\(cc\))?(?:of|is)?[:=(]{0,2}(?:sm_(\d{2,3})|(\d{1,2})[.,](\d))")
_NO_CODE = re.compile(
    r"isnotcompatible|nokernelimage|no_?binary|invalid_?device_?function|nodevicecode"
)
_BUILT_FOR = re.compile(r"supportscudacapabilities((?:(?:sm|compute)_\d{2,3}a?){1,30})")
_TARGET = re.compile(
    r"(?:unsupportedgpuarchitecture|unknownarch\w{0,8}|value)['\"](?:compute|sm)_(\d{2,3})"
)


def _cuda_for(gpu: int) -> str | None:
    first, last = compatibility.cuda_range(gpu)
    if last:
        return f"a CUDA before {last}"
    return first and f"CUDA {first} or later"


def architecture(text: str) -> Detail | None:
    """Name the missing sm_ target, if the log shows one GPU model and no code built for it."""
    gpus = set(_REFUSED.findall(text)[:1] or map("".join, _GPU.findall(text)))
    if len(gpus) != 1 or not _NO_CODE.search(text):
        return None
    gpu = int(gpus.pop())
    listed = _BUILT_FOR.search(text)
    targets = re.findall(r"(?:sm|compute)_\d+", listed[1]) if listed else []
    has = f", and this build has only {', '.join(targets)}" if targets else ""
    cuda = _cuda_for(gpu)
    action = f"Install a build that includes sm_{gpu}" + (f", which takes {cuda}" if cuda else "")
    first, last = compatibility.cuda_range(gpu)
    if "torch" in text and first and not last and gpu >= _BLACKWELL:
        action += f" (for PyTorch, the cu{first.replace('.', '')} wheels or later)"
    return Detail(f"The GPU is sm_{gpu}{has}.", f"{action}; or compile for it yourself.")


def amd_architecture(text: str) -> Detail | None:
    if not (match := re.search(r"(?:arch|version|device|gpu)\W{0,3}(gfx(?:9\w\w|1\d{3}))", text)):
        return None
    return Detail(f"The GPU is {match[1]}, so the build must include that.")


def unknown_target(text: str) -> Detail | None:
    if not (match := _TARGET.search(text)) or not (cuda := _cuda_for(int(match[1]))):
        return None
    return Detail(f"Compiling for sm_{match[1]} takes {cuda}.")


def old_driver(text: str) -> Detail | None:
    if not (match := re.search(r"tooold\(foundversion(\d{4,5})\)", text)):
        return None
    major, minor = divmod(int(match[1]), 1000)
    action = f"Update the driver, or install a build for CUDA {major}.{minor // 10} or earlier."
    return Detail(f"This driver supports CUDA up to {major}.{minor // 10}.", action)
