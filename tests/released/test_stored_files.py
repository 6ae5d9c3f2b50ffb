"""What a release stored still opens whole. The files in c1a9570/ were written by that release.

Never regenerate them. Binary files are kept as hex, and paths of the machine were replaced.
"""

import json
import shutil
from pathlib import Path

import pytest

from gpudiag.model.codec import encode
from gpudiag.report.formats import FORMATS, Look, render
from gpudiag.report.read import read
from tests.support import corpus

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


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("opencl", "out-of-bounds x read end 1"),
        ("opencl-with-data", "out-of-bounds x read end"),
        ("cuda", "out-of-bounds arg2 write end 24"),
    ],
)
def test_a_capture_shows_its_fault_and_gives_a_reproducer(gpudiag, host_cuda, name, found):
    folder = shutil.copytree(RELEASE / "captures" / name, gpudiag.folder / name)
    for path in folder.glob("*.hex"):
        path.with_suffix("").write_bytes(bytes.fromhex(path.read_text()))
    if name == "cuda":  # the stand-in driver has the kernel's code, and reads none from the file
        (folder / "kernel.cubin").write_bytes(b"\x7fELF")
    environ = host_cuda if name == "cuda" else {}
    done = gpudiag("kernel", folder, "--export", "bug.py", "--format=json", env=environ)
    assert corpus.found(done.report).startswith(found)
    assert done.result("kernel.export")["status"] == "pass"
