"""The real cuda-bindings over a stand-in driver, on the paths where a driver fails."""

import json

import pytest

ARGS = "launch.atomics", "--backend", "cuda"
UUID_1 = "a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"


@pytest.mark.parametrize(
    ("fakes", "code", "says"),
    [
        ({"version": 11080}, 3, "supports CUDA 11.8; gpudiag needs 12.0"),
        ({"stub": 1}, 3, "the toolkit's stub"),
        ({"init": 100}, 3, "the driver shows no GPU"),
        ({"init": 803}, 1, "does not go with the running kernel module"),
        ({"init": 999}, 1, "cuInit returned CUDA_ERROR_UNKNOWN"),
        ({"crash": 1}, 1, "SIGSEGV in cuInit, while listing devices"),
        ({"hang": 1}, 1, "no answer for 5 s in cuInit"),
        ({"context": 2}, 3, "the device is full"),
        ({"context": 46}, 3, "another process has it to itself"),
        ({"context": 214}, 1, "(blame: hardware)"),
    ],
)
def test_a_failing_driver_is_named(gpudiag, stand_in, fakes, code, says):
    done = gpudiag("check", *ARGS, "--hang-timeout", 5, env=stand_in(**fakes))
    assert done.code == code
    assert says in done.words


def test_with_a_gpu_the_cpu_is_left_alone(gpudiag, stand_in):
    report = gpudiag.check("launch.atomics", "--expect-gpus", 2, env=stand_in(gpus=2)).report
    assert [d["id"] for d in report["devices"] if d["chosen"]] == ["cuda:0", "cuda:1"]
    assert report["results"][0]["status"] == "pass"


@pytest.mark.parametrize("name", ["cuda:1", "gpu1", UUID_1, f"GPU-{UUID_1}", "A1A1A1A1"])
def test_a_gpu_can_be_named_in_several_ways(gpudiag, stand_in, name):
    done = gpudiag.check(*ARGS, "--device", name, env=stand_in(gpus=2))
    assert done.result("launch.atomics")["device"] == "cuda:1"


def test_each_gpu_is_paired_with_the_next(gpudiag, stand_in):
    report = gpudiag.check("context.mix", env=stand_in(gpus=3)).report
    pairs = [(result["device"][-1], result["peer"][-1]) for result in report["results"]]
    assert pairs == [("0", "1"), ("1", "2"), ("2", "0")]


def test_exclusive_mode_rules_out_several_processes(gpudiag, stand_in):
    done = gpudiag.check("cache.concurrent", env=stand_in(compute_mode=3))
    assert "compute mode allows one" in done.result("cache.concurrent")["summary"]


def test_a_devices_name_stays_text(gpudiag, stand_in):
    env = stand_in(name="\033[2J[bold]GPU\n")
    assert "cuda:0    [bold]GPU\\n," in gpudiag("devices", env=env).out  # redaction strips escapes
    assert "\\x1b[2J[bold]GPU\\n" in gpudiag("devices", "--no-redact", env=env).out
    listing = json.loads(gpudiag("devices", "--no-redact", "--format", "json", env=env).out)
    assert listing["devices"][0]["name"] == "\033[2J[bold]GPU\n"
