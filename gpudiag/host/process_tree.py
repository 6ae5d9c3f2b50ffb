"""The processes that descend from this one, and the GPU libraries that they have loaded."""

import contextlib
import ctypes
import os
import re
from collections.abc import Collection
from pathlib import Path

_PR_SET_CHILD_SUBREAPER, _PF_FORKNOEXEC = 36, 0x40
_STATE, _PARENT, _FLAGS = 0, 1, 6  # fields of /proc/PID/stat, after the command name
_GPU_LIBRARY = re.compile(
    rb"(?m) (/.*/(lib(?:cuda|cudart|cublas|cublasLt|cudnn\w*|cufft|curand|cusolver|cusparse|cupti"
    rb"|nccl|nvrtc|nvJitLink|nvinfer|nvidia-(?:ml|opencl|ptxjitcompiler)|torch_cuda|torch_hip"
    rb"|OpenCL|pocl|RusticlOpenCL|MesaOpenCL|igdrcl|intelocl|ze_loader|amdocl64|amdhip64"
    rb"|hsa-runtime64|rocblas|MIOpen|rccl))(?:-[0-9a-f]{8})*\.so[\d.]*)(?: \(deleted\))?$"
)


def adopt_orphans(wanted: bool) -> None:
    """Become a subreaper, so that a descendant whose parent exits stays in our tree."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(wanted), 0, 0, 0)


def read(pid: int | str, name: str) -> bytes:
    """Read /proc/PID/NAME; empty if the process has exited or is another user's."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def descendants(but: Collection[int] = ()) -> list[int]:
    """Return the live descendants, parents first, without the subtrees of `but`."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = read(name, "stat").rpartition(b") ")[2].split()
        if fields and fields[_STATE] != b"Z":
            children.setdefault(int(fields[_PARENT]), []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child not in but]
    return found[1:]


def send(signal_number: int, *pids: int) -> None:
    """Signal each process that is still there."""
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal_number)


def gpu_libraries(maps: bytes) -> set[tuple[str, str]]:
    """Return (name, path) of each GPU library in the text of /proc/PID/maps."""
    code = b"\n".join(line for line in maps.splitlines() if b" r-xp " in line)
    return {(name.decode(), os.fsdecode(path)) for path, name in _GPU_LIBRARY.findall(code)}


def environment(pid: int | str) -> dict[str, str]:
    """Return the environment that the process was started with."""
    return variables(read(pid, "environ"))


def given_environment() -> dict[str, str]:
    """Return our own environment as it was given, since Python edits it as it starts."""
    return environment("self") or dict(os.environ)


def variables(data: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def catches(pid: int, signal_number: int) -> bool:
    mask = re.search(rb"SigCgt:\s*(\w+)", read(pid, "status"))
    return bool(mask and int(mask[1], 16) >> signal_number - 1 & 1)


def is_a_copy(pid: int) -> bool:
    """Whether the process was forked and has not called exec."""
    fields = read(pid, "stat").rpartition(b") ")[2].split()
    return bool(fields and int(fields[_FLAGS]) & _PF_FORKNOEXEC)
