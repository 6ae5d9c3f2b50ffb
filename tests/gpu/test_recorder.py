"""The recorder on real programs. It needs nvcc, PyTorch, Triton, CuPy and JAX."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.product import ROOT

pytestmark = pytest.mark.gpu

PROGRAMS = ROOT / "tests/gpu/programs"
RECORDER = "run.recorder"
# A part of the guilty kernel's name. One launch holds each of these faults.
FAULTS = {
    "cu far": "ops::shift",
    "cu index": "gather",
    "cu table": "pick_from_rows",
    "cu streams": "gather",
    "cu captured": "scatter",
    "cu wide": "scatter_wide",
    "cu widegraph": "scatter_wide",
    "cu overlapped": "scatter_wide",
    "cu branches": "scatter",
    "cu updated": "ops::shift",
    "cu recaptured": "ops::shift",
    "cu child": "scatter",
    "cu cache": "read_cache",
    "cu mapped": "gather",
    "cu freed": "copy_row",
    "cu assert": "check_range",
    "cu refused": "too_wide",
    "torch eager": "read_page",
    "torch assert": "index_elementwise_kernel",
    "torch graph": "lookup",
    "torch compiled": "triton_poi_fused",
    "torch expandable": "lookup",
    "cupy index": "pick",
    "cupy graph": "pick",
    "jax index": "lookup_rows",
    "ranks fault": "lookup",
}


def source_of(case):
    family = case.split()[0]
    return PROGRAMS / ("recorded.cu" if family == "cu" else f"recorded_{family}.py")


def marked(case, what):
    """Return FILE:LINE of the comment `NAME what`, if the program has one."""
    mark = re.compile(rf"(#|//) {case.split()[1]} {what}\b")
    lines = enumerate((source := source_of(case)).read_text().splitlines(), 1)
    return next((f"{source}:{number}" for number, text in lines if mark.search(text)), None)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    built = tmp_path_factory.mktemp("built") / "recorded"
    nvcc = ["nvcc", "-arch=native", "-lineinfo", source_of("cu"), "-lcuda", "-o", built]
    subprocess.run(nvcc, check=True)

    def of(case):
        family, *words = case.split()
        return [built, *words] if family == "cu" else [sys.executable, source_of(case), *words]

    return of


@pytest.fixture
def recorded(gpudiag, command):
    def run(case, *options):
        words = "run", "--no-checks", "--no-redact", "-o", "r.json", *options, "--"
        code, out, err = gpudiag.run(*words, *command(case))
        sys.stderr.write(err.decode()[-4000:])
        results = json.loads((gpudiag.folder / "r.json").read_text())["results"]
        return code, out.decode(), {result["check"]: result for result in results}

    return run


@pytest.mark.parametrize("case", FAULTS)
def test_the_kernel_its_lines_and_a_reproducer(recorded, case):
    _, _, results = recorded(case, "--capture", "out", "--no-fence")
    finding, metrics = results[RECORDER]["findings"][0], results[RECORDER]["metrics"]
    assert FAULTS[case] in finding["kernel"]
    assert results["run.capture"]["metrics"]["confirmed"]
    assert results["run.capture"]["metrics"]["data_bytes"] < 1 << 20
    assert marked(case, "launch") in (None, metrics.get("launched_at"))
    assert marked(case, "fault") in (None, finding["source"])


def test_the_line_is_found_with_the_drivers_compiler_off(recorded, gpudiag):
    gpudiag.environ["CUDA_DISABLE_PTX_JIT"] = "1"
    _, _, results = recorded("cu far")
    assert results[RECORDER]["findings"][0]["source"] == marked("cu far", "fault")


def test_a_kernel_that_overwrote_its_input(recorded):
    _, _, results = recorded("cu overwritten", "--capture", "out", "--no-fence")
    assert "take_and_clear" in results[RECORDER]["findings"][0]["kernel"]
    assert results["run.capture"]["findings"][0]["code"] == "not-reproduced"


def test_a_graph_without_markers_has_its_kernels_listed(recorded):
    assert "scatter" in recorded("cu pooled")[2][RECORDER]["metrics"]["candidates"]


@pytest.mark.parametrize(
    ("case", "stall", "says"),
    [
        ("cu spin", 5, "wait_for_flag"),
        ("torch spin", 25, "wait_for_flag"),
        ("ranks missing", 25, "Rank 1 never started all-reduce 6; it is in `load_shard`"),
        ("ranks different", 25, "out of step at collective 6"),
        ("cu destroyed", 25, "crashed inside cuStreamQuery"),
    ],
)
def test_a_hang_or_a_crash(recorded, case, stall, says):
    assert says in recorded(case, "--stall", stall)[2][RECORDER]["findings"][0]["message"]


@pytest.mark.parametrize("case", ["cu sound", "torch profiled", "jax sound", "ranks sound"])
def test_a_sound_program_gives_the_same(recorded, command, case):
    plain = subprocess.run(command(case), capture_output=True, text=True)
    code, out, results = recorded(case)
    assert (code, out) == (plain.returncode, plain.stdout)
    assert results[RECORDER]["metrics"]["launches"]
