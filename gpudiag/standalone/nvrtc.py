"""Compile CUDA C++ with NVRTC, which needs no driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cuda.bindings import nvrtc


def compile_cuda(
    source: str, name: str, target: str, options: Sequence[str], headers: Mapping[str, str]
) -> bytes:
    """Return a cubin for a `target` such as sm_90, or PTX for compute_90. Raises SyntaxError."""
    names, texts = ([each.encode() for each in side] for side in (headers, headers.values()))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(names), texts, names)
    flags = [flag.encode() for flag in (f"--gpu-architecture={target}", *options)]
    (code,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    what = "ProgramLog" if int(code) else "CUBIN" if target.startswith("sm_") else "PTX"
    result = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, result)
    nvrtc.nvrtcDestroyProgram(program)
    if int(code):
        log = result.rstrip(b"\0").decode(errors="replace")
        raise SyntaxError(f"nvrtcCompileProgram returned {code.name}: {log}")
    return bytes(result)
