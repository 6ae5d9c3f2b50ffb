"""action.yml and the recipes of docs/ci.md, run in a shell on a machine that has no GPU."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import junitparser
import pytest
import yaml

from tests.support.product import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

BIN = Path(sys.prefix, "bin")
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOW, GITLAB, DOCKERFILE, PROLOG = re.findall(
    r"```\w+\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL
)


def shell(gpudiag, script, **variables):
    environ = {**gpudiag.environ, "PATH": f"{BIN}:{gpudiag.environ['PATH']}", **variables}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
        env={name: str(value) for name, value in environ.items()},
        cwd=gpudiag.folder,
        capture_output=True,
        text=True,
    )


def action(gpudiag, **given):
    inputs = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | given
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "check"]
    variables = {k: inputs[re.search(r"inputs\.(\S+)", v)[1]] for k, v in step["env"].items()}
    (gpudiag.folder / "gpudiag-venv").symlink_to(sys.prefix)
    files = {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "outputs"}
    return shell(gpudiag, step["run"], RUNNER_TEMP=gpudiag.folder, **variables, **files)


def test_the_action_fails_a_runner_with_no_gpu_and_says_why(gpudiag):
    done = action(gpudiag, args="setup")
    assert done.returncode == 1
    assert re.search("^::error title=.*::0 GPUs visible, where 1 should be", done.stdout, re.M)
    assert (gpudiag.folder / "summary").read_text().startswith("## gpudiag: FAIL")
    outputs = dict(line.split("=") for line in (gpudiag.folder / "outputs").read_text().split())
    assert (
        outputs["verdict"] == json.loads(Path(outputs["report"]).read_text())["verdict"] == "fail"
    )


def test_the_action_passes_a_sound_device(gpudiag):
    assert action(gpudiag, **{"expect-gpus": "0", "args": "--allow-cpu\nlaunch.*"}).returncode == 0


def test_an_input_of_the_action_stays_text(gpudiag):
    assert action(gpudiag, args="$(touch ran) ;touch ran").returncode == 2
    assert not (gpudiag.folder / "ran").exists()
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    assert yaml.safe_load(WORKFLOW)[0]["with"].keys() <= ACTION["inputs"].keys()


def test_gitlab(gpudiag):
    job = yaml.safe_load(GITLAB)["gpu-gate"]
    assert shell(gpudiag, "\n".join(job["script"])).returncode == 1
    artifacts = job["artifacts"]
    assert (
        junitparser.JUnitXml.fromfile(str(gpudiag.folder / artifacts["reports"]["junit"])).failures
        == 1
    )
    assert (gpudiag.folder / artifacts["paths"][0]).exists()


def test_docker(gpudiag):
    words = [
        w for x in re.findall("^(?:ENTRYPOINT|CMD) (.*)", DOCKERFILE, re.M) for w in json.loads(x)
    ]
    done = shell(gpudiag, shlex.join(words))
    assert (done.returncode, "0 GPUs visible" in done.stdout) == (1, True)


@pytest.mark.parametrize(("gpus", "code"), [("0", 1), ("", 0)])
def test_the_slurm_prolog_drains_only_if_the_jobs_gpu_is_gone(gpudiag, gpus, code):
    done = shell(gpudiag, PROLOG, SLURM_JOB_GPUS=gpus, GPUDIAG_BIN=BIN, GPUDIAG_LOGS=gpudiag.tmp)
    assert (done.returncode, (gpudiag.tmp / "gpudiag.json").exists()) == (code, bool(gpus))
