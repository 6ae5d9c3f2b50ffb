"""`gpudiag check`."""

import os
import re
import shutil
from dataclasses import replace

import click
from click.core import ParameterSource

from gpudiag.cli import config, options, running, terminal
from gpudiag.cli import patterns as naming
from gpudiag.cli.delivery import Delivery
from gpudiag.cli.exit_codes import CONVENTIONS, BadInput
from gpudiag.engine.request import Request
from gpudiag.model.device import Backend
from gpudiag.model.report import Report
from gpudiag.probe.bench import Options, Partner
from gpudiag.probe.declaration import Check
from gpudiag.probe.level import Level
from gpudiag.report.page import printable


def _interpreter(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    if not (found := shutil.which(os.path.join(name, "bin/python")) or shutil.which(name)):
        raise click.BadParameter(f"{name!r} is neither a Python nor an environment that has one.")
    return os.path.abspath(found)


def _partner(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Partner | None:
    if text is None:
        return None
    found = re.fullmatch(r"(listen|connect)=\[?([\w.:%-]+)\]?:(\d{1,5})", text, re.ASCII)
    if not (found and 0 < int(found[3]) < 65536):
        raise click.BadParameter(f"{text!r} is not like listen=gpu01:29400 or connect=gpu01:29400.")
    return Partner(found[2], int(found[3]), found[1] == "listen")


@click.command("check")
@naming.argument
@options.level
@options.backend
@options.devices
@options.allow_cpu
@options.expect_gpus
@options.max_memory
@options.duration
@options.seed
@click.option(
    "--provoke",
    is_flag=True,
    help="Also fault the device on purpose. NVIDIA's driver logs an Xid for each fault, and "
    "cluster monitors may act on it.",
)
@click.option(
    "--python",
    metavar="PATH",
    callback=_interpreter,
    help="Check this Python or environment, with its cuBLAS, cuDNN and NCCL, in place of the "
    "active one. Findings about its packages then fail the run.",
)
@click.option(
    "--node-name",
    metavar="NAME",
    help="Use this in place of the host name in the report, as in a container.",
)
@click.option(
    "--baseline",
    metavar="REPORT",
    help="Warn of what has got worse since this report, or since a folder of them.",
)
@click.option(
    "--partner",
    callback=_partner,
    metavar="listen|connect=HOST:PORT",
    help="Run link.collective with another node's GPUs too. One node listens at its own HOST, the "
    "other connects to it, and both have the same --seed.",
)
@options.strict
@options.deadline
@options.hang_timeout
@click.option(
    "--exit-codes",
    type=click.Choice(list(CONVENTIONS)),
    default="default",
    help="The exit code convention. nagios and npd (node-problem-detector) also choose what is "
    "printed.",
)
@naming.plugin
@click.option(
    "--config",
    "site",
    metavar="FILE",
    is_eager=True,
    callback=config.apply,
    help="Defaults and accepted findings. [default: GPUDIAG_CONFIG, the nearest gpudiag.toml or "
    "pyproject.toml, or /etc/gpudiag.toml]",
)
@click.option(
    "--no-config",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=config.ignore,
    help="Read no configuration file.",
)
@options.delivery
def command(
    *,
    patterns: tuple[str, ...],
    level: str,
    backend: str | None,
    devices: tuple[str, ...],
    allow_cpu: bool,
    expect_gpus: int | None,
    max_memory: int | None,
    duration: float | None,
    seed: int,
    provoke: bool,
    baseline: str | None,
    partner: Partner | None,
    strict: bool,
    deadline: float | None,
    hang_timeout: float,
    python: str | None,
    node_name: str | None,
    exit_codes: str,
    added: tuple[Check, ...],
    site: config.Config,
    delivery: Delivery,
) -> int:
    """Run real kernels on every GPU, through CUDA and OpenCL, and give a verdict.

    PATTERN is a check, a family or a glob, as `gpudiag list` shows them.

    Exit codes: 0 pass or warn, 1 fail, 2 wrong usage, 3 incomplete.
    """
    source = click.get_current_context().get_parameter_source
    if level == Level.GATE and source("duration") is not ParameterSource.COMMANDLINE:
        duration = None  # a gate takes seconds, whatever the configuration says

    def select_checks() -> tuple[Check, ...]:
        checks = naming.select_checks(
            added, patterns, Level(level), provoke=provoke, duration=duration, deadline=deadline
        )
        if partner and not any(check.name == "link.collective" for check in checks):
            message = "--partner is for link.collective, which is not among these checks."
            raise click.UsageError(message)
        return checks

    if source("devices") is ParameterSource.COMMANDLINE is not source("backend"):
        backend = None  # the command line wins over the configuration
    request = Request(
        command=running.command_line(),
        checks=(),
        select_checks=select_checks,
        node=node_name,
        seed=seed,
        hang_timeout=hang_timeout,
        deadline=deadline,
        backend=Backend(backend) if backend else None,
        devices=devices,
        allow_cpu=allow_cpu,
        expect_gpus=expect_gpus,
        strict=strict,
        accepted=site.rules,
        config=site.path,
        options=Options(
            python=python,
            level=Level(level),
            max_memory=max_memory,
            duration=duration,
            partner=partner,
        ),
    )
    if baseline is None:
        return running.run(request, delivery, CONVENTIONS[exit_codes])
    from gpudiag.fleet.baseline import BadBaseline, Baseline

    review = Baseline(_earlier_checks(baseline), request.backends)
    try:
        return running.run(replace(request, review=review), delivery, CONVENTIONS[exit_codes])
    except BadBaseline as error:
        raise BadInput(printable(f"--baseline {baseline} {error}.")) from error


def _earlier_checks(name: str) -> list[Report]:
    from gpudiag.fleet.files import earlier_checks

    reports, left = earlier_checks(name)
    if not reports:
        raise BadInput(printable(f"--baseline {left[0] if left else f'{name} holds no report.'}"))
    for problem in left:
        terminal.complain(printable(f"Left out of the baseline: {problem}"))
    return reports
