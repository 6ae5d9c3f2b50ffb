"""Submits a task to each node of a Ray cluster, and prints what comes back. ray.py reads that."""

import contextlib
import json
import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gpudiag.fleet.ray import MARK
from gpudiag.fleet.scheduler import Order

_REAL_HOME = "GPUDIAG_REAL_HOME"
_IDLED_AWAY = 4  # a DeathReason: the autoscaler had no more use for it


def _tell(**event: object) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps(event).encode() + b"\n")
    sys.stdout.buffer.flush()


def _task() -> Callable[[list[str], bool], dict[str, Any]]:
    """A local function travels as code, so a node that lacks gpudiag can say so."""

    def check(command: list[str], has_gpus: bool) -> dict[str, Any]:
        import ctypes
        import os
        import subprocess
        import sys

        import ray

        def end_with_the_worker() -> None:
            ctypes.CDLL(None).prctl(1, 15)  # PR_SET_PDEATHSIG, SIGTERM

        environ, granted = dict(os.environ), [str(number) for number in ray.get_gpu_ids()]
        if _REAL_HOME in environ:
            environ["HOME"] = environ.pop(_REAL_HOME)
        if not has_gpus:  # Ray does not manage them here, and has hidden them all
            environ.pop("CUDA_VISIBLE_DEVICES", None)
        environ["PATH"] = f"{environ.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}"
        try:
            done = subprocess.run(
                command, env=environ, capture_output=True, preexec_fn=end_with_the_worker
            )
        except OSError as error:
            return {"code": 127, "out": "", "err": str(error), "granted": granted}
        out, err = (text.decode(errors="replace") for text in (done.stdout, done.stderr[-8000:]))
        return {"code": done.returncode, "out": out, "err": err, "granted": granted}

    return check


def _named(nodes: list[Any]) -> dict[str, Any]:
    """By host, and the start of the id where a host has several. A dead one may be back."""
    living = Counter(node["NodeManagerHostname"] for node in nodes if node["Alive"])
    named = {}
    for node in nodes:
        host = node["NodeManagerHostname"]
        if node["Alive"]:
            named[host if living[host] == 1 else f"{host}-{node['NodeID'][:8]}"] = node
        elif not living[host] and node.get("DeathReason") != _IDLED_AWAY:
            named[host] = node
    return named


def _free_gpus() -> dict[str, int]:
    with contextlib.suppress(ImportError, RuntimeError, ray.exceptions.RayError):  # as over ray://
        from ray._private.state import available_resources_per_node

        return {
            node: int(each.get("GPU", 0)) for node, each in available_resources_per_node().items()
        }
    return {}


def _submit(order: Order, only: list[str] | None) -> dict[Any, tuple[str, int]]:
    nodes, free, task = _named(ray.nodes()), _free_gpus(), ray.remote(_task())
    with_gpus = [name for name, node in nodes.items() if node["Resources"].get("GPU")]
    dead = [name for name, node in nodes.items() if not node["Alive"]]
    names = (
        only if only is not None else [*dict.fromkeys(with_gpus + dead)] if with_gpus else [*nodes]
    )
    _tell(nodes=names)
    submitted = {}
    for name in names:
        if not (node := nodes.get(name)) or not node["Alive"]:
            reason = "Ray has it as dead" if node else "Ray has no such node"
            _tell(node=name, code="unavailable", reason=reason)
            continue
        installed = int(node["Resources"].get("GPU", 0))
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # With none free, it waits for them all.
        wanted = {
            "num_gpus": free.get(node["NodeID"]) or installed,
            "num_cpus": 0,
            "max_retries": 0,
        }
        reference = task.options(scheduling_strategy=here, **wanted).remote(
            order.command(), installed > 0
        )
        submitted[reference] = name, installed
    return submitted


def _connect(address: str | None, own_home: str) -> None:
    quietly = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address != "local":
            ray.init(address or "auto", **quietly)
            return
    except ConnectionError:
        if address or os.environ.get("RAY_ADDRESS"):
            raise
    # Unless its home has this file, a new cluster asks the clouds' metadata services where it is,
    # even with usage statistics off.
    Path(own_home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ |= {_REAL_HOME: os.environ.get("HOME", ""), "HOME": own_home}
    ray.init("local", include_dashboard=False, **quietly)


def main() -> None:
    told = json.loads(sys.argv[1])
    try:
        _connect(told["address"], told["home"])
    except Exception as error:  # noqa: BLE001 - Ray raises many kinds, and each is for the user
        sys.exit(" ".join(str(error).split()))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    submitted: dict[Any, tuple[str, int]] = {}
    try:
        order = Order(tuple(told["arguments"]), tuple(told["program"]), told["until"])
        submitted = _submit(order, told["only"])
        while submitted:
            for reference in ray.wait(list(submitted), timeout=0.5)[0]:
                name, installed = submitted.pop(reference)
                try:
                    _tell(node=name, installed=installed, **ray.get(reference))
                except ray.exceptions.RayError as error:
                    _tell(
                        node=name,
                        code="no-answer",
                        reason=f"Ray lost its task ({type(error).__name__})",
                    )
    finally:
        for reference in submitted:
            ray.cancel(reference, force=True)
        ray.shutdown()
