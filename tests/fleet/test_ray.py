"""`gpudiag fleet` on a real local Ray cluster, with usage statistics off."""

import importlib.util
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.support.fleet import outcomes
from tests.support.product import ROOT
from tests.support.slurm import free_ports, until

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("ray"), reason="needs gpudiag[ray], which .ci/run installs"
)
FLEET = "fleet", "--engine", "ray", "--deadline", 150, "--format", "json"
# Each line of its input kills that node, or for "hold", keeps one GPU of the first busy.
CLUSTER = """
import os, sys, ray
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
cluster, nodes = Cluster(), {}
small = {"num_cpus": 0, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
cluster.add_node(**small, include_dashboard=False)
for name in sys.argv[1:]:
    os.environ["NODE"] = name
    nodes[name] = cluster.add_node(**small, num_gpus=2)
print("ready", cluster.address, *(node.node_id[:8] for node in nodes.values()), flush=True)
for name in map(str.strip, sys.stdin):
    if name == "hold":
        ray.init(cluster.address)
        first = On(nodes[sys.argv[1]].node_id, False)
        kind = ray.remote(num_gpus=1, num_cpus=0, scheduling_strategy=first)(type("H", (), {}))
        holder = kind.remote()
        ray.get(holder.__ray_ready__.remote())
        while ray.available_resources()["GPU"] == 2 * len(nodes):
            pass
    else:
        cluster.remove_node(nodes[name], allow_graceful=False)
    print("ready", flush=True)
ray.shutdown()
cluster.shutdown()
"""


@pytest.fixture
def environ(gpudiag):
    """Any HTTP request of Ray's goes to a socket of ours, and fails the test."""
    # Sockets need short paths.
    folder = tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True)
    with folder, socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        gpudiag.environ |= {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
        gpudiag.environ |= {"RAY_TMPDIR": folder.name, "RAY_USAGE_STATS_ENABLED": "0"}
        gpudiag.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which keeps it on loopback
        del gpudiag.environ["CUDA_VISIBLE_DEVICES"]
        yield {**gpudiag.environ, "PYTHONPATH": str(ROOT)}
        assert not select.select([proxy], [], [], 0)[0], proxy.accept()[0].recv(200)


@pytest.fixture
def cluster(gpudiag, environ):
    # As in ray_driver.py, this keeps Ray from asking the clouds' metadata services.
    (gpudiag.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environ["RAY_USAGE_STATS_REPORT_URL"] = "none:"  # or it would report that they are off
    names, pipes = ("n1", "n2", "n3"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER, *names], env=environ, text=True, **pipes
    ) as head:

        def ready():
            return next(line for line in head.stdout if line.startswith("ready")).split()[1:]

        def tell(line):
            print(line, file=head.stdin, flush=True)
            ready()

        address, *ids = ready()
        by_id = dict(zip(ids, names, strict=True))
        yield address, tell, lambda report: {by_id[k[-8:]]: v for k, v in outcomes(report).items()}


def test_a_new_local_cluster_runs_real_checks(gpudiag, environ):
    done = gpudiag(*FLEET, "launch.atomics", "--allow-cpu", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.code, list(outcomes(done.report).values())) == (0, ["pass"])


def test_a_killed_node_a_busy_gpu_and_ctrl_c(gpudiag, nodes, cluster):
    address, tell, said = cluster
    nodes.will(n2="hang", n3="lack")
    run = gpudiag.start(*FLEET, "--address", address, nodes.option, start_new_session=True)
    until(lambda: nodes.runs("n2") or run.poll() is not None)
    assert run.returncode is None, run.communicate()
    next(line for line in run.stderr if b"2/3" in line)
    os.killpg(run.pid, signal.SIGINT)
    done = gpudiag.finish(run)
    assert (done.code, said(done.report)["n1"]) == (130, "pass")
    assert said(done.report)["n2"] == "incomplete cancelled"
    until(lambda: not os.path.exists(f"/proc/{nodes.runs('n2')[0]}/fd/0"))

    tell("hold")
    run = gpudiag.start(*FLEET, "--address", address, nodes.option)
    until(lambda: nodes.runs("n2")[1:])
    tell("n2")
    assert said(gpudiag.finish(run).report) == {
        "n1": "incomplete gpus-withheld",
        "n2": "incomplete no-answer",
        "n3": "incomplete no-gpudiag",
    }


def test_a_node_that_dies_in_the_collectives_is_the_only_suspect(gpudiag, nodes, cluster):
    address, tell, said = cluster
    nodes.will(n2="hang-in-pairs")
    run = gpudiag.start(*FLEET, "--address", address, nodes.option, "--collective")
    until(lambda: nodes.runs("n2")[1:] or run.poll() is not None)
    tell("n2")
    done = gpudiag.finish(run)
    assert said(done.report) == {"n1": "pass", "n2": "incomplete node-lost", "n3": "pass"}
    assert "round 3" not in done.err  # of n2's two rounds, the second is not started


def test_a_cluster_that_does_not_answer(gpudiag, environ):
    done = gpudiag(*FLEET, "--address", f"127.0.0.1:{free_ports(1)[0]}", "--deadline", 3)
    assert done.code == 2
    assert "had not listed its nodes" in done.err or "Ray cannot be used" in done.err
