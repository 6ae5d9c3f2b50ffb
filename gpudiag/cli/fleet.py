"""`gpudiag fleet`."""

import shlex
import sys
import time
from dataclasses import replace
from signal import Signals
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpudiag.cli import options, running, terminal
from gpudiag.cli import patterns as naming
from gpudiag.cli.delivery import Delivery
from gpudiag.cli.exit_codes import SIGNAL_BASE, BadInput
from gpudiag.cli.report import load
from gpudiag.fleet.files import add_files
from gpudiag.fleet.merge import Merger
from gpudiag.probe.level import Level
from gpudiag.report import suspects
from gpudiag.report.page import printable

if TYPE_CHECKING:
    from gpudiag.fleet.scheduler import Engine, NodeJob

DEADLINES = {Level.GATE: 120.0, Level.STANDARD: 600.0, Level.DEEP: 3600.0}
_FOR_PAIRS_S = 600.0
_FOR_PAIRS_TOO = ("level", "max_memory", "seed", "hang_timeout")


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


@click.command("fleet")
@naming.argument
@click.option(
    "--engine",
    type=click.Choice(["slurm", "ray"]),
    default="slurm",
    show_default=True,
    help="The scheduler.",
)
@click.option("-p", "--partition", metavar="NAME", help="Slurm: check this partition.")
@click.option("-w", "--nodelist", metavar="LIST", help="Slurm: the nodes, such as 'gpu[01-16]'.")
@click.option(
    "--srun-option",
    "srun_options",
    metavar="OPTION",
    multiple=True,
    help="Slurm: pass this option to srun, such as --account=ops. Can be repeated.",
)
@click.option(
    "--address",
    metavar="ADDRESS",
    help="Ray: the cluster. [default: a running one, or a new local one]",
)
@click.option(
    "--rerun",
    type=click.Path(dir_okay=False, readable=False),
    metavar="FILE",
    help="Check only the suspect nodes of this report, and keep its other nodes.",
)
@click.option(
    "--gpudiag",
    "program",
    type=_words,
    metavar="COMMAND",
    help="How to start gpudiag on a node. [default: this Python, or else `gpudiag`]",
)
@click.option(
    "--collective",
    is_flag=True,
    help="Then run NCCL between pairs of the nodes that passed, to find a bad node or link.",
)
@options.level
@options.backend
@options.allow_cpu
@options.expect_gpus
@options.max_memory
@options.duration
@options.seed
@options.strict
@click.option(
    "--deadline",
    type=options.seconds,
    help="Time limit for the whole run. [default: 120, 600 or 3600 by level, plus --duration, plus "
    "600 with --collective]",
)
@click.option(
    "--hang-timeout",
    type=options.seconds,
    help="A driver call or a collective that takes this long has hung. [default: each node's own]",
)
@options.delivery_with_names
def command(
    *,
    patterns: tuple[str, ...],
    engine: str,
    partition: str | None,
    nodelist: str | None,
    srun_options: tuple[str, ...],
    address: str | None,
    rerun: str | None,
    program: tuple[str, ...] | None,
    collective: bool,
    deadline: float | None,
    delivery: Delivery,
    **for_check: Any,
) -> int:
    """Run `gpudiag check` once on each node of a cluster, and say which nodes to drain.

    With Slurm, give --partition or --nodelist, or run it in an allocation. It drains nothing.

    Exit codes: 0 pass or warn, 1 a node failed, 2 wrong usage or no scheduler, 3 incomplete.
    """
    if sys.platform != "linux":
        raise running.Unsupported("This runs on Linux only.")
    for_slurm = partition or nodelist or srun_options
    merger, only, line = Merger(), None, running.command_line()
    if rerun:
        add_files(merger, [rerun])
        if not merger.has_nodes:
            raise BadInput(printable(merger.gaps[0]))
        only = suspects.suspects(merger.report(()))
        if not only:
            terminal.complain(printable(f"{rerun} has no suspect node, so none is checked."))
        earlier = _earlier_options(rerun)  # never take an option that starts a program from a file
        taken = {name: earlier[name] for name in for_check if name in earlier and _is_unset(name)}
        for_check |= taken
        if earlier.get("collective") and not collective:
            collective, line = True, (*line, "--collective")
        if earlier.get("engine") == "ray" and _is_unset("engine") and not for_slurm:
            engine, line = "ray", (*line, "--engine=ray")
            if earlier.get("address") not in (None, "local") and not address:
                address, line = "auto", (*line, "--address=auto")  # never a host named in a file
        inherited = () if patterns else earlier.get("patterns", ())
        line, patterns = (*line, *_as_options(taken), *inherited), patterns or inherited
    if for_slurm if engine == "ray" else address:
        raise click.UsageError(
            "--partition, --nodelist and --srun-option do not apply to --engine ray."
            if engine == "ray"
            else "--address needs --engine ray."
        )
    level, duration = Level(for_check["level"]), for_check["duration"] or 0
    naming.select_checks((), patterns, level, provoke=False, duration=duration, deadline=deadline)
    from gpudiag.fleet.ray import Ray
    from gpudiag.fleet.scheduler import NodeJob
    from gpudiag.fleet.slurm import Slurm

    until = time.monotonic() + (deadline or DEADLINES[level] + duration + collective * _FOR_PAIRS_S)
    job = NodeJob((*_as_options(for_check), "--", *patterns), program or (), until)
    chosen = Ray(address) if engine == "ray" else Slurm(partition, nodelist, srun_options)
    shared = _as_options({name: for_check[name] for name in _FOR_PAIRS_TOO})
    in_pairs = (
        replace(job, arguments=(*shared, "--backend=cuda", "link.collective"))
        if collective
        else None
    )
    stopped_by = _run(chosen, job, in_pairs, only, merger) if only != [] else None
    report = merger.report(line, for_check["seed"])
    return running.exit_code(report, stopped_by, delivered=delivery.deliver(report))


def _as_options(values: dict[str, Any]) -> list[str]:
    """Turn parameter values back into command-line options."""
    flags = {f"--{name.replace('_', '-')}": value for name, value in values.items()}
    given = {flag: v for flag, v in flags.items() if v is not None and v is not False}
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]


def _is_unset(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return name != "seed" and source is ParameterSource.DEFAULT


def _earlier_options(file: str) -> dict[str, Any]:
    """Return the options given to the run that made `file`. Take none that names a program."""
    if (words := load(file).command)[1:2] != ("fleet",):
        return {}
    earlier = command.make_context("fleet", list(words[2:]), resilient_parsing=True)
    source = earlier.get_parameter_source
    given = (name for name in earlier.params if source(name) is ParameterSource.COMMANDLINE)
    return {name: earlier.params[name] for name in given if earlier.params[name] is not None}


def _run(
    engine: "Engine",
    job: "NodeJob",
    in_pairs: "NodeJob | None",
    only: list[str] | None,
    merger: Merger,
) -> Signals | None:
    import asyncio

    from gpudiag.cli.progress import fleet_progress
    from gpudiag.engine.interruption import Interruption
    from gpudiag.fleet.pairs import PairRounds, members
    from gpudiag.fleet.run import FleetRun
    from gpudiag.fleet.scheduler import SchedulerError

    interruption = Interruption()
    try:
        with fleet_progress() as progress:
            asyncio.run(FleetRun(engine, merger, progress).run(job, only, interruption))
            if in_pairs:
                rounds = PairRounds(engine, in_pairs, progress, terminal.complain, interruption)
                asyncio.run(rounds.run(members(merger, only)))
    except SchedulerError as error:
        if interruption.signal:
            raise click.exceptions.Exit(SIGNAL_BASE + interruption.signal) from error
        raise BadInput(printable(str(error))) from error
    return interruption.signal
