"""The checks that a command line can name: gpudiag's own, and those of plugins."""

from collections.abc import Sequence

import click

from gpudiag.checks.catalogue import CATALOGUE
from gpudiag.checks.selection import BadPattern, select
from gpudiag.probe import plugins
from gpudiag.probe.declaration import Check
from gpudiag.probe.level import Level


def _complete(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    names = dict.fromkeys(name for check in CATALOGUE for name in (check.family, check.name))
    return [name for name in names if name.startswith(typed)]


def _extended(ctx: click.Context, _param: object, files: tuple[str, ...]) -> tuple[Check, ...]:
    try:
        return CATALOGUE if ctx.resilient_parsing else plugins.extend(CATALOGUE, files)
    except plugins.BadPlugin as error:
        raise click.UsageError(str(error)) from error


argument = click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=_complete)
plugin = click.option(
    "--plugin",
    "catalogue",
    metavar="FILE.py",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    callback=_extended,
    help="Add the checks of this file. Can be repeated.",
)


def select_checks(
    catalogue: Sequence[Check],
    patterns: Sequence[str],
    level: Level,
    *,
    provoke: bool,
    duration: float | None,
    deadline: float | None,
) -> tuple[Check, ...]:
    """Select the checks to run. Raises UsageError."""
    if duration and deadline and duration >= deadline:
        raise click.UsageError("--deadline would stop the run before --duration is over.")
    try:
        return select(catalogue, patterns, level, provoke=provoke, timed=bool(duration))
    except BadPattern as error:
        raise click.UsageError(str(error)) from error
