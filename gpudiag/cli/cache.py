"""`gpudiag cache scan`."""

import os
import shlex

import click

from gpudiag.checks.cache import user
from gpudiag.cli import options, running
from gpudiag.cli.delivery import Delivery
from gpudiag.engine.request import Request
from gpudiag.probe.bench import Options


@click.group("cache")
def command() -> None:
    """Find damaged files in kernel caches."""


@command.command(short_help="Name each damaged file, and move it aside if asked.")
@click.argument(
    "folders", metavar="[DIR]...", nargs=-1, type=click.Path(exists=True, file_okay=False)
)
@click.option(
    "--quarantine",
    is_flag=True,
    help="Move damaged entries to a folder beside their cache. Nothing is deleted.",
)
@options.strict
@options.deadline
@options.hang_timeout
@options.delivery
def scan(
    *,
    folders: tuple[str, ...],
    quarantine: bool,
    strict: bool,
    deadline: float | None,
    hang_timeout: float,
    delivery: Delivery,
) -> int:
    """Name each damaged file in the CUDA JIT, PoCL, pyopencl, Triton and CuPy caches.

    It looks where those keep their caches, or under each DIR, and changes nothing unless
    --quarantine is given.

    Exit codes: 0 no damage, or only what heals itself or was moved aside, 1 damage that will break
    a program, 2 wrong usage, 3 incomplete.
    """
    absolute = tuple(map(os.path.abspath, folders))
    request = Request(
        command=running.command_line(),
        checks=(user.CHECK,),
        seed=0,
        hang_timeout=hang_timeout,
        deadline=deadline,
        strict=strict,
        lists_devices=False,
        options=Options(cache_folders=absolute, scan_in_full=True, quarantine=quarantine),
        rerun=shlex.join(("gpudiag", "cache", "scan", *absolute)),
    )
    return running.run(request, delivery)
