"""`gpudiag kernel` on PoCL: what the corpus does not cover."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import corpus

ADD = "--name add -DBUG=0 --global 64 float32[64] float32[64] float32[64]"


@pytest.fixture
def kernel(gpudiag):
    def run(line, *more, source=None):
        file = corpus.FOLDER / "kernels.cl"
        if source is not None:
            (file := gpudiag.folder / "k.cl").write_text(source)
        return gpudiag("kernel", file, *corpus.words(line), *more)

    return run


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (ADD, "add takes 4 arguments (float* a, float* b, float* c, int n), and was given 3"),
        (f"{ADD} int64=64", "(int n) needs int32, and was given int64"),
        (f"{ADD} float32=64", "(int n) needs int32, and was given float32"),
        (f"{ADD} int32[1]", "(int n) needs a scalar"),
        (f"{ADD.replace('32', '64')} int32=64", "(float* a) needs float32"),
        (f"{ADD} int32=2**31", "does not fit in int32"),
        (f"{ADD} int32=m", "uses m, which is not defined"),
        (f"{ADD} flaot32=1", "Did you mean float32?"),
        (f"{ADD[:-4]}[2**50] int32=64", "there is room for"),
        (f"{ADD[:-4]}[64]=@none.npy int32=64", "none.npy cannot be read"),
        (f"{ADD} int32=64 --export /proc/bug.py", "cannot be written"),
        ("--name ad -DBUG=0 --global 1", "Did you mean add?"),
        ("--name add --global 1", "kernels.cl:7:9: use of undeclared identifier 'BUG'"),
        ("--name add", "Give --global"),
        ("--name add --global 1,2,3,4", "one to three sizes"),
    ],
)
def test_what_does_not_fit_is_refused(kernel, line, says):
    done = kernel(line)
    assert (done.code, done.out) == (2, "")
    assert says in done.words


@pytest.mark.parametrize(
    ("launch", "says"),
    [
        (
            "--global 2500,6 --local 2500,6",
            "15,000 threads; this device allows 4,096, so that is 10,904",
        ),
        ("--global 100 --local 64", "Use --global 128 --local 64, which is 2 blocks of 64"),
    ],
)
def test_an_invalid_launch_gets_one_that_works(kernel, launch, says):
    line = f"{ADD} int32=0 {launch}"
    done = kernel(line, "--export", "bug.py")
    assert (done.code, says in done.words, "reproduces the failure" in done.words) == (
        1,
        True,
        True,
    )
    assert kernel(line, *done.words.split("Next: Use ")[1].split(", which")[0].split()).code == 0


def test_too_much_local_memory_is_never_launched(kernel):
    source = "__kernel void k(__local int *tile) { tile[0] = 1; }"
    done = kernel("--name k --global 1 local[1<<30]", "--format", "json", source=source)
    assert corpus.found(done.report) == "invalid-launch"


def test_a_failure_is_shrunk_and_exported(gpudiag, kernel):
    source = """__kernel void k(__global int *sums, int n) {
        if (get_global_id(0) < n && get_local_id(0) == 0) sums[get_group_id(0)] = 7;
    }"""
    line = "--name k --global n --local 32 int32[62]=zeros int32=n"
    done = kernel(
        line, "--let", "n=1..2500", "--export", "bug.py", "--format", "json", source=source
    )
    assert corpus.found(done.report) == "out-of-bounds sums write end 1"
    assert done.result("kernel.search")["metrics"] == {"let.n": 62 * 32 + 1}
    assert "gpudiag" not in (gpudiag.folder / "bug.py").read_text()
    alone = subprocess.run([sys.executable, "bug.py"], cwd=gpudiag.folder, env=gpudiag.environ)
    assert alone.returncode == 1


def test_a_sound_kernel_passes_a_search_over_two_sizes(gpudiag, kernel):
    gpudiag.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"  # or it compiles for most sizes anew
    line = "--name transpose -DBUG=0 --global c,r --local 8,8 float32[r*c] "
    line += "float32[r*c]=empty int32=r int32=c"
    done = kernel(line, "--let", "r=0..70", "--let", "c=1..70", "--format", "json")
    assert done.code == 0
    assert done.result("kernel.search")["metrics"]["cases"] > 50


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("x[-(1L << 30)] = 1", "out-of-bounds x write start 1073741824"),
        ("x[0] = x[1L << 44]", "out-of-bounds"),
        (
            "x[3] = ((volatile __global int *)x)[3]; ((volatile __global int *)x)[3] += 0",
            "out-of-bounds x write end 1",
        ),
        ("__builtin_trap()", "kernel-fault"),
    ],
)
def test_far_wild_and_idle_accesses(kernel, body, found):
    source = f"__kernel void k(__global int *x) {{ {body}; }}"
    done = kernel("--name k --global 1 int32[3]", "--format", "json", source=source)
    assert corpus.found(done.report)[:28] == found[:28]


@pytest.mark.parametrize(
    "launch", ["--global 256 --local 64", "--global 64 --local 64", "--global 9"]
)
@pytest.mark.parametrize(
    ("body", "found"), [("*x += 1", "race x"), ("*x = 1", ""), ("atomic_inc(x)", "")]
)
def test_a_lost_update_is_found_even_on_one_core(gpudiag, kernel, launch, body, found):
    gpudiag.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
    source = f"__kernel void k(__global int *x) {{ {body}; }}"
    done = kernel(
        f"--name k {launch} int32[1]=zeros", "--export", "k.py", "--format", "json", source=source
    )
    assert (corpus.found(done.report), done.result("kernel.export")["status"]) == (found, "pass")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("float", "y[0] = x[0] * 2"),
        ("float", "y[0] = fmax(y[0], 0.f)"),
        ("int", "y[0] = max(y[0], 0)"),
    ],
)
def test_a_vector_write_into_the_gap_that_alignment_leaves(kernel, kind, body):
    source = f"__kernel void k(__global {kind}4 *x, __global {kind}4 *y) {{ {body}; }}"
    line = f"--name k --global 1 {kind}[4] {kind}[1]"
    done = kernel(line, "--export", "k.py", "--format", "json", source=source)
    assert corpus.found(done.report).startswith("out-of-bounds y write end")
    assert done.result("kernel.export")["status"] == "pass"


def test_a_minimum_that_starts_from_garbage(kernel):
    source = "__kernel void k(__global int *least) { atomic_min(least, 0); }"
    done = kernel(
        "--name k --global 4 int[1]=empty", "--export", "k.py", "--format", "json", source=source
    )
    assert (corpus.found(done.report), done.result("kernel.export")["status"]) == (
        "uninitialized least",
        "pass",
    )


def test_a_case_in_toml_with_a_header_and_data(gpudiag):
    folder = gpudiag.folder / "my case"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/at.h").write_text(
        '#pragma once\n#include "at.h"\n#define AT(i) x[where[i] + OFF]\n'
    )
    (folder / "k.cl").write_text(
        '#include "at.h"\n__kernel void k(__global int *where, __global float *x,'
        " __global float *y)\n"
        "{ y[get_global_id(0)] = AT(get_global_id(0)); }",
        "utf-8-sig",
    )
    np.save(folder / "where.npy", np.array([0, 9, 3], ">i4"))
    (folder / "case.toml").write_text(
        'file = "k.cl"\nname = "k"\nglobal = 3\nincludes = ["inc"]\ndefines = ["OFF=1 + 1"]\n'
        'args = ["int32[]=@where.npy", "float32[n]", "float32[3]=empty"]\nlet = {n = 10}\n'
    )
    done = gpudiag("kernel", folder / "case.toml", "--export", "bug.py", "--format", "json")
    assert corpus.found(done.report) == "out-of-bounds x read end 2"
    assert done.result("kernel.export")["status"] == "pass"
    assert gpudiag("kernel", folder / "case.toml", "--let", "n=12").code == 0


def test_cuda_source_with_no_gpu_is_incomplete(gpudiag):
    done = gpudiag(*corpus.arguments("add", "cu", True))
    assert (done.code, done.report["gaps"]) == (
        3,
        ["No CUDA device was found to run the kernel on."],
    )


def test_the_deadline_stops_a_kernel_that_does_not_end(gpudiag):
    done = gpudiag(*corpus.arguments("countdown", "cl", True), "--timeout", 100, "--deadline", 4)
    assert (done.code, done.result("kernel.launch")["skip_reason"]) == (3, "blocked")


def test_a_deadline_keeps_what_was_found_before_it(gpudiag, kernel):
    stall = "        # Each step of the fence"
    gpudiag.damage(
        "replay/bounds.py", stall, f"        await __import__('asyncio').sleep(99)\n{stall}"
    )
    source = "kernel void k(global const int *src, global int *dst) { dst[0] = src[4]; }"
    line = "--name k --global 1 int32[4] int32[4] --deadline 15 --format json"
    done = kernel(line, source=source)
    message = done.result("kernel.bounds")["findings"][0]["message"]
    assert (done.code, done.result("kernel.launch")["status"]) == (1, "pass")
    assert message.startswith("The kernel reads past the end of `src`")
    assert done.result("kernel.race")["skip_reason"] == "blocked"


def test_a_mistyped_capture_folder_is_named(gpudiag):
    done = gpudiag("kernel", "captrue")
    assert (done.code, "captrue" in done.err, "--name" in done.err) == (2, True, False)
