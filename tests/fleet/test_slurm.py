"""`gpudiag fleet` on a real Slurm."""

import json
import os
import signal
import subprocess
import sys

import pytest

from gpudiag.fleet.slurm import gpu_count
from gpudiag.report.suspects import hostlist
from tests.support import slurm
from tests.support.fleet import outcomes
from tests.support.product import ROOT
from tests.support.slurm import until

JSON = "--format", "json"


@pytest.fixture
def start(gpudiag, request):
    if slurm.MISSING:
        pytest.skip(f"needs Slurm ({slurm.MISSING[0]} is missing), which .ci/run installs")

    def started(count, gpus=0):
        manager = slurm.cluster([f"n{number}" for number in range(1, count + 1)], gpus)
        cluster = manager.__enter__()
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        gpudiag.environ |= cluster.environ
        return cluster

    return started


def test_real_checks_run_once_on_each_node_of_a_partition(gpudiag, start):
    start(3)
    done = gpudiag("fleet", "launch.atomics", "-p", "all", "--allow-cpu", *JSON)
    assert (done.code, outcomes(done.report)) == (0, dict.fromkeys(("n1", "n2", "n3"), "pass"))
    assert (done.report["totals"]["pass"], "3/3 nodes" in done.err) == (3, True)


def test_no_bad_node_passes_or_holds_up_the_rest_and_a_rerun_takes_only_them(gpudiag, start, nodes):
    cluster = start(7)
    nodes.will(n2="fail", n3="hang", n4="lack", n5="junk", n6="hang")
    cluster.ask("scontrol", "update", "NodeName=n7", "State=DOWN", "Reason=new fans")
    run = gpudiag.start(
        "fleet", "-w", "n[1-8]", nodes.option, "--deadline", 20, "-o", "a.json", *JSON
    )
    until(lambda: nodes.runs("n6"))
    cluster.kill("n6")
    done = gpudiag.finish(run)
    said = outcomes(done.report)
    assert said.pop("n6") in ("incomplete no-answer", "incomplete deadline")
    assert said == {
        "n1": "pass",
        "n2": "fail",
        "n3": "incomplete deadline",
        "n4": "incomplete no-gpudiag",
        "n5": "incomplete no-answer",
        "n7": "incomplete unavailable",
        "n8": "incomplete unknown-node",
    }
    assert (done.code, "down (new fans)" in done.out) == (1, True)
    until(lambda: not os.path.exists(f"/proc/{nodes.runs('n3')[0]}/fd/0"))
    assert "drain" not in cluster.ask("sinfo", "-ho", "%T")

    nodes.will(n2="junk", n3="", n4="", n5="")
    cluster.ask("scontrol", "update", "NodeName=n6", "State=DOWN", "Reason=dead")
    again = outcomes(gpudiag("fleet", "--rerun", "a.json", nodes.option, *JSON).report)
    assert [name for name, words in again.items() if words == "pass"] == ["n1", "n3", "n4", "n5"]
    assert (again["n2"], len(nodes.runs("n1")), len(nodes.runs("n3"))) == ("fail no-answer", 1, 2)


def test_ctrl_c_cancels_what_was_submitted_and_keeps_what_arrived(gpudiag, start, nodes):
    cluster = start(3)
    nodes.will(n2="hang")
    cluster.ask("sbatch", "-w", "n3", "-J", "theirs", "-o", "/dev/null", "--wrap", "sleep 600")
    until(lambda: "R" in cluster.ask("squeue", "-ho", "%t"))
    run = gpudiag.start("fleet", "-p", "all", nodes.option, *JSON, start_new_session=True)
    until(
        lambda: (
            nodes.runs("n1") and nodes.runs("n2") and "n1" not in cluster.ask("squeue", "-ho", "%N")
        )
    )
    os.killpg(run.pid, signal.SIGINT)
    done = gpudiag.finish(run)
    cancelled = "incomplete cancelled"
    assert (done.code, outcomes(done.report)) == (
        130,
        {"n1": "pass", "n2": cancelled, "n3": cancelled},
    )
    assert "Slurm had not started it" in done.out
    until(lambda: cluster.ask("squeue", "-ho", "%j").split() == ["theirs"])


def test_a_rerun_takes_the_same_checks_and_others_clear_no_failure(gpudiag, start, nodes):
    start(1)
    nodes.will(n1="fail")
    gpudiag("fleet", "launch.atomics", "-w", "n1", "--allow-cpu", nodes.option, "-o", "a.json")
    report = gpudiag("fleet", "--rerun", "a.json", *JSON).report
    assert (report["totals"]["pass"], outcomes(report)) == (1, {"n1": "fail"})
    assert report["command"][-2:] == ["--allow-cpu", "launch.atomics"]


def test_gpus_that_are_withheld_are_no_fault_of_the_node(gpudiag, start):
    start(1, gpus=2)
    words = "launch.atomics", "--allow-cpu", "--expect-gpus", 2, "--srun-option=--gres=none"
    assert outcomes(gpudiag("fleet", "-w", "n1", *words, *JSON).report) == {
        "n1": "incomplete gpus-withheld"
    }


def test_every_gpu_is_asked_for(gpudiag, start, nodes):
    start(2, gpus=2)
    report = gpudiag("fleet", "-p", "all", nodes.option, *JSON).report
    assert (report["verdict"], report["totals"]["gpus"]) == ("pass", 4)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ("--gres=gpu:2", "pass"),
        ("--gpus=4", "pass"),
        ("--gpus-per-node=2", "pass"),
        ("--gpus-per-task=1 --ntasks-per-node=2", "pass"),
        ("--gres=gpu:1", "incomplete gpus-withheld"),
    ],
)
def test_in_an_allocation_its_gpus_are_tested_and_others_named(gpudiag, start, nodes, asked, said):
    start(3, gpus=2)
    fleet = sys.executable, "-m", "gpudiag", "fleet", nodes.option, *JSON
    environ = {**gpudiag.environ, "PYTHONPATH": str(ROOT), "SLURM_LABELIO": "1"}
    allocation = "salloc", "-w", "n1,n3", "-N2", *asked.split()
    done = subprocess.run([*allocation, *fleet], env=environ, capture_output=True, timeout=120)
    report = json.loads(done.stdout)
    assert outcomes(report) == {"n1": said, "n3": said}
    assert report["totals"]["gpus"] == (4 if said == "pass" else 2)
    assert (b"withheld 1 of its 2 GPUs (1)" in done.stdout) == (said != "pass")


def test_a_gpu_that_slurm_gives_and_the_node_lacks_is_a_failure(gpudiag, start):
    start(1, gpus=1)
    done = gpudiag("fleet", "launch.atomics", "-w", "n1", "--allow-cpu", *JSON)
    assert outcomes(done.report) == {"n1": "fail gpus-missing"}


def test_slurm_reads_our_lists_and_says_what_is_wrong_with_others(gpudiag, start):
    cluster = start(1)
    names = [f"gpu{n:02}" for n in (1, 2, 3, 9, 10, 99, 100)]
    names += ["gpu7", "r1n1", "r1n2", "login", "007"]
    expanded = cluster.ask("scontrol", "show", "hostnames", hostlist(names)).split()
    assert sorted(expanded) == sorted(names)
    for words, says in [
        (("-p", "none"), "no node in none"),
        ((), "Give --partition"),
        (("-w", "n[2-"), ""),
    ]:
        done = gpudiag("fleet", *words)
        assert (done.code, says in done.err) == (2, True)


def test_without_slurm(gpudiag):
    done = gpudiag("fleet", "-p", "all", env={"PATH": "/nowhere"})
    assert (done.code, "sinfo cannot be run" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("resources", "count"),
    [
        ("(null)", 0),
        ("gpu:8", 8),
        ("gpu:a100:4(S:0,1),gpu:1g.5gb:7,shard:16", 11),
        ("gpumem:5,gpu", 1),
    ],
)
def test_counting_gpus(resources, count):
    assert gpu_count(resources) == count
