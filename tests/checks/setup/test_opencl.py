"""ICD files and real libraries, in front of the real OpenCL loader."""

import pytest

from tests.support.machine import library

CRASH = "__attribute__((constructor)) void start(void) { *(volatile int *)8 = 0; }"


@pytest.fixture
def vendors(gpudiag, compiled):
    folder = gpudiag.environ["OCL_ICD_VENDORS"] = gpudiag.folder / "vendors"
    folder.mkdir()
    return folder


@pytest.mark.parametrize("text", ["libgone.so.1\n", "/opt/gone/libgone.so", "", "libm.so.6\r\n"])
def test_an_icd_file_that_points_nowhere(vendors, diagnose, text):
    (vendors / "gone.icd").write_text(text)
    found, said = diagnose("setup.opencl", "--allow-cpu")
    assert found == "warn icd-dangling"
    assert "gone.icd" in said


def test_two_names_for_one_driver_are_both_in_place(vendors, diagnose):
    library(vendors / "libsound.so.2.12.0", "x")
    (vendors / "sound.icd").write_text("libsound.so.2.12.0\n")
    env = {"LD_LIBRARY_PATH": vendors, "OCL_ICD_FILENAMES": "libsound.so.2"}
    assert diagnose("setup.opencl", env=env)[0] == "pass"


def test_a_driver_that_lacks_a_library_of_its_own(vendors, diagnose):
    needed = library(vendors / "libneeded.so.1", "x")
    (vendors / "half.icd").write_text(str(library(vendors / "libhalf.so", "x", needed)))
    needed.unlink()
    found, said = diagnose("setup.opencl", "--allow-cpu")
    assert found == "warn icd-unloadable"
    assert "libneeded.so.1" in said


@pytest.mark.parametrize(
    ("args", "status"),
    [((), "warn"), (("--backend", "opencl"), "fail"), (("--backend", "cuda"), "pass")],
)
def test_a_vendors_library_with_no_icd_file(vendors, machine, diagnose, args, status):
    library(vendors / "libnvidia-opencl.so.1", "x")
    found, said = diagnose("setup.opencl", *args, env={"LD_LIBRARY_PATH": vendors})
    assert found == f"{status} icd-missing"
    assert "/etc/OpenCL/vendors/nvidia.icd" in said


def test_nvidias_container_needs_no_icd_file_to_pass_strictly(vendors, machine, gpudiag, stand_in):
    library(vendors / "libnvidia-opencl.so.1", "x")
    env = stand_in()
    env["LD_LIBRARY_PATH"] = f"{env['LD_LIBRARY_PATH']}:{vendors}"
    done = gpudiag.check("setup.opencl", "--strict", env=env)
    assert (done.code, done.result("setup.opencl")["findings"][0]["code"]) == (0, "icd-missing")


@pytest.mark.parametrize(
    ("args", "code", "status"), [((), 0, "warn"), (("--backend", "opencl"), 1, "fail")]
)
def test_a_driver_that_crashes_does_not_hide_the_others(gpudiag, vendors, args, code, status):
    (vendors / "bad.icd").write_text(str(library(vendors / "libbad.so", CRASH)))
    done = gpudiag.check("launch.atomics", *args)
    listing = done.result("setup.list-opencl")
    assert (done.code, listing["status"], listing["findings"][0]["code"]) == (
        code,
        status,
        "icd-crash",
    )
    assert "libbad.so fails on loading: SIGSEGV" in listing["summary"]
    assert done.result("launch.atomics")["status"] == "pass"
