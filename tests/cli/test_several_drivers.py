"""Sound OpenCL drivers beside one another: the wheel's PoCL, and the system's."""

import ctypes.util
import subprocess

import pytest

from tests.checks.test_cache_scan import PROGRAM

pytestmark = pytest.mark.skipif(
    not ctypes.util.find_library("pocl"), reason="needs Debian's pocl-opencl-icd"
)


@pytest.fixture
def both(tmp_path):
    """The wheel's loader adds its own PoCL to those that a folder of ICD files names."""
    (vendors := tmp_path / "vendors").mkdir()
    (vendors / "system.icd").write_text("libpocl.so.2\n")
    return {"OCL_ICD_VENDORS": vendors}


def test_two_platforms_of_one_name_pass_the_gate(gpudiag, both):
    done = gpudiag.check("--level", "gate", "--strict", "--max-memory", "8M", env=both)
    tested = {r["device"] for r in done.report["results"] if r["check"] == "compute.integer"}
    assert (done.code, tested) == (0, {"opencl:0", "opencl:1"})


def test_no_context_spans_two_platforms(gpudiag, both):
    done = gpudiag.check("link.peer", "launch.atomics", env=both)
    assert done.code == 0
    assert "fail" not in {result["status"] for result in done.report["results"]}


@pytest.mark.real_caches
def test_each_pocl_tries_the_bitcode_that_it_wrote(gpudiag, both):
    for driver in (gpudiag.environ["OCL_ICD_VENDORS"], "libpocl.so.2"):
        subprocess.run(PROGRAM, env={**gpudiag.environ, "OCL_ICD_VENDORS": driver}, check=True)
    done = gpudiag("cache", "scan", "--format", "json", env=both)
    assert (done.code, done.result("cache.user")["metrics"]["untried"]) == (0, 0)
