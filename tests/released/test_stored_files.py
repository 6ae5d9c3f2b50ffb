"""What a release stored still opens whole. The files in c1a9570/ were written by that release.

Never regenerate them. Binary files are kept as hex, and paths of the machine were replaced.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpudiag.model.codec import encode
from gpudiag.report.formats import FORMATS, Look, render
from gpudiag.report.read import read
from tests.support.product import ROOT

RELEASE = Path(__file__).parent / "c1a9570"
REPORTS = RELEASE / "reports"


def within(old, new):
    """Whether `new` has all that `old` has. It may have more keys."""
    if isinstance(old, dict):
        return all(within(item, new[key]) for key, item in old.items())
    if isinstance(old, list):
        return all(within(a, b) for a, b in zip(old, new, strict=True))
    return old == new


@pytest.mark.parametrize("path", sorted(REPORTS.iterdir()), ids=lambda path: path.name)
def test_a_report_opens_whole_and_converts(path):
    report = read(path.read_bytes())
    assert within(json.loads(path.with_suffix(".json").read_text()), encode(report))
    for name in FORMATS:
        text = render(report, name, Look())
        if name in ("json", "markdown", "html"):
            assert read(text.encode()).verdict is report.verdict


@pytest.mark.parametrize("ending", ["json", "md", "html"])
def test_a_merged_report_merges_again(gpudiag, ending):
    old = json.loads((REPORTS / "merge.json").read_text())
    new = gpudiag("report", "merge", REPORTS / f"merge.{ending}", "--format=json").report
    for key in ("verdict", "totals", "nodes", "devices", "results"):
        assert within(old[key], new[key]), key


def test_a_case_file_finds_what_it_found(gpudiag):
    old = json.loads((REPORTS / "kernel.json").read_text())
    new = gpudiag("kernel", RELEASE / "case/case.toml", "--seed=1", "--format=json").report

    def findings(report):
        return [(r["check"], f["code"]) for r in report["results"] for f in r["findings"]]

    assert findings(new) == findings(old) != []


def replay(name, folder, environ):
    """Replay a stored capture with today's script."""
    shutil.copytree(RELEASE / "captures" / name, folder)
    for path in folder.glob("*.hex"):
        path.with_suffix("").write_bytes(bytes.fromhex(path.read_text()))
    api = json.loads((folder / "launch.json").read_text())["api"]
    if api == "cuda":  # the stand-in driver has the kernel's code, and reads none from the file
        (folder / "kernel.cubin").write_bytes(b"\x7fELF")
    shutil.copy(ROOT / f"gpudiag/run/scripts/replay_{api}.py", folder / "repro.py")
    environ = {name: os.fspath(value) for name, value in environ.items()}
    command = [sys.executable, folder / "repro.py"]
    return subprocess.run(command, env=environ, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["opencl", "opencl-with-data"])
def test_an_opencl_capture_reproduces_its_fault(gpudiag, name):
    assert replay(name, gpudiag.folder / name, gpudiag.environ).returncode == -11


def test_a_cuda_capture_reproduces_its_fault(gpudiag, host_cuda):
    done = replay("cuda", gpudiag.folder / "cuda", {**gpudiag.environ, **host_cuda})
    assert done.returncode == 1
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in done.stdout + done.stderr
