"""`gpudiag repro list`, `run` and `export`."""

import json
from pathlib import Path

import click

from gpudiag.cli import options, running, terminal
from gpudiag.cli.delivery import Delivery
from gpudiag.engine.request import Request
from gpudiag.host.files import write_atomically
from gpudiag.model.device import Backend
from gpudiag.model.wording import did_you_mean
from gpudiag.replay.repros import Repro, ReproTask, catalogue
from gpudiag.report.page import Page, printable


def _known(ctx: click.Context, _param: click.Parameter, name: str) -> Repro | None:
    if name not in (repros := catalogue()) and not ctx.resilient_parsing:
        hint = did_you_mean(name, repros)
        raise click.UsageError(
            f"There is no reproducer {name!r}.{hint} `gpudiag repro list` shows them."
        )
    return repros.get(name)


def _complete(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    return [name for name in catalogue() if name.startswith(typed)]


_name = click.argument("repro", metavar="NAME", callback=_known, shell_complete=_complete)


@click.group("repro")
def command() -> None:
    """Known failures as small standalone scripts, each with its fix."""


@command.command("list")
@options.text_or_json
def list_repros(format_name: str) -> int:
    """Show the reproducers."""
    page, repros = Page(terminal.look()), catalogue().values()
    for repro in repros:
        apis = ", ".join(Backend(api).label for api in repro.shown)
        page.add(repro.title, lead=f"{repro.name:<18}{apis:<14}")
    listed = [{"name": r.name, "title": r.title, "backends": list(r.shown)} for r in repros]
    text = json.dumps({"repros": listed}, indent=2) + "\n" if format_name == "json" else str(page)
    return terminal.finish(text)


@command.command(short_help="Run a reproducer, and explain its failure and its fix.")
@_name
@click.option("--fixed", is_flag=True, help="Run the fixed program in place of the faulty one.")
@options.backend
@options.one_device
@options.deadline
@options.delivery
def run(
    *,
    repro: Repro,
    fixed: bool,
    backend: str | None,
    device: str | None,
    deadline: float | None,
    delivery: Delivery,
) -> int:
    """Run a reproducer, and show what was expected, what happened, why, and the diff to the fix.

    On CUDA, illegal-access and stream-sync fault the GPU, which logs an Xid.

    Exit codes: 0 the failure did not show, 1 it showed, 2 wrong usage, 3 it cannot run here.
    """
    only = next(iter(repro.shown)) if len(repro.shown) == 1 and not device else None
    request = Request(
        command=running.command_line(),
        checks=(),
        task=ReproTask(repro, fixed=fixed),
        seed=0,
        hang_timeout=options.HANG_TIMEOUT,
        deadline=deadline,
        backend=Backend(api) if (api := backend or only) else None,
        devices=(device,) if device else (),
    )
    return running.run(request, delivery)


@command.command()
@_name
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.text_or_json
def export(repro: Repro, folder: Path, format_name: str) -> int:
    """Write a reproducer's scripts into DIR. A file that you have changed is never overwritten."""
    files = {folder / repro.file(api).name: repro.file(api).read_bytes() for api in repro.shown}
    try:
        for path, data in files.items():
            if path.exists() and path.read_bytes() != data:
                raise click.UsageError(
                    f"{str(path)!r} exists, and differs; move it, or choose another DIR."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            write_atomically(path, data)
    except OSError as error:
        raise click.UsageError(f"{str(folder)!r} cannot be written: {error.strerror}.") from error
    names = list(map(str, files))
    if format_name == "json":
        return terminal.finish(json.dumps({"files": names}) + "\n")
    return terminal.finish("\n".join(map(printable, names)) + "\n")
