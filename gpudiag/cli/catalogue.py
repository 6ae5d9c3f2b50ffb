"""`gpudiag list`."""

import json

import click

from gpudiag.checks.selection import BadPattern, matching
from gpudiag.cli import options, terminal
from gpudiag.cli import patterns as naming
from gpudiag.probe.declaration import Check, Scope
from gpudiag.report.page import Page


def runs_on(check: Check) -> str:
    if check.scope is Scope.HOST:
        return "host"
    return ", ".join(backend.label for backend in check.backends)


def _as_json(check: Check) -> dict[str, object]:
    return {
        "name": check.name,
        "family": check.family,
        "level": check.level,
        "scope": check.scope,
        "backends": () if check.scope is Scope.HOST else check.backends,
        "provokes": check.provokes,
        "purpose": check.purpose,
    }


@click.command("list")
@naming.argument
@naming.plugin
@options.text_or_json
def command(patterns: tuple[str, ...], added: tuple[Check, ...], format_name: str) -> int:
    """List the checks, each with its lowest level, its APIs and its purpose.

    PATTERN is a check, a family or a glob.
    """
    catalogue = naming.every_check(added)
    try:
        names = {c.name for pattern in patterns or ["*"] for c in matching(catalogue, pattern)}
    except BadPattern as error:
        raise click.UsageError(str(error)) from error
    checks = [check for check in catalogue if check.name in names]
    if format_name == "json":
        text = json.dumps({"checks": [_as_json(check) for check in checks]}, indent=2) + "\n"
    else:
        page, widest = Page(terminal.look()), max(map(len, names))
        for check in checks:
            level = "--provoke" if check.provokes else check.level
            page.add(runs_on(check), lead=f"{check.name:<{widest}}  {level:<11}")
            page.add(check.purpose, lead="    ")
        text = str(page)
    return terminal.finish(text)
