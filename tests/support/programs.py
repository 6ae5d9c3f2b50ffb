"""The programs of tests/gpu/programs, and what `gpudiag run` must say of each."""

import json
import math
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "gpu/programs"
# The start of the kernel's name, the finding, and whether the reproducer needs any data.
FAULTY = {
    "triton mask": ("scale", "out-of-bounds", False),
    "triton index": ("lookup", "out-of-bounds", True),
    "triton step": ("scale", "out-of-bounds", False),
    "triton child": ("scale", "out-of-bounds", False),
    "triton embedding": ("at::native::", "device-assert", True),
    "triton compiled": ("triton_poi_fused", "device-assert", True),
    "extension neighbour": ("ops::shift<float>", "out-of-bounds", False),
    "extension struct": ("ops::clear(ops::Rows)", "out-of-bounds", False),
    "extension gap": ("ops::mark", "out-of-bounds", False),
    "extension freed": ("ops::copy", "use-after-free", False),
    "extension refused": ("ops::copy", "invalid-launch", False),
    "extension cluster": ("ops::in_cluster", "out-of-bounds", False),
    "extension cooperative": ("ops::together", "out-of-bounds", False),
    "extension shared": ("ops::staged", "out-of-bounds", False),
    "cupy row": ("blur", "out-of-bounds", False),
    "cupy index": ("pick", "out-of-bounds", True),
    "cupy freed": ("blur", "use-after-free", False),
    "numba guard": ("__main__::increment", "out-of-bounds", False),
    "numba index": ("__main__::histogram", "out-of-bounds", True),
}
ON_OPENCL = {
    "opencl guard": ("count", "out-of-bounds", False),
    "opencl index": ("mark", "out-of-bounds", True),
    "opencl wild": ("mark", "illegal-access", True),
}
SOUND = [
    *(
        f"torch {name}"
        for name in ("transformer", "convolutions", "compiled", "loader", "distributed")
    ),
    *(f"{framework} sound" for framework in ("extension", "cupy", "numba")),
]


def command(case):
    framework, name = case.split()
    return [sys.executable, str(FOLDER / f"with_{framework}.py"), name]


def marked(case, what):
    _, file, name = command(case)
    lines = enumerate(Path(file).read_text().splitlines(), 1)
    return next((f"{file}:{n}" for n, line in lines if f"# {name} {what}" in line), None)


def watched(case, folder, *options):
    """The process, and the report's results by name."""
    report = Path(folder, "report.json")
    words = ["run", "--no-redact", "--no-checks", "-o", report, *options, "--", *command(case)]
    done = subprocess.run([sys.executable, "-m", "gpudiag", *words], capture_output=True, text=True)
    assert report.exists(), done.stderr
    return done, {result["check"]: result for result in json.loads(report.read_text())["results"]}


def marks(case, done, results):
    """What it got right, of a faulty program that was run with --capture."""
    kernel, code, needs_data = (FAULTY | ON_OPENCL)[case]
    fence, capture = results["run.fence"], results["run.capture"]["metrics"]
    return {
        "finding": done.returncode != 0 and [f["code"] for f in fence["findings"]] == [code],
        "kernel": fence["metrics"].get("kernel", "").startswith(kernel),
        "line": fence["metrics"].get("launched_at") == marked(case, "launch"),
        "buffer": fence["metrics"].get("allocated_at") == marked(case, "buffer"),
        "reproducer": capture.get("confirmed") is True,
        "shrunk": bool(capture.get("data_bytes", -1)) == needs_data,
    }


def largest_difference(first, second):
    """Relative, between the numbers of two outputs."""
    pairs = list(zip(map(float, first.split()), map(float, second.split()), strict=True))
    return max((abs(a - b) / (abs(a) or 1) for a, b in pairs), default=math.inf)
