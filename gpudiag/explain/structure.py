"""Failures that are told by their structure, where no wording of the message is known.

Each is vague, so any specific error in the log comes before it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudiag.explain.calls import apis
from gpudiag.knowledge.advice import Advice, Role, advice_of

if TYPE_CHECKING:
    from gpudiag.explain.context import Passage

_MEANINGS = {
    "call": ("other", "A GPU call failed, for a reason that gpudiag does not know."),
    "check": ("other", "The program checked the result of a GPU call, and it had failed."),
    "runtime": (
        "other",
        "A library's GPU runtime gave up, with a message that gpudiag does not know.",
    ),
    "compiler": ("build-failure", "A library failed while it compiled code for the GPU."),
    "import": (
        "library-conflict",
        "A GPU package did not load. It is incomplete, or does not fit the versions beside it.",
    ),
}
_SURVIVED = (
    r"(?<!NCCL )\bwarn|warning|\b(?:info|debug|if|may|might|skip\w*|ignor\w*|retry\w*|continuing"
    r"|optional|disabl\w+|as expected|expected (?:error|failure)|non.?fatal|xfail|fix(?:e[sd])?)\b"
    r"|fall(?:ing|s)? ?back|\binstead\b|\btest_|[✓✔]|(?-i:\b[IW]\d{4} | [IW] \S+:\d+\])"
)

# Python. Only the layers that talk to the driver or the compiler count: the rest of a GPU package
# also refuses wrong shapes and arguments.
_DRIVER_LAYER = (
    r"(?:cupy/cuda/|cupy_backends/|numba/cuda/cudadrv/(?!\w+array)|triton/backends/\w+/driver|pycuda/(?:driver"
    r"|tools|autoinit)|triton/runtime/driver|pyopencl/__init__|jax_plugins/xla_(?:cuda|rocm)"
    r"|torch/cuda/(?:__init__|streams|graphs|nccl)\.|cuda/(?:bindings|core)/)"
)
_COMPILER_LAYER = (
    r"(?:cupy/cuda/compiler|numba/cuda/cudadrv/nv(?:vm|rtc)|pycuda/compiler|tvm/contrib/(?:nvcc|rocm)"
    r"|triton/(?:compiler/|backends/\w+/compiler|runtime/build|common/build)|flashinfer/jit/)"
)
_PACKAGE = (
    r"(?:cupy|cupy_backends|pycuda|pyopencl|triton|numba[/.]cuda|cudf|cuml|rmm|tensorrt|flash_attn"
    r"|flashinfer|bitsandbytes|transformer_engine|cuda)\b"
)
_OF_THE_SYSTEM = ("RuntimeError", "SystemError", "OSError", "CalledProcessError")
_OF_IMPORTS = ("ImportError", "ModuleNotFoundError")
_KINDS = (*_OF_THE_SYSTEM, *_OF_IMPORTS, "ValueError", "AttributeError", "TypeError")
# In text with no white space: Python's frames, and IPython's.
_FRAME = (
    r'File"([^"]+)",line\d+(?:,in(?=(.{0,16})))?'
    r'|File([~/][^":]{0,300}?\.py):\d+,in(?=(.{0,16}))'
)
_PASSES_ON = r"/subprocess\.py|/ctypes/__init__\.py|importlib[./]"
_LONGEST_SOURCE = 500  # characters between the innermost frame and its exception

_GPU_TYPE = (
    r"\b(?:cupy\.cuda|cupy_backends|numba\.cuda\.cudadrv|pycuda\._?driver|pyopencl(?:\._cl)?"
    r"|torch\.cuda|cuda\.(?:core|bindings)|triton\.runtime\.errors(?=\.PTXAS))"
    r"\.[\w.]*(?:Error|Exception)\w*: |\btorch\.AcceleratorError: "
    r"|(?:instance of|exception of type) \W?(?:cl::(?:Build)?Error|sycl::[\w:]*(?:exception|error)"
    r"|c10::(?:Accelerator|CUDA)Error|[\w:]*(?:cuda|cublas|cudnn|opencl|nccl)_?(?:error|exception))"
    r"|ERROR: (?:LoadError: |InitError: )*(?:CUDA\.)?(?:Cu|CL|HIP|CU(?:BLAS|DNN|FFT|SOLVER|SPARSE))"
    r"Error\b"
)
_GAVE_UP = (
    r"Check failed|RET_CHECK failure|INTERNAL ASSERT FAILED|TVMError|InternalError"
    r"|(?:Xla|Jax)RuntimeError: (?:INTERNAL|UNKNOWN|FAILED_PRECONDITION)"
)
_SOURCE = r"[\w/\\.]*\.(?:cc|cpp|mm|h)\b"
_RUNTIME_SOURCE = (
    r"(?:stream_executor.(?:cuda|gpu|rocm)|xla.(?:service|backends|pjrt).gpu|common_runtime.gpu"
    r"|jaxlib.(?:gpu|cuda|rocm)|src.runtime.(?:cuda|opencl|metal|vulkan|rocm)|c10.(?:cuda|hip))"
)
_COMPILER_SOURCE = (
    r"(?:gpu.(?:llvm_gpu_backend|ir_emi|codegen|\w+_compiler)"
    r"|(?:codegen|build|intrin_rule)_(?:cuda|opencl|metal|nvptx|amdgpu|spirv))"
)


@dataclass(frozen=True)
class Rule:
    texts: tuple[str, ...]  # one of these is in the message
    meaning: Callable[[Passage], str | None]  # a key of _MEANINGS

    def read(self, passage: Passage) -> Advice | None:
        meaning = self.meaning(passage)
        if not meaning or _says(passage, _SURVIVED):
            return None
        name, means = _MEANINGS[meaning]
        return advice_of({"class": name, "means": means, "role": Role.VAGUE})


def _says(passage: Passage, pattern: str) -> bool:
    return any(re.search(pattern, text, re.IGNORECASE) for text in passage.readings)


def _innermost(passage: Passage) -> tuple[str, str]:
    """The path of the frame that raised the passage's exception, and how its function starts."""
    before = "".join("".join(passage.lines[: passage.index]).split()).replace("\\", "/")
    frames = list(re.finditer(_FRAME, before))
    source = before[frames[-1].end() :] if frames else ""
    if len(source) > _LONGEST_SOURCE or re.search(r"(?<!except)[A-Z][a-z]+Error:", source):
        return "", ""
    own = ((frame[1] or frame[3], frame[2] or frame[4] or "") for frame in reversed(frames))
    return next((frame for frame in own if not re.search(_PASSES_ON, frame[0])), ("", ""))


def _uncaught(passage: Passage) -> str | None:
    raised = re.search(rf"\b({'|'.join(_KINDS)}):", passage.own)
    path, function = _innermost(passage)
    if not raised or not path or "[Errno" in passage.own:
        return None
    # A program's own folder may bear a package's name. Cython's frames have relative paths.
    _, installed, inside = path.rpartition("-packages/")
    if not installed and not path.endswith((".pyx", ".pxd")):
        inside = ""
    if raised[1] in _OF_THE_SYSTEM:
        if re.match(_COMPILER_LAYER, inside):
            return "runtime" if function.startswith("_init_handles") else "compiler"
        if re.match(_DRIVER_LAYER, inside):
            return "runtime"
    if re.match(_PACKAGE, inside) and function.startswith(("<module>", "initcu")):
        return "import"
    wanted = rf"cannot import name \S+ from '{_PACKAGE}" if installed else "$^"
    extension = r"No module named '[\w.]*\w_cuda'"
    return (
        "import" if raised[1] in _OF_IMPORTS and _says(passage, f"{wanted}|{extension}") else None
    )


def _of_a_gpu_type(passage: Passage) -> str | None:
    if not _says(passage, f"(?-i:{_GPU_TYPE})|instance of '[\\w:]*cuda_?(?:error|exception)"):
        return None
    compiling = r"(?:Build|Compile|Nvvm|Nvrtc|Linker|PTXAS)(?:Error|Exception)"
    return "compiler" if _says(passage, compiling) else "runtime"


def _in_gpu_source(passage: Passage) -> str | None:
    if not _says(passage, _GAVE_UP):
        return None
    if _says(passage, _COMPILER_SOURCE + _SOURCE):
        return "compiler"
    return "runtime" if _says(passage, _RUNTIME_SOURCE + _SOURCE) else None


def _failed_check(passage: Passage) -> str | None:
    success = "(?:{})".format("|".join(api.success for api in apis()))
    failed = r"\bassert(?:ion)?\b.{0,300}\b(?<!\d )failed|\bcheck failed|\bfailed (?:assert|check)"
    compared = rf"== ?\(?(?:\w+::)*{success}\b|\b{success}\)? ?=="
    return "check" if _says(passage, failed) and _says(passage, compared) else None


def _failed_call(passage: Passage) -> str | None:
    """Sound programs try to find devices, to query them and to pin memory, and go on without."""
    call = r"\b(?-i:{})".format("|".join(api.call for api in apis()))
    tried = r"(?!\w*(?:Init|Count|Version|Platform|DeviceIDs|Info|Attrib|Query|Host|Peer|Advise))"
    failed = (
        rf"{tried}{call}(?:\(.{{0,200}}\))?:? (?:has |call )?failed(?![ :=]+\d)"
        rf"|(?:^|[:\]] )(?:error|failed|failure) (?:in|calling|to call|on|during):? {tried}{call}"
        r"\b(?![ :=]+\d)"
    )
    return "call" if _says(passage, failed) else None


@functools.cache
def rules() -> tuple[Rule, ...]:
    types = (
        *("cupy.cuda.", "cupy_backends.", "numba.cuda.cudadrv.", "pycuda.", "pyopencl."),
        *("cuda.core.", "cuda.bindings.", "CudaError:", "CudaCallError:", "AcceleratorError:"),
        *("PTXASError", "throwing an instance of", "uncaught exception of type", "CuError"),
        *("CLError", "HIPError", "BLASError", "DNNError", "FFTError", "SOLVERError", "SPARSEError"),
    )
    gave_up = ("Check failed", "RET_CHECK", "INTERNAL ASSERT", "TVMError", "InternalError")
    return (
        Rule(tuple(f"{kind}:" for kind in _KINDS), _uncaught),
        Rule(types, _of_a_gpu_type),
        Rule((*gave_up, "XlaRuntimeError", "JaxRuntimeError"), _in_gpu_source),
        Rule(tuple(api.success for api in apis()), _failed_check),
        Rule(tuple(text for api in apis() for text in api.texts), _failed_call),
    )
