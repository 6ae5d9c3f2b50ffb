"""setup.driver, setup.visibility and setup.shm, on the file trees of broken machines."""

import errno
import os
import shutil

import pytest

from gpudiag.checks.setup import driver, shm
from gpudiag.checks.setup.visibility import mistakes
from gpudiag.probe.bench import Bench
from tests.support.machine import DRIVER, KERNEL

GPU, SECOND = "0000:01:00.0", "0000:02:00.0"
MODULE = f"lib/modules/{KERNEL}/updates/dkms/nvidia.ko.zst"
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
WSL = "proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2"
NO_GPU, UNKNOWN, WORKS = {"init": 100}, {"init": 999}, {}

CASES = {
    "pass": (lambda m: m, WORKS, ""),
    "fail no-driver": (lambda m: m.without_module(), NO_GPU, GPU),
    "fail nouveau-bound": (lambda m: m.without_module("nouveau"), NO_GPU, "blacklist nouveau"),
    "fail module-not-loaded": (lambda m: m.without_module().write(MODULE), NO_GPU, "modprobe"),
    "fail secure-boot": (
        lambda m: m.without_module().write(MODULE).write(SECURE_BOOT, b"\6\0\0\0\1"),
        NO_GPU,
        "mokutil",
    ),
    "fail module-for-another-kernel": (
        lambda m: m.without_module().write(MODULE.replace(KERNEL, "6.5.0-1")),
        NO_GPU,
        f"kernel 6.5.0-1; {KERNEL} is running",
    ),
    "fail driver-not-bound": (lambda m: m.card(GPU, None), NO_GPU, DRIVER),
    "warn driver-not-bound": (lambda m: m.card(SECOND, None), WORKS, SECOND),
    "fail fallen-off-the-bus": (
        lambda m: m.card(SECOND, "nvidia", config=b"\xff" * 64),
        WORKS,
        "Xid 79",
    ),
    "fail no-device-node": (lambda m: m.remove("dev/nvidiactl"), NO_GPU, "/dev/nvidiactl"),
    "fail no-uvm": (
        lambda m: m.remove("dev/nvidia-uvm", "sys/module"),
        UNKNOWN,
        "nvidia_uvm module",
    ),
    "fail fabric-manager": (
        lambda m: m.card(SECOND, None, kind="0x068000"),
        {"init": 802},
        "NVSwitches",
    ),
    "fail stub-libcuda": (lambda m: m, {"stub": 1}, "/libcuda.so.1"),
    "warn container-without-gpu": (
        lambda m: m.write(".dockerenv").remove("dev/*"),
        NO_GPU,
        "--gpus all",
    ),
    "warn wsl-without-gpu": (lambda m: m.write(*WSL), NO_GPU, "in Windows"),
    "fail wsl-wrong-libcuda": (
        lambda m: m.write(*WSL).write("dev/dxg").write("usr/lib/wsl/lib/libcuda.so.1"),
        NO_GPU,
        "Remove any Linux",
    ),
    "warn no-device-node": (
        lambda m: m.without_module().card(GPU, "amdgpu", "0x1002").write("dev/dri/renderD128"),
        NO_GPU,
        "/dev/kfd",
    ),
    "skip": (lambda m: m.without_module().card(GPU, "ast", "0x1a03"), NO_GPU, ""),
    "warn passed-through": (
        lambda m: m.without_module("vfio-pci").card(SECOND, "ast", "0x1a03"),
        NO_GPU,
        "",
    ),
}


@pytest.mark.parametrize("expected", CASES)
def test_the_cause_is_named(machine, diagnose, stand_in, expected):
    damage, fakes, evidence = CASES[expected]
    damage(machine)
    found, said = diagnose("setup.driver", env=stand_in(**fakes))
    assert found == expected
    assert evidence in said


@pytest.mark.parametrize(
    ("fakes", "expected"), [({"init": 803}, "fail driver-mismatch"), ({}, "pass")]
)
def test_another_version_of_libcuda_is_a_fault_only_if_it_fails(
    machine, diagnose, stand_in, tmp_path, fakes, expected
):
    env = stand_in(**fakes)
    shutil.copy(env["LD_LIBRARY_PATH"] / "libcuda.so.1", tmp_path / "libcuda.so.590.44.01")
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.590.44.01")
    found, said = diagnose("setup.driver", env={**env, "LD_LIBRARY_PATH": tmp_path})
    assert found == expected
    assert (DRIVER in said and "590.44.01" in said) == bool(fakes)


@pytest.mark.parametrize(
    "args", [("--allow-cpu",), ("--device", "opencl:0"), ("--backend", "opencl")]
)
def test_an_api_that_was_not_asked_for_only_warns(machine, diagnose, stand_in, tmp_path, args):
    stubs = shutil.copytree(stand_in()["LD_LIBRARY_PATH"], tmp_path / "stubs")
    env = {**stand_in(stub=1), "LD_LIBRARY_PATH": stubs}
    assert diagnose("setup.driver", *args, env=env)[0] == "warn stub-libcuda"


def test_a_named_gpu_that_is_broken_is_not_called_mistyped(machine, diagnose, stand_in):
    machine.without_module("nouveau")
    found, _ = diagnose("setup.driver", "--device", "cuda:0", env=stand_in(**NO_GPU))
    assert found == "fail nouveau-bound"


def test_with_no_gpu_and_nothing_to_check_there_is_no_pass(gpudiag):
    assert gpudiag("check", "setup.driver").code == 3


def test_a_container_with_no_gpu_is_fine_where_none_is_wanted(machine, diagnose):
    machine.write(".dockerenv").remove("dev/*")
    assert diagnose("setup.driver", "--allow-cpu")[0] == "skip"


@pytest.mark.parametrize(
    ("number", "mark", "code"),
    [(errno.EPERM, ".dockerenv", "container-lost-gpu"), (errno.EACCES, "x", "device-node-denied")],
)
def test_a_node_that_will_not_open(machine, stand_in, monkeypatch, number, mark, code):
    """No file can be made that root, who may be running the tests, cannot open."""
    real = os.open

    def refusing(path, *args):
        if str(path).endswith("nvidiactl"):
            raise OSError(number, "refused")
        return real(path, *args)

    machine.write(mark)
    monkeypatch.setattr(os, "open", refusing)
    environ = {
        "GPUDIAG_SYSROOT": str(machine.root),
        "LD_LIBRARY_PATH": str(stand_in()["LD_LIBRARY_PATH"]),
    }
    outcome = driver.judge(driver.probe(Bench(check="", seed=0, scratch="", environ=environ)))
    assert (outcome.status, outcome.findings[0].code) == ("fail", code)


@pytest.mark.parametrize(
    ("value", "fakes", "expected"),
    [
        ("0", WORKS, "pass"),
        ("", NO_GPU, "warn visible-devices-empty"),
        ("1", NO_GPU, "fail visible-devices-out-of-range"),
        ("0,1", WORKS, "warn visible-devices-out-of-range"),
        ("cuda:0", NO_GPU, "fail visible-devices-malformed"),
        ("GPU-12345678", NO_GPU, "warn visible-devices-no-match"),
    ],
)
def test_cuda_visible_devices(machine, diagnose, stand_in, value, fakes, expected):
    env = {**stand_in(**fakes), "CUDA_VISIBLE_DEVICES": value}
    assert diagnose("setup.visibility", env=env)[0] == expected


@pytest.mark.parametrize("value", ["1,0", "0, 1", "0,", "0,-1,9", "GPU-ab12", "MIG-GPU-ab/1/0"])
def test_sound_values_of_the_variable(value):
    assert list(mistakes(value, 2, ["ab12cd"])) == []


@pytest.mark.parametrize("value", ["0-1", "0 1", "0;1", '"0"', "[0,1]", "all", "0,0", "0,,1", "²"])
def test_malformed_values_of_the_variable(value):
    assert next(mistakes(value, 2, []))[0] == "malformed"


@pytest.mark.parametrize(("job", "expected"), [(None, "warn fewer-than-the-bus"), ("7", "pass")])
def test_fewer_gpus_than_the_bus_has(machine, diagnose, stand_in, job, expected):
    machine.card(SECOND, "nvidia")
    assert diagnose("setup.visibility", env={**stand_in(), "SLURM_JOB_ID": job})[0] == expected


@pytest.mark.parametrize(
    ("mebibytes", "gpus", "status", "findings"),
    [
        (64, 8, "warn", 1),
        (64, 1, "pass", 1),
        (64, 0, "pass", 0),
        (0, 8, "pass", 0),
        (999, 8, "pass", 0),
    ],
)
def test_a_small_dev_shm(mebibytes, gpus, status, findings):
    outcome = shm.judge(shm.ShmSize(mebibytes << 20, gpus))
    assert (outcome.status, len(outcome.findings)) == (status, findings)
