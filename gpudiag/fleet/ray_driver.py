"""Submit a task to each node of a Ray cluster, and print the results as events for ray.py."""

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
from gpudiag.fleet.scheduler import COMMAND_NOT_FOUND, NodeJob

_REAL_HOME = "GPUDIAG_REAL_HOME"
_AUTOSCALER_DRAIN_IDLE = 4  # Ray's DeathReason for a node that was scaled down
_MAX_STDERR, _POLL_S = 8000, 0.5


def _emit(**event: object) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps(event).encode() + b"\n")
    sys.stdout.buffer.flush()


def _task() -> Callable[[list[str], bool], dict[str, Any]]:
    """Return the task as a local function: Ray pickles its code, so a node needs no gpudiag."""

    def check(command: list[str], has_gpus: bool) -> dict[str, Any]:
        import ctypes
        import os
        import subprocess
        import sys

        import ray

        def die_with_parent() -> None:
            ctypes.CDLL(None).prctl(1, 15)  # PR_SET_PDEATHSIG, SIGTERM

        environ, granted = dict(os.environ), [str(number) for number in ray.get_gpu_ids()]
        if _REAL_HOME in environ:
            environ["HOME"] = environ.pop(_REAL_HOME)
        if not has_gpus:  # Ray does not manage them here, and has hidden them all
            environ.pop("CUDA_VISIBLE_DEVICES", None)
        environ["PATH"] = f"{environ.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}"
        try:
            done = subprocess.run(
                command, env=environ, capture_output=True, preexec_fn=die_with_parent
            )
        except OSError as error:
            return {"code": COMMAND_NOT_FOUND, "out": "", "err": str(error), "granted": granted}
        out = done.stdout.decode(errors="replace")
        err = done.stderr[-_MAX_STDERR:].decode(errors="replace")
        return {"code": done.returncode, "out": out, "err": err, "granted": granted}

    return check


def _long_name(node: Any) -> str:
    return f"{node['NodeManagerHostname']}-{node['NodeID'][:8]}"


def _by_name(nodes: list[Any]) -> dict[str, Any]:
    """Name nodes by host, plus an id if it has several. Skip dead ones whose host has rejoined."""
    living = Counter(node["NodeManagerHostname"] for node in nodes if node["Alive"])
    named = {}
    for node in nodes:
        host = node["NodeManagerHostname"]
        if node["Alive"]:
            named[host if living[host] == 1 else _long_name(node)] = node
        elif not living[host] and node.get("DeathReason") != _AUTOSCALER_DRAIN_IDLE:
            named[host] = node
    return named


def _free_gpus() -> dict[str, int]:
    with contextlib.suppress(ImportError, RuntimeError, ray.exceptions.RayError):  # as over ray://
        from ray._private.state import available_resources_per_node

        available = available_resources_per_node()
        return {node: int(each.get("GPU", 0)) for node, each in available.items()}
    return {}


def _submit(job: NodeJob, only: list[str] | None) -> dict[Any, tuple[str, int]]:
    listed, free, task = ray.nodes(), _free_gpus(), ray.remote(_task())
    nodes = _by_name(listed)
    with_gpus = [name for name, node in nodes.items() if node["Resources"].get("GPU")]
    dead = [name for name, node in nodes.items() if not node["Alive"]]
    default = list(dict.fromkeys(with_gpus + dead)) if with_gpus else list(nodes)
    names = default if only is None else only
    # A name from an earlier round or report still holds after other nodes of its host have died.
    nodes |= {_long_name(node): node for node in listed}
    _emit(nodes=names, addresses={name: node["NodeManagerAddress"] for name, node in nodes.items()})
    submitted = {}
    for name in names:
        if not (node := nodes.get(name)) or not node["Alive"]:
            reason = "Ray lists it as dead" if node else "Ray has no such node"
            _emit(node=name, code="unavailable", reason=reason)
            continue
        installed = int(node["Resources"].get("GPU", 0))
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        gpus = free.get(node["NodeID"]) or installed  # with none free, the task waits for them all
        pinned = task.options(scheduling_strategy=here, num_gpus=gpus, num_cpus=0, max_retries=0)
        submitted[pinned.remote(job.command(name), installed > 0)] = name, installed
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
    settings = json.loads(sys.argv[1])
    try:
        _connect(settings["address"], settings["home"])
    except Exception as error:  # noqa: BLE001 - Ray raises many kinds, and each is for the user
        sys.exit(" ".join(str(error).split()))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    submitted: dict[Any, tuple[str, int]] = {}
    try:
        words = tuple(settings["arguments"]), tuple(settings["program"])
        job = NodeJob(*words, settings["until"], settings["by_node"])
        submitted = _submit(job, settings["only"])
        while submitted:
            for reference in ray.wait(list(submitted), timeout=_POLL_S)[0]:
                name, installed = submitted.pop(reference)
                try:
                    _emit(node=name, installed=installed, **ray.get(reference))
                except ray.exceptions.RayError as error:
                    reason = f"Ray lost its task ({type(error).__name__})"
                    _emit(node=name, code="no-answer", reason=reason)
    finally:
        for reference in submitted:
            ray.cancel(reference, force=True)
        ray.shutdown()
