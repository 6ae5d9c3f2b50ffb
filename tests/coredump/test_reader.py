import gzip
import json
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudiag.coredump import reader, wording
from gpudiag.coredump.sections import BadDump, Dump
from tests.support import dumps

SOURCE = """#line 1 "/home/ada/k.cu"
__device__ __forceinline__ float fetch(const float *x, long i) {
    return x[i];
}
__device__ __forceinline__ float twice(const float *x, long i) {
    return 2 * fetch(x, i);
}
#line 1 "/usr/local/cuda-13.0/include/helper.h"
__device__ __forceinline__ float theirs(const float *x) { return x[threadIdx.x]; }
#line 10 "/home/ada/k.cu"
extern "C" __global__ void first(const float *x, float *y, long i) {
    y[threadIdx.x] = fetch(x, i);
}
extern "C" __global__ void second(const float *x, float *y, long i) {
    i += threadIdx.x * blockIdx.x;
    y[threadIdx.x] = twice(x, i);
}
extern "C" __global__ void third(const float *x, float *y) {
    y[threadIdx.x] = theirs(x);
}
"""


def dump_of(kernel="first", **fault):
    return dumps.of_a_load(SOURCE, kernel, "-lineinfo", **fault)


def read(data):
    return reader.fault_in(Dump(data))


@pytest.mark.parametrize("growth", [0, 24], ids=["driver 580", "a later driver"])
@pytest.mark.parametrize(
    ("kernel", "where"),
    [
        ("first", "at k.cu:2, inlined at k.cu:11"),
        ("second", "at k.cu:2, inlined at k.cu:5, inlined at k.cu:15"),
        ("third", "at k.cu:18"),
    ],
)
def test_the_kernel_the_threads_and_the_users_own_line(kernel, where, growth):
    assert wording.advice(read(dump_of(kernel, growth=growth))).means.replace("/home/ada/", "") == (
        f"The kernel {kernel} reads or writes an illegal address {where}. It was one or more of 32 "
        "threads, from (32, 0, 0) to (63, 0, 0), in block (5, 0, 0) of a launch with grid "
        "(8, 1, 1) and block (64, 1, 1)."
    )


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"exception": 12, "lanes": [1], "exact": False}, "assertion at /home/ada/k.cu:2, "),
        ({"exception": 6, "lanes": [3]}, "It was thread (35, 0, 0) in block"),
        ({"exact": False}, "at or shortly before /home/ada/k.cu:2"),
        ({"lanes": []}, "first reads or writes an illegal address at /home/ada/k.cu:2"),
        ({"lanes": [], "exact": False}, "A kernel reads or writes an illegal address. Its threads"),
        ({"exception": 99}, "raises GPU exception 99"),
    ],
)
def test_no_more_is_said_than_the_dump_knows(fault, says):
    assert says in wording.advice(read(dump_of(**fault))).means


@pytest.mark.parametrize(("heir", "steps"), [("second", 0), ("second", 2), ("first", 0)])
def test_a_warp_that_was_stopped_for_an_earlier_ones_store_is_not_blamed(heir, steps):
    image, kernels = dumps.loaded(SOURCE, "-lineinfo")
    store = dumps.first_access(image, kernels["first"], opcode=0x986)
    fault = read(dumps.dump(image, kernels[heir][0], store, stopped_at=kernels[heir][steps]))
    assert (fault.kernel, fault.lines, fault.threads) == ("first", ("/home/ada/k.cu:11",), ())


def test_a_function_that_is_not_inlined_keeps_its_kernel_and_threads():
    image, code = dumps.loaded(SOURCE.replace("__forceinline__", "__noinline__"), "-G")
    (fetch,) = (code[name] for name in code if "fetch" in name)
    fault = read(dumps.dump(image, code["first"][0], fetch[4]))
    assert (fault.kernel, len(fault.threads)) == ("first", 32)


def test_where_the_dump_has_no_kernel_the_advice_is_the_recorder():
    assert "without --dump" in wording.advice(read(dump_of(lanes=[], exact=False))).action


def test_every_exception_has_advice():
    assert all(wording.advice(reader.KernelFault(number)).action for number in range(1, 24))


def test_without_line_information_the_advice_is_to_add_it():
    fault = read(dumps.of_a_load(SOURCE, "second"))
    assert (fault.kernel, wording.source(fault)) == ("second", None)
    assert "-lineinfo" in wording.advice(fault).action


def test_more_sections_than_the_elf_header_can_count():
    data = bytearray(dump_of())
    (start,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    struct.pack_into("<H", data, 60, 0)
    struct.pack_into("<Q", data, start + 32, count + 70_000)
    assert read(bytes(data) + bytes(64 * 70_000)).kernel == "first"


@given(st.data())
def test_a_cut_dump_is_refused(data):
    whole = dump_of()
    with pytest.raises(BadDump, match=r"cut off|no whole ELF header"):
        read(whole[: data.draw(st.integers(0, len(whole) - 1))])


@settings(max_examples=300)
@given(st.randoms(use_true_random=True), st.integers(1, 60))
def test_a_damaged_dump_is_refused_or_put_into_words(random, count):
    data = bytearray(dump_of())
    for _ in range(count):
        data[random.randrange(len(data))] = random.choice((0, 255, random.randrange(256)))
    try:
        fault = read(bytes(data))
    except BadDump as refusal:
        assert str(refusal).startswith("is ")
    else:
        assert fault is None or "kernel" in wording.advice(fault).means


def test_explain_puts_a_dump_before_a_log_and_redacts_it(gpudiag):
    (gpudiag.folder / "core").write_bytes(dump_of())
    (gpudiag.folder / "log").write_text("CUDA error: an illegal memory access was encountered\n")
    done = gpudiag("explain", "log", "core", "--format", "json", env={"HOME": "/home/ada"})
    (found,) = json.loads(done.out)["diagnoses"]
    assert (found["class"], found["kernel"], found["source"]) == (
        "illegal-access",
        "first",
        "~/k.cu:2",
    )
    assert "/home/ada" not in done.out


@pytest.mark.parametrize(
    ("make", "code", "says"),
    [
        (lambda: dump_of(exception=0), 0, "a dump of a GPU that had not faulted"),
        (lambda: dump_of()[:3000], 2, "is cut off"),
        (lambda: gzip.compress(dump_of()), 2, "must be given unpacked"),
        (lambda: dump_of()[:18] + b"\x3e" + dump_of()[19:], 2, "of the CPU, not of the GPU"),
        (lambda: dumps.loaded(SOURCE)[0], 2, "is a cubin"),
    ],
    ids=["no fault", "cut", "packed", "the CPU's", "a cubin"],
)
def test_explain_names_what_is_no_dump_of_a_fault(gpudiag, make, code, says):
    (gpudiag.folder / "core").write_bytes(make())
    done = gpudiag("explain", "core")
    assert (done.code, says in done.words, "No GPU failure" in done.words) == (code, True, False)


FAULTING = """
import os, shutil, sys
assert "skip_global_memory" in os.environ["CUDA_COREDUMP_GENERATION_FLAGS"]
if os.environ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] == "1":
    shutil.copy("made", os.environ["CUDA_COREDUMP_FILE"].replace("%p", str(os.getpid())))
sys.exit(int(sys.argv[1]))
"""


def run_dumping(gpudiag, data, code, **env):
    (gpudiag.folder / "made").write_bytes(data)
    words = "--dump", "--no-checks", "--no-redact", "-o", "report.json"
    done = gpudiag("run", *words, "--", sys.executable, "-c", FAULTING, code, env=env)
    done.out = (gpudiag.folder / "report.json").read_text()
    return done


@pytest.mark.parametrize(("code", "ours"), [(134, 134), (0, 1)], ids=["aborted", "hidden"])
def test_run_names_the_kernel_even_if_a_wrapper_hides_the_abort(gpudiag, code, ours):
    done = run_dumping(gpudiag, dump_of(), code)
    (finding,) = done.result("run.dump")["findings"]
    assert (done.code, finding["kernel"], finding["source"]) == (ours, "first", "/home/ada/k.cu:2")
    assert list(gpudiag.tmp.iterdir()) == []


def test_run_keeps_a_dump_where_the_user_wants_it_and_ignores_an_old_one(gpudiag):
    (gpudiag.folder / "old.core").write_bytes(dump_of("third"))
    done = run_dumping(gpudiag, dump_of(), 134, CUDA_COREDUMP_FILE="%p.core")
    assert done.result("run.dump")["findings"][0]["kernel"] == "first"
    assert len(list(gpudiag.folder.glob("*.core"))) == 2


def test_run_says_when_a_dump_is_cut_off(gpudiag):
    result = run_dumping(gpudiag, dump_of()[:3000], 137).result("run.dump")
    assert (result["skip_reason"], "is cut off" in result["summary"]) == ("blocked", True)


@pytest.mark.parametrize(
    ("command", "code", "verdict"), [("true", 0, "incomplete"), ("false", 1, "fail")]
)
def test_a_run_without_a_dump_is_no_pass(gpudiag, command, code, verdict):
    done = gpudiag("run", "--dump", "-o", "report.json", "--", command)
    report = json.loads((gpudiag.folder / "report.json").read_text())
    assert (done.code, report["verdict"]) == (code, verdict)
