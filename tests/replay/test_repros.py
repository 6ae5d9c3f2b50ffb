import json
import os
import subprocess
import sys

import pytest

from gpudiag.replay import repros
from tests.support.logs import CLASSES, explained

CATALOGUE = repros.catalogue()
FILES = [repro.file(api) for repro in CATALOGUE.values() for api in repro.shown]


@pytest.mark.parametrize("name", [name for name in CATALOGUE if "opencl" in CATALOGUE[name].shown])
@pytest.mark.real_caches
def test_it_fails_and_its_fix_works(gpudiag, name):
    if name == "racy-counter" and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a race needs two cores")
    faulty, fixed = (
        gpudiag("repro", "run", name, "--format", "json", *f) for f in ((), ("--fixed",))
    )
    assert (faulty.code, fixed.code) == (1, 0)
    assert faulty.result(f"repro.{name}")["findings"][0]["blame"] == "code"
    assert [explained(done, name) for done in (faulty, fixed)] == [CLASSES[name], None]
    assert "<secret>" not in faulty.out
    assert list(gpudiag.home.iterdir()) == []


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_each_is_short_standalone_and_a_few_lines_from_its_fix(file):
    text = file.read_text()
    assert len(text.splitlines()) < 100
    assert "import gpudiag" not in text and "from gpudiag" not in text
    assert 2 <= len(repros.diff_to_the_fix(text).splitlines()) + 1 <= 7


@pytest.mark.real_caches
def test_one_that_cannot_run_here(gpudiag):
    assert gpudiag("repro", "run", "fork").code == 3
    assert gpudiag("repro", "run", "illegal-access", env={"PATH": ""}).code == 3
    assert "Did you mean fork?" in gpudiag("repro", "run", "frok").words


def test_an_exported_script_runs_by_itself_and_is_not_overwritten(gpudiag):
    done = gpudiag("repro", "export", "launch-config", "out", "--format", "json")
    script = gpudiag.folder / json.loads(done.out)["files"][1]
    ran = subprocess.run([sys.executable, script], env=gpudiag.environ, capture_output=True)
    assert b"INVALID_WORK_GROUP_SIZE" in ran.stderr
    script.write_text("mine")
    assert gpudiag("repro", "export", "launch-config", "out").code == 2
    assert script.read_text() == "mine"
