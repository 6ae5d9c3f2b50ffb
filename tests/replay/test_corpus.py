import shutil

import pytest

from gpudiag.backends.cuda import nvrtc
from gpudiag.kernels import Source, read
from gpudiag.replay import sources
from tests.support import corpus


@pytest.mark.parametrize("bug", [False, True], ids=["sound", "bug"])
@pytest.mark.parametrize("name", corpus.CASES)
def test_kernel_and_the_fence_find_the_same_on_pocl(gpudiag, name, bug):
    report = corpus.assert_right(gpudiag, name, "cl", bug)
    if bug and name in corpus.OVERRUNS:
        fenced = corpus.fenced(gpudiag, "cl", bug, name)
        assert corpus.found(fenced) == corpus.found(report)
        assert corpus.message(report).removeprefix("The kernel") in corpus.message(fenced)


def test_the_fence_passes_every_sound_kernel(gpudiag):
    report = corpus.fenced(gpudiag, "cl", False, *corpus.CASES)
    assert (report["verdict"], report["results"][1]["metrics"]["launches"]) == (
        "pass",
        len(corpus.CASES),
    )


@pytest.mark.parametrize("before", ["", read("mirror_order.h").text + read("host_headers.h").text])
def test_the_cuda_form_compiles(before):
    program = sources.load(str(corpus.FOLDER / "kernels.cu"), "add", ["BUG=1"], [])
    assert b".text.countdown" in nvrtc.compile_for(Source("k.cu", before + program.source), 90)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind, which .ci/run installs")
@pytest.mark.parametrize(
    ("name", "code", "line"),
    [("slope", "out-of-bounds", "y[i] = x[i + 1]"), ("reverse", "race", "tile[")],
)
def test_oclgrind_names_the_line(gpudiag, name, code, line):
    assert (
        gpudiag(*corpus.arguments(name, "cl", False), "--deep").result("kernel.deep")["status"]
        == "pass"
    )
    finding = gpudiag(*corpus.arguments(name, "cl", True), "--deep").result("kernel.deep")[
        "findings"
    ][0]
    file, number = finding["source"].split(":")
    assert (finding["code"], file) == (code, "kernels.cl")
    assert line in (corpus.FOLDER / file).read_text().splitlines()[int(number) - 1]


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind, which .ci/run installs")
def test_a_compare_and_swap_loop_is_no_race(gpudiag):
    assert gpudiag(*corpus.arguments("total", "cl", False), "--deep").code == 0
