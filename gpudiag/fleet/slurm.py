"""Slurm: an srun for each node, so that none can hold up another."""

import asyncio
import contextlib
import math
import os
import re
import resource
import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from gpudiag.fleet.children import Child
from gpudiag.fleet.scheduler import Answer, Engine, NoFleet, Order, digest_of, not_tested
from gpudiag.report import excerpt

AT_ONCE = 512
_ASKING_S, _CANCELLING_S = 60.0, 5.0
_USABLE = ("idle", "mixed", "allocated", "completing", "planned", "reserved", "maint")
_GRANTED = "gpudiag has GPUs:"
_TELLING = f'echo "{_GRANTED} ${{SLURM_STEP_GPUS:-$SLURM_JOB_GPUS}}" >&2; exec "$@"'
# Of the variables that an allocation sets, these are the user's own choices.
_KEPT = (
    "SLURM_CONF",
    "SLURM_ACCOUNT",
    "SLURM_QOS",
    "SLURM_RESERVATION",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
)
_OF_THIS_HOST = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# srun reads these as options. salloc and sbatch set them for the whole job, where --gpus=4 is more
# than one node has, and --gpus-per-task=1 would show our single task one GPU.
_OF_A_STEP = (
    *("SLURM_GPUS", "SLURM_GPU_", "SLURM_GRES", "SLURM_TRES_", "SLURM_NTASKS_PER_"),
    *("SLURM_CPUS_PER_", "SRUN_CPUS_PER_", "SLURM_MEM_PER_GPU", "SLURM_DISTRIBUTION"),
    # These would send the report elsewhere, or put a number before each of its lines.
    *("SLURM_LABELIO", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR"),
)


@dataclass(frozen=True)
class _Node:
    name: str
    partition: str
    state: str
    gpus: int
    reason: str

    @property
    def obstacle(self) -> str | None:
        """The marks after a state: * for no answer, and others for power saving or a reboot."""
        if self.state.rstrip("~#!%$@^-+") in _USABLE:
            return None
        state = self.state.rstrip("*") + ", and not responding" * self.state.endswith("*")
        return f"Slurm has it as {state}" + f" ({self.reason})" * (self.reason != "none")


def gpu_count(resources: str) -> int:
    """From such as gpu:a100:4(S:0-1),gpu:v100:2,shard:16"""
    entries = re.sub(r"\([^)]*\)", "", resources).split(",")
    counts = (re.fullmatch(r"gpu(?::[^:]+)*?(?::(\d+))?", entry) for entry in entries)
    return sum(int(match[1] or 1) for match in counts if match)


async def _ask(*command: str) -> str:
    try:
        child = await Child.start(command)
    except OSError as error:
        raise NoFleet(
            f"{command[0]} cannot be run: {error.strerror}. Is this a Slurm cluster?"
        ) from error
    try:
        code = await asyncio.wait_for(child.finish(), _ASKING_S)
    except asyncio.TimeoutError as error:
        raise NoFleet(f"{command[0]} gave no answer in {_ASKING_S:g} s.") from error
    finally:
        child.send(signal.SIGKILL)
    if code or (child.err.strip() and not child.out):
        raise NoFleet(f"{command[0]} failed: {child.err.strip().rpartition(chr(10))[2]}")
    return child.out.decode(errors="replace")


class Slurm(Engine):
    def __init__(self, partition: str | None, nodelist: str | None, options: Sequence[str]) -> None:
        super().__init__()
        self._partition, self._nodelist, self._options = partition, nodelist, options
        self._allocation = None if partition else os.environ.get("SLURM_JOB_ID")
        self._name = f"gpudiag-{secrets.token_hex(4)}"
        self._children: dict[str, tuple[Child, _Node]] = {}

    async def _known(self) -> dict[str, _Node]:
        scope = f"--partition={self._partition}" if self._partition else "--all"
        text = await _ask("sinfo", scope, "--Node", "--noheader", "--format=%N|%P|%T|%G|%E")
        nodes: dict[str, _Node] = {}
        for line in text.splitlines():
            if len(fields := line.split("|", 4)) == 5:
                name, partition, state, resources, reason = fields
                if name not in nodes or partition.endswith("*"):  # the default one
                    nodes[name] = _Node(
                        name, partition.rstrip("*"), state, gpu_count(resources), reason
                    )
        return nodes

    async def _names(self, known: dict[str, _Node], only: Sequence[str] | None) -> list[str]:
        listed = self._nodelist or (
            os.environ.get("SLURM_JOB_NODELIST") if self._allocation else None
        )
        if only is not None and not self._nodelist:
            return list(only)
        if listed:
            names = (await _ask("scontrol", "show", "hostnames", "--", listed)).split()
        elif not self._partition:
            raise NoFleet("Give --partition or --nodelist, or run this in an allocation.")
        else:
            names = list(known)
        if not self._nodelist:  # a partition may have machines without a GPU too
            names = [n for n in names if n not in known or known[n].gpus] or names
        if not (set(names) & set(known)):
            raise NoFleet(f"Slurm has no node in {self._nodelist or self._partition or listed}.")
        return [name for name in dict.fromkeys(names) if only is None or name in only]

    async def run(self, order: Order, only: Sequence[str] | None) -> None:
        known = await self._known()
        self.planned(names := await self._names(known, only))
        waiting = []
        for name in names:
            where = f" in the partition {self._partition}" * bool(self._partition)
            obstacle = known[name].obstacle if name in known else f"Slurm has no such node{where}"
            # A node that is being drained still serves the job that it has.
            if obstacle and not (
                self._allocation and name in known and known[name].state == "draining"
            ):
                self.arrived(
                    not_tested(name, "unavailable" if name in known else "unknown-node", obstacle)
                )
            else:
                self.pending[name] = "its turn had not come"
                waiting.append(known[name])
        waiting.sort(key=lambda node: not node.state.startswith("idle"))
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files := min(most, 8 * AT_ONCE), most))
        turns = asyncio.Semaphore(max(1, min(AT_ONCE, files // 4 - 16)))
        try:
            await asyncio.gather(*(self._visit(node, order, turns) for node in waiting))
        finally:
            await self._take_back()

    def _srun(self, node: _Node, order: Order) -> list[str]:
        words = [
            "srun",
            f"--nodelist={node.name}",
            "--nodes=1",
            "--ntasks=1",
            "--ntasks-per-node=1",
        ]
        words += [f"--job-name={self._name}", "--cpu-bind=none", "--mpi=none", "--input=none"]
        if self._allocation:
            words += ["--overlap"]  # which also gives the step all that the job has on the node
        else:
            words += ["--exclusive", "--mem=0", f"--partition={node.partition}"]
            words += [f"--time={math.ceil(order.seconds_left / 60) + 1}"]
            words += [f"--gres=gpu:{node.gpus}"] * bool(node.gpus)
        return [*words, *self._options, "/bin/sh", "-c", _TELLING, "sh", *order.command()]

    def _environment(self) -> dict[str, str]:
        """This process's variables, without those that would shape the step on another node."""
        in_another_job = not self._allocation and "SLURM_JOB_ID" in os.environ
        stale = (*_OF_THIS_HOST, *(("SLURM_", "SRUN_") if in_another_job else _OF_A_STEP))
        kept = (n for n in os.environ if n.startswith(_KEPT) or not n.startswith(stale))
        return {name: os.environ[name] for name in kept}

    async def _visit(self, node: _Node, order: Order, turns: asyncio.Semaphore) -> None:
        async with turns:
            try:
                child = await Child.start(self._srun(node, order), self._environment())
            except OSError as error:
                self.arrived(
                    not_tested(node.name, "no-answer", f"srun cannot be run: {error.strerror}")
                )
                return
            self._children[node.name] = child, node
            code = await child.finish()
            del self._children[node.name]
            self.arrived(digest_of(node.name, self._answer(child, node, code)))

    def _answer(self, child: Child, node: _Node, code: int | None) -> Answer:
        told = re.search(rf"{_GRANTED} (\S*)\n", child.err)
        numbers = tuple(filter(None, told[1].split(","))) if told else ()
        # Where a node's GPUs are only counted, and are no files, Slurm gives no numbers.
        asked_for_all = not (self._allocation or re.search("gres|gpus", " ".join(self._options)))
        granted = None if asked_for_all and not numbers else numbers
        err = child.err.replace(told[0], "") if told else child.err
        return Answer(code, bytes(child.out), err, node.gpus, granted)

    async def _take_back(self) -> None:
        for name, (child, node) in self._children.items():
            started = _GRANTED in child.err
            said = excerpt.head(child.err.strip().partition("\n")[0], 200)
            waiting = "Slurm had not started it" + f" ({said})" * bool(said)
            self.pending[name] = "it was running" if started else waiting
            if child.out.endswith(b"\n}\n"):  # its report is whole, and only the end is missing
                self.arrived(digest_of(name, self._answer(child, node, None)))
            child.send(signal.SIGTERM)
        if self._children and not self._allocation:
            with contextlib.suppress(NoFleet, asyncio.TimeoutError):
                await asyncio.wait_for(_ask("scancel", f"--name={self._name}"), _CANCELLING_S)
        await Child.end([child for child, _ in self._children.values()], _CANCELLING_S)
