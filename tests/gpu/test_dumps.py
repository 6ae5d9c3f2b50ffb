"""`run --dump` on a C++ program, with the driver's real core dumps. It needs nvcc."""

import json
import re
import subprocess

import pytest

from tests.support.product import ROOT

pytestmark = pytest.mark.gpu

SOURCE = ROOT / "tests/gpu/programs/faults.cu"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "faults"
    subprocess.run(["nvcc", "-arch=native", "-lineinfo", SOURCE, "-o", path], check=True)
    return path


def line_of(fault):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    (line,) = (number for number, text in lines if re.search(rf";  //.*\b{fault}\b", text))
    return line


def dumped(gpudiag, *command):
    done = gpudiag("run", "--dump", "--no-checks", "--no-redact", "-o", "r.json", "--", *command)
    results = json.loads((gpudiag.folder / "r.json").read_text())["results"]
    return done, next(result for result in results if result["check"] == "run.dump")


@pytest.mark.parametrize(
    ("fault", "kernel"),
    [
        ("read", "gather"),
        ("crowd", "gather"),
        ("graph", "gather"),
        ("misaligned", "crooked"),
        ("shared", "tile"),
        ("assertion", "claim"),
    ],
)
def test_the_kernel_and_its_line(gpudiag, program, fault, kernel):
    line = line_of(fault)
    done, result = dumped(gpudiag, program, fault)
    assert result["findings"], done.words
    finding = result["findings"][0]
    assert (finding["kernel"].partition("(")[0], finding["source"]) == (kernel, f"{SOURCE}:{line}")


def test_a_store_that_ends_the_last_kernel_is_lost_with_dumps_on_but_not_without(gpudiag, program):
    done, result = dumped(gpudiag, program, "write")
    assert (done.code, result["findings"][0]["code"]) == (0, "no-dump")
    plain = gpudiag("run", "--no-checks", "--no-redact", "--", program, "write")
    assert plain.code == 1
    assert "scatter" in plain.words
    assert f"faults.cu:{line_of('write')}" in plain.words


def test_a_sound_program_is_left_alone(gpudiag, program):
    done, result = dumped(gpudiag, program, "none")
    assert (done.code, done.out, result["status"]) == (0, "no error\n", "skip")
