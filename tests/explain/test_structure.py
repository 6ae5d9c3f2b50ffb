"""Failures with unknown messages, and the healthy logs and ordinary errors most like them."""

import pytest

from gpudiag.explain import prefilter
from tests.explain.test_logs import FORMS, ILLEGAL
from tests.support.logs import diagnoses, root_class

SITE = "/env/lib/python3.12/site-packages/"


def traceback(last, *frames):
    """Each frame is "path:function"."""
    parts = (frame.rpartition(":") for frame in ("run.py:<module>", *frames))
    lines = (f'  File "{path}", line 7, in {name}\n    go()\n' for path, _, name in parts)
    return f"Traceback (most recent call last):\n{''.join(lines)}{last}"


DRIVER = SITE + "numba/cuda/cudadrv/driver.py:load"
ODD = "RuntimeError: odd state"
FAILURES = [
    ("ERROR: cuMemsetD32() 700", "illegal-access"),
    ("ERROR: cuMemsetD32() 1", "other"),
    ("ERROR: cuLaunchKernel() 1", "launch-config"),
    ("error in cudaHostAlloc: 2", "out-of-memory"),
    ("hipModuleLaunchKernel(f, 1, 1) failed, rc=701", "launch-config"),
    ("failure 13 from cublasHgemm", "other"),
    ("Check failed: CUDA_SUCCESS == cuCtxPushCurrent(c) (0 vs. 201)", "context"),
    ("Check failed: e == hipSuccess (2 vs. 0)", "out-of-memory"),
    ("enqueue ndrange error (-54)", "launch-config"),
    ("clEnqueueNDRangeKernel returned -5", "launch-config"),
    ("clEnqueueReadBuffer returned -5", "illegal-access"),
    ("CUDA initialization failure with error: 35", "driver-too-old"),
    ("cuda execution failed with error 209", "arch-mismatch"),
    ("sim: grid.h:4: void step(): Assertion `rc == cudaSuccess' failed.", "other"),
    ("Assertion failed: (CL_SUCCESS == rc), function go, file a.c, line 3.", "other"),
    ("cudaGraphInstantiate(&exec, graph) failed", "other"),
    ("error calling clEnqueueCopyImage", "other"),
    (traceback(ODD, DRIVER), "other"),
    (traceback(ODD, "C:\\env\\site-packages\\pycuda\\driver.py:go"), "other"),
    (traceback(ODD, SITE + "triton/backends/nvidia/compiler.py:make_cubin"), "build-failure"),
    (
        traceback(
            "subprocess.CalledProcessError: exit status 1",
            SITE + "pycuda/compiler.py:compile",
            "/usr/lib/python3.12/subprocess.py:run",
        ),
        "build-failure",
    ),
    (
        traceback("ValueError: size changed", "cupy/_core/a.pyx:init cupy._core.a"),
        "library-conflict",
    ),
    (
        traceback("ImportError: cannot import name 'k' from 'triton.compiler'", SITE + "a/b.py:f"),
        "library-conflict",
    ),
    (traceback("ModuleNotFoundError: No module named 'scan_cuda'"), "library-conflict"),
    ("cupy.cuda.cufft.CuFFTError: something new", "other"),
    ("terminate called after throwing an instance of 'cl::Error'", "other"),
    ("terminate called after throwing an instance of 'cl::BuildError'", "build-failure"),
    ("ERROR: LoadError: CUSPARSEError: something new", "other"),
    ("XlaRuntimeError: INTERNAL: xla/stream_executor/cuda/cuda_graph.cc:9: odd", "other"),
    ("RET_CHECK failure (xla/service/gpu/ir_emitter.cc:9) odd", "build-failure"),
    ("TVMError: src/runtime/vulkan/vulkan_stream.cc:9: odd", "other"),
    ("n1:7:9 [0] socket.cc:4 NCCL WARN Call to recv failed : Broken pipe", "other"),
    ("error: cuFFT library not found", "library-conflict"),
]
HEALTHY = [
    "cudaMalloc() 700\ncuDeviceGetCount() 2\ncudaMemcpy: 2",
    "errors: 0, cudaLaunchKernel 719",
    "ERROR: cuMemsetD8() 0",
    "cudaMalloc failed 0 times\ncudaMemcpy failed 2 times",
    "max error 2.5e-7 in cublasSgemm\nmax error in cublasSgemm: 1.5e-7",
    "max error in cublasSgemm: 0\nrelative error in cufftExecC2C = 1e-7",
    "cudaHostRegister failed\ncuInit failed\nclGetPlatformInfo failed",
    "cudaMallocAsync failed, falling back to cudaMalloc",
    "clEnqueueNDRangeKernel: 12 calls, 0 failed\ncudaMemcpy failed: 0",
    "[ OK ] rc == cudaSuccess\n  assert(rc == cudaSuccess);",
    "assertion rc == CL_SUCCESS held: 9 passed, 0 failed",
    "a.cu:3: Assertion `n == 4' failed.",
    "curlEasyPerform failed\nclientSend failed\nclusterJoin failed: 2",
    traceback("RuntimeError: shapes differ", SITE + "torch/nn/modules/linear.py:forward"),
    traceback("ValueError: shapes differ", SITE + "cupy/_core/_routines.py:add"),
    traceback("TypeError: missing argument", SITE + "triton/runtime/jit.py:run"),
    traceback("ValueError: shapes differ", DRIVER),
    traceback("RuntimeError: too long", SITE + "numba/cuda/cudadrv/devicearray.py:reshape"),
    traceback(ODD, DRIVER, "mine.py:callback"),
    traceback(ODD, "/home/me/triton/compiler/mine.py:<module>"),
    traceback("KeyError: 3", DRIVER) + "\n" + ODD,
    traceback("OSError: [Errno 2] No such file: 'a.cl'", SITE + "pyopencl/__init__.py:go"),
    traceback("ImportError: cannot import name 'jitt' from 'triton'"),
    traceback("ModuleNotFoundError: No module named 'yaml'"),
    "WARNING: " + traceback(ODD, DRIVER).replace("\n", "\nWARNING: "),
    "No module named 'scan_cuda', using the slow path",
    "numba.cuda.cudadrv.error.NvvmSupportWarning: old",
    "terminate called after throwing an instance of 'std::out_of_range'",
    "XlaRuntimeError: INVALID_ARGUMENT: xla/pjrt/gpu/client.cc:9: shapes differ",
    "RET_CHECK failure (xla/hlo/ir/hlo_module.cc:9) odd",
    "TVMError: src/relay/op/nn.cc:9: Check failed: shapes differ",
    "n1:7:9 [0] NCCL WARN Call to ibv_open_device failed",
    "n1:7:9 [0] NCCL WARN Connect to 10.0.0.2 failed, retrying",
    "n1:7:9 [0] NCCL WARN NET/IB : Got async event : port error",
    "A CUDA-enabled jaxlib is not installed. Falling back to gpu.",
    "cuDNN library not found\nbuilding without cuDNN",
    "No: 1 GFLOPS: 0.00/0.00 InstantiationError: Skipped because of invalid gpu kernel",
    "GFLOPS: 0.00/812.50 result: InstantiationError: Skipped because of invalid gpu kernel",
]


@pytest.mark.parametrize(("log", "expected"), [*FAILURES, *((log, None) for log in HEALTHY)])
def test_the_class_in_every_form(log, expected):
    found = {name: root_class(form(log)) for name, form in FORMS.items()}
    assert found == dict.fromkeys(FORMS, expected)


@pytest.mark.parametrize("log", [log for log, name in FAILURES if name == "other"])
def test_a_specific_error_wins_from_later_in_the_log(log):
    assert root_class(f"{log}\n\n{ILLEGAL}") == "illegal-access"


def test_a_known_message_gives_no_second_diagnosis():
    assert len(diagnoses(traceback(ILLEGAL, DRIVER))) == 1


def test_a_trace_of_calls_hides_no_root(monkeypatch):
    monkeypatch.setattr(prefilter, "BUDGET", 500)
    trace = "".join(f"cudaEventRecord({n})\n" for n in range(400))
    assert root_class(f"{trace}{ILLEGAL} at cudaEventRecord") == "illegal-access"
