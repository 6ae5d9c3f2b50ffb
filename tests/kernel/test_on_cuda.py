"""The CUDA runner and its reproducers, with the real NVRTC and bindings on a stand-in driver."""

import pytest

from gpudiag.backends.cuda import nvrtc
from gpudiag.kernels import Source
from tests.support import corpus
from tests.support.product import ROOT

KERNELS = ROOT / "tests/support/host_cuda/kernels.cu"
ADD = "--name add --global 1024 --block 256"


@pytest.fixture
def kernel(gpudiag, host_cuda):
    def run(line, file=KERNELS, **env):
        words = *corpus.words(line), "--export", "case.py", "--format=json"
        return gpudiag("kernel", file, *words, env={**host_cuda, **env})

    return run


@pytest.mark.parametrize(
    ("line", "found"),
    [
        (f"{ADD} float32[1000] float32[1000]=empty int32=1000 local[60000]", ""),
        (f"{ADD} float32[1000] float32[1024] int32=1003", "out-of-bounds x read end 3"),
        ("--name fill --global 1 float32[9] int32=-2 int32=1", "out-of-bounds y write start 2"),
        ("--name accumulate --global 32 float32[32]=empty", "uninitialized sums"),
        ("--name unsteady --global 32 int32[32]", "race out"),
        ("--name unsteady --grid 1 --block 2000 int32[32]", "invalid-launch"),
    ],
)
def test_each_detector_fires_and_its_reproducer_shows_the_same(kernel, line, found):
    done = kernel(line)
    assert (done.code, corpus.found(done.report)) == (int(bool(found)), found)
    assert done.result("kernel.export")["status"] == "pass"


def test_a_gpu_that_cannot_map_memory_has_canaries(kernel):
    done = kernel(f"{ADD} float32[1000] float32[1024] int32=1003", FAKE_NO_MAPPING=1)
    assert corpus.found(done.report) == "out-of-bounds x read end"
    assert done.result("kernel.export")["status"] == "pass"


def test_a_cubin_is_searched_for_the_name_and_typed_by_its_symbol(gpudiag, kernel):
    text = KERNELS.read_text().replace("#include <stdint.h>", "typedef int int32_t;")
    (cubin := gpudiag.folder / "k.cubin").write_bytes(nvrtc.compile_for(Source("k.cu", text), 90))
    done = kernel(f"{ADD} float32[1024] float32[1000] int32=1024", cubin)
    assert corpus.found(done.report) == "out-of-bounds arg2 write end 24"
    assert done.result("kernel.export")["status"] == "pass"
    assert "needs float32" in kernel(f"{ADD} float64[1] float32[1] int32=1", cubin).words
    assert "Did you mean add?" in kernel("--name ad --global 1", cubin).words


@pytest.mark.parametrize(
    ("says", "status", "sources"),
    [
        ("ERROR SUMMARY: 0 errors", "pass", []),
        ("Error: Race reported between Write access at add+0x70 in k.cu:7", "fail", ["k.cu:7"]),
    ],
)
def test_deep_runs_the_reproducer_under_compute_sanitizer(gpudiag, kernel, says, status, sources):
    tool = gpudiag.folder / "compute-sanitizer"
    tool.write_text(f'#!/bin/sh\nshift 6\n"$@"\necho "========= {says}"\n')
    tool.chmod(0o755)
    line = f"{ADD} float32[1024] float32[1024] int32=1024 --deep"
    result = kernel(line, PATH=f"{gpudiag.folder}:{gpudiag.environ['PATH']}").result("kernel.deep")
    assert (result["status"], [each["source"] for each in result["findings"]]) == (status, sources)
