"""A real fault for each check, planted beneath it, and the finding that it must give.

A fault is an OpenCL call that misbehaves (see opencl_faults.c), or an edit to a copy of a kernel
or of a backend. None of them makes a GPU fault or hang.
"""

from dataclasses import dataclass


@dataclass
class Fault:
    check: str
    code: str
    says: str
    call: str = ""
    edit: tuple[str, str, str] | None = None
    status: str = "fail"

    def __str__(self):
        return f"{self.check}-{self.code}"

    def assert_found(self, gpudiag, planted, *args, env=None):
        if self.edit:
            gpudiag.damage(*self.edit)
        environ = planted(self.call) if self.call else env
        brief = "--max-memory", "8M", "--duration", 1
        done = gpudiag.check(self.check, "--provoke", *brief, *args, env=environ)
        result = done.result(self.check)
        assert result["status"] == self.status, result
        assert result["findings"][0]["code"] == self.code
        assert self.says in result["findings"][0]["message"]
        assert (done.code, done.report["verdict"]) == (int(self.status == "fail"), self.status)
        assert result["rerun"].startswith(f"gpudiag check {self.check} --device ")


COMPACT, LAUNCH, CHAIN = "kernels/compact.cl", "kernels/launch.cl", "kernels/chain.cl"
WRONG_CHAIN = (CHAIN, "i < steps", "i + 1 < steps")
LAST_LANE_SLEEPS = (
    LAUNCH,
    "    atomic_add(&slots",
    "    if (get_local_id(0) != 63) atomic_add(&slots",
)

MEMORY, UNITS = "kernels/memory.cl", "kernels/units.cl"
SWEEP_STORE = "piece[i] = pattern(new_kind, new_mask, new_key, v);"


def stuck_when(condition):
    """Bit 3 of the word at 0x1234 stays at 1."""
    return (
        MEMORY,
        SWEEP_STORE,
        f"{SWEEP_STORE} if (v == 0x123 && {condition}) piece[i].y |= 8;",
    )


def one_wrong_answer(check, says="Lane 7 of"):
    edit = "kernels/hardware.h", "= (answer);", "= (answer) ^ (BLOCK == 1 && LANE == 7);"
    return Fault(check, "silent-corruption", says, edit=edit)


IN_ANY_BACKEND = [
    Fault(
        "memory.patterns",
        "memory-error",
        "at 0x1234, expected 0x00000000 and found 0x00000008 (bit 3 flipped), which repeats in 3",
        edit=stuck_when("1"),
    ),
    Fault("memory.fade", "memory-error", "'bit fade'", edit=stuck_when("1")),
    Fault(
        "memory.shared",
        "memory-error",
        "at 0x28, expected 0x0000000a and found 0x0000001a",
        edit=(
            MEMORY,
            "tile[i] = shared_pattern(round, i, seed)",
            "tile[i] = shared_pattern(round, i, seed) ^ (BLOCK == 1 && i == 10 && !round) << 4",
        ),
    ),
    *(
        one_wrong_answer(f"compute.{unit}")
        for unit in ("integer", "fp32", "fp64", "special", "atomics")
    ),
    one_wrong_answer("compute.stress", "under the fp32 load"),
    Fault(
        "compute.stress",
        "memory-error",
        "under the full load",
        edit=(MEMORY, SWEEP_STORE, f"{SWEEP_STORE} piece[i].x ^= i == 9;"),
    ),
    Fault(
        "compute.fp32",
        "wrong-result",
        "suspect the driver",
        edit=(UNITS, "(float)(z >> 9)", "(float)(z >> 10)"),
    ),
    Fault(
        "link.host",
        "corrupted-copy",
        "down to the host",
        edit=stuck_when("new_mask == 0 && (piece[i].y ^= 1, 1)"),
    ),
    Fault(
        "link.device",
        "corrupted-copy",
        "at 0x1234",
        edit=stuck_when("new_mask == 0 && (piece[i].y ^= 1, 1)"),
    ),
    Fault(
        "access.compaction",
        "wrong-result",
        "after phase scan_blocks, shape 1x15360x5, launch ",
        edit=(COMPACT, "= running[lane] - own;", "= running[lane] - own + (i == 15359);"),
    ),
    Fault("launch.limits", "wrong-result", "with grid (2, 1, 1), block (", edit=LAST_LANE_SLEEPS),
    Fault(
        "launch.shared",
        "wrong-result",
        "B of shared memory",
        edit=(LAUNCH, "tile[i] = source[i]", "tile[i % 8192] = source[i]"),
    ),
    Fault(
        "launch.atomics",
        "lost-update",
        "the counter reads",
        edit=(LAUNCH, "(counter, 1u)", "(counter, (uint)(get_global_id(0) != 77))"),
    ),
    Fault(
        "launch.loops",
        "loop-cut-short",
        "after 65,535",
        edit=(CHAIN, "i < steps", "i < steps && i < 65535"),
    ),
    Fault("context.cycles", "wrong-result", "in cycle 1", edit=WRONG_CHAIN),
    Fault("context.threads", "wrong-result", "on thread 1", edit=WRONG_CHAIN),
    Fault(
        "cache.stale",
        "stale-binary",
        "with changed source",
        edit=("kernels/gemv.cl", "sum + BIAS", "sum"),
    ),
]

IN_OPENCL = [
    Fault(
        "link.host",
        "corrupted-copy",
        "up to the device",
        edit=(
            "backends/opencl/stream.py",
            "source.view, is_blocking",
            "source.view[:-4], is_blocking",
        ),
    ),
    Fault(
        "access.compaction",
        "crash",
        "SIGSEGV in cl",
        edit=(COMPACT, "if (i < count)\n        flags", "if (i <= count)\n        flags"),
    ),
    Fault(
        "access.compaction",
        "out-of-bounds",
        "Memory beside `starts`",
        edit=(
            COMPACT,
            "starts[block] = total;",
            "starts[block] = total; if (!block) starts[-1] = 0;",
        ),
    ),
    Fault(
        "access.overrun",
        "unreported-overrun",
        "guard pages",
        edit=("standalone/opencl.py", "2 * reach, 0)", "2 * reach, READ_WRITE)"),
    ),
    Fault("launch.limits", "limit-refused", "CL_INVALID_WORK_GROUP", "clEnqueueNDRangeKernel -54"),
    Fault(
        "launch.shared-excess",
        "silent-launch-failure",
        "4 B more",
        edit=(LAUNCH, "tile[i] = source[i]", "tile[i] = 0"),
    ),
    Fault(
        "context.cycles",
        "crash",
        "SIGSEGV in clCreateContext, in cycle 3",
        "clCreateContext crash 3",
    ),
    Fault("context.leak", "context-leak", "Each of 8", "clReleaseMemObject skip"),
    Fault("context.teardown", "crash", "with work in flight", "clReleaseMemObject crash"),
    Fault("context.exit", "crash", "the driver's exit handlers", "clCreateContext crash-at-exit"),
    Fault("stream.agree", "waits-disagree", "synchronizing the event", "clWaitForEvents skip"),
    Fault("stream.agree", "waits-disagree", "synchronizing the stream", "clFinish skip"),
    Fault("stream.wait", "done-too-early", "before the work ended", "clGetEventInfo complete"),
    Fault(
        "stream.order",
        "wrong-result",
        "each other's events",
        edit=(CHAIN, "x * multiplier + increment", "x * multiplier + increment + (steps == 1)"),
    ),
    Fault("stream.callback", "lost-callback", "had not fired", "clSetEventCallback skip"),
    Fault("stream.latency", "slow-sync", "The fastest", "clFinish slow", status="warn"),
    Fault(
        "cache.reload",
        "crash",
        "SIGABRT in clBuildProgram, building with -g",
        "clBuildProgram abort 2",
    ),
    Fault("cache.stale", "stale-binary", "with changed options", "clBuildProgram ignore-options"),
    Fault("cache.concurrent", "driver-error", "processes wrote at once", "clBuildProgram -11 3"),
    Fault("cache.binary", "crash", "loading a saved binary", "clCreateProgramWithBinary crash"),
    Fault(
        "cache.damage",
        "wrong-result",
        "before any",
        edit=("kernels/gemv.cl", "sum = 0", "sum = 100"),
    ),
]

CUDA = "backends/cuda/"
IN_CUDA = [
    *(
        one_wrong_answer(f"compute.{unit}")
        for unit in ("shuffle", "tensor-fp16", "tensor-int8", "tensor-bf16")
    ),
    *(one_wrong_answer(f"compute.tensor-{name}") for name in ("tf32", "fp8", "wgmma")),
    Fault(
        "compute.cublas",
        "wrong-result",
        "4 of 4 runs",
        edit=(CUDA + "toolkit.py", "in (1, 0))", "in (2, 0))"),
    ),
    Fault(
        "compute.cudnn",
        "wrong-result",
        "4 of 4 runs",
        edit=(CUDA + "cudnn.py", "in (1, 0))", "in (2, 0))"),
    ),
    Fault(
        "setup.ptx", "wrong-result", "from PTX", edit=("kernels/gemv.ptx", "%sum, 0.0", "%sum, 0.5")
    ),
    Fault(
        "launch.grid",
        "wrong-result",
        "grid (1, 65535, 1)",
        edit=(
            LAUNCH,
            "    atomic_add(&slots",
            "    if (get_group_id(1) != 65534) atomic_add(&slots",
        ),
    ),
    Fault(
        "launch.grid-x",
        "wrong-result",
        "grid (2147483647, 1, 1)",
        edit=(LAUNCH, "    atomic_add(&slots", "    if (THREAD != 2147483646) atomic_add(&slots"),
    ),
    Fault(
        "context.leak",
        "context-leak",
        "Each of 8",
        edit=(CUDA + "context.py", '"cuCtxDestroy", self.handle', '"cuCtxPopCurrent"'),
    ),
    Fault(
        "context.primary",
        "primary-context",
        "stayed active",
        edit=(CUDA + "context.py", '"cuDevicePrimaryCtxRelease", self.device', '"cuInit", 0'),
    ),
    Fault(
        "context.mix",
        "driver-error",
        "in the mix",
        edit=(
            CUDA + "context.py",
            'api.call("cuCtxDestroy", self.handle)',
            '[api.call("cuCtxDestroy", self.handle) for _ in "12"]',
        ),
    ),
    Fault(
        "stream.agree",
        "wrong-result",
        "polling the stream",
        edit=(CUDA + "api.py", "            raise\n        return False", "            raise"),
    ),
    Fault(
        "stream.order",
        "wrong-result",
        "each other's events",
        edit=(
            CUDA + "stream.py",
            '"cuStreamWaitEvent", self.handle, event.handle, 0',
            '"cuInit", 0',
        ),
    ),
    Fault(
        "stream.pool",
        "wrong-result",
        "8 of 8",
        edit=("kernels/zgemv.cu", "x - element", "x + element"),
    ),
    Fault(
        "stream.cublas",
        "wrong-result",
        "8 of 8",
        edit=(CUDA + "toolkit.py", "2)(1, 0)", "2)(1, 1)"),
    ),
    Fault(
        "stream.fault",
        "unreported-fault",
        "reported success",
        edit=("kernels/poke.cl", "    words[index]", "    if (words) words[index]"),
    ),
    Fault(
        "access.overrun",
        "unreported-overrun",
        "unmapped addresses",
        edit=(CUDA + "memory.py", "(guarded.address, nbytes", "(guarded.address - 4, nbytes"),
    ),
]
