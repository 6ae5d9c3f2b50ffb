"""The checks that a command line can name: gpudiag's own, and those of plugins."""

from collections.abc import Sequence

import click

from gpudiag.checks.selection import BadPattern, select
from gpudiag.probe import plugins
from gpudiag.probe.declaration import Check
from gpudiag.probe.level import Level


def every_check(added: Sequence[Check] = ()) -> tuple[Check, ...]:
    """Return gpudiag's checks, and then those that plugins add. Raises UsageError."""
    from gpudiag.checks.catalogue import CATALOGUE

    names = [check.name for check in (*CATALOGUE, *added)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise click.UsageError(f"Two checks are called {twice}; rename the plugin's.")
    return (*CATALOGUE, *added)


def _complete(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    names = dict.fromkeys(name for check in every_check() for name in (check.family, check.name))
    return [name for name in names if name.startswith(typed)]


def _load(ctx: click.Context, _param: object, files: tuple[str, ...]) -> tuple[Check, ...]:
    try:
        return () if ctx.resilient_parsing else plugins.load(files)
    except plugins.BadPlugin as error:
        raise click.UsageError(str(error)) from error


argument = click.argument("patterns", metavar="[PATTERN]...", nargs=-1, shell_complete=_complete)
plugin = click.option(
    "--plugin",
    "added",
    metavar="FILE.py",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    callback=_load,
    help="Add the checks of this file. Can be repeated.",
)


def select_checks(
    added: Sequence[Check],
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
        return select(every_check(added), patterns, level, provoke=provoke, timed=bool(duration))
    except BadPattern as error:
        raise click.UsageError(str(error)) from error
