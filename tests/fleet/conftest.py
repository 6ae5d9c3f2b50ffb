import shlex
import sys

import pytest

from tests.support.product import ROOT

# A file named after a node says what it does: hang, fail, lack (gpudiag) or junk. Else it passes.
# With hang-in-pairs, it passes its own checks and hangs in the collectives.
NODE = """
import json, os, random, sys, time
from pathlib import Path
sys.path.insert(0, {root!r})
from tests.support import fleet
folder, name = Path({folder!r}), os.environ.get("SLURMD_NODENAME") or os.environ["NODE"]
with (folder / f"{{name}}.started").open("a") as file:
    print(os.getpid(), file=file)
task = (folder / name).read_text() if (folder / name).exists() else ""
if task == "hang-in-pairs" and "link.collective" in sys.argv:
    task = "hang"
if task == "hang":
    time.sleep(600)
if task == "lack":
    os.execv(sys.executable, [sys.executable, "-IS", "-m", "gpudiag"])
visible = os.environ.get("CUDA_VISIBLE_DEVICES")
gpus = len(visible.split(",")) if visible else 1
report = fleet.node("host", random.Random(name), gpus=gpus, noise=0)
if task == "fail":
    report["results"][-1] |= {{"status": "fail", "skip_reason": None}}
print(json.dumps(report, indent=2)[: 99 if task == "junk" else None])
"""


@pytest.fixture
def nodes(gpudiag):
    """Stands in for gpudiag on the nodes, which the scheduler really starts."""

    class Nodes:
        folder = gpudiag.folder
        option = "--gpudiag=" + shlex.join([sys.executable, str(folder / "node.py")])

        def will(self, **tasks):
            for name, task in tasks.items():
                (self.folder / name).write_text(task)

        def runs(self, name):
            """Return the process id of each run on that node."""
            path = self.folder / f"{name}.started"
            return path.read_text().split() if path.exists() else []

    (Nodes.folder / "node.py").write_text(NODE.format(root=str(ROOT), folder=str(Nodes.folder)))
    return Nodes()
