"""Options that several commands share."""

import functools
import math
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpudiag.cli.delivery import Delivery
from gpudiag.host.files import why_unwritable
from gpudiag.model.device import Backend
from gpudiag.probe.level import Level
from gpudiag.report.formats import FORMATS, for_extension

HANG_TIMEOUT = 30
LEAST_MEMORY = 1 << 20


def new_seed() -> int:
    return random.randrange(1_000_000)


def seconds(text: str | float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise click.BadParameter(f"{text!r} is not a number of seconds above 0.")
    return number


def size(text: str | int) -> int:
    """Parse a size such as 8G, 8GB or 8GiB. All units are powers of 1,024."""
    match = re.fullmatch(r"(?ai)\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])i?)?b?\s*", str(text))
    if not match:
        raise click.BadParameter(f"{text!r} is not a size, such as 512M or 8G.")
    nbytes = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
    if nbytes < LEAST_MEMORY:
        raise click.BadParameter(f"{text!r} is less than 1M, the minimum.")
    return nbytes


def _writable(ctx: click.Context, _param: click.Parameter, names: tuple[str, ...]) -> list[Path]:
    paths = [Path(name) for name in names]
    if "-" in names:
        raise click.BadParameter("the report is printed anyway; --format says in which form.")
    for path in paths:
        if not ctx.resilient_parsing and (reason := why_unwritable(path)):
            raise click.BadParameter(f"{str(path)!r} cannot be written: {reason}.")
    return paths


_format = click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    metavar="FORMAT",
    help=f"What is printed: {', '.join(FORMATS)}. [default: text]",
)
text_or_json = click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"]),
    default="text",
    help="What is printed. [default: text]",
)
_output = click.option(
    "-o",
    "--output",
    "outputs",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    callback=_writable,
    help="Also write the report here, as .txt, .json, .md, .xml, .html, .prom or .hosts. "
    "Can be repeated.",
)
_verbose = click.option(
    "-v", "--verbose", is_flag=True, help="Show every check, and the environment."
)
deadline = click.option(
    "--deadline", type=seconds, help="Stop after this long, with a partial report."
)
hang_timeout = click.option(
    "--hang-timeout",
    type=seconds,
    default=HANG_TIMEOUT,
    show_default=True,
    help="A driver call that takes this long has hung.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=new_seed,
    metavar="N",
    help="Repeat the inputs of an earlier run.",
)
level = click.option(
    "--level",
    type=click.Choice([level.value for level in Level]),
    default=Level.STANDARD.value,
    show_default=True,
    help="How thorough to be. gate takes seconds, and is safe beside a running job; deep takes "
    "minutes.",
)
expect_gpus = click.option(
    "--expect-gpus", type=click.IntRange(min=0), metavar="N", help="Fail if fewer GPUs are visible."
)
duration = click.option(
    "--duration",
    type=seconds,
    help="Keep each idle GPU under a verified load for this long. [default: 60, at deep only]",
)
backend = click.option(
    "--backend", type=click.Choice([each.value for each in Backend]), help="Use only this API."
)
one_device = click.option("--device", metavar="ID|UUID", help="Use this device, such as opencl:1.")
devices = click.option(
    "--device",
    "devices",
    metavar="ID|UUID",
    multiple=True,
    help="Check only this device, such as cuda:0. Can be repeated.",
)
allow_cpu = click.option(
    "--allow-cpu", is_flag=True, help="With no GPU, let a run on the CPU count as complete."
)
max_memory = click.option(
    "--max-memory", type=size, help="Test no more of each device's memory than this, such as 8G."
)
strict = click.option("--strict", is_flag=True, help="A warning fails the run.")
no_redact = click.option(
    "--no-redact", is_flag=True, help="Keep names, home paths, addresses and GPU UUIDs."
)


def delivery(command: Callable[..., int], redaction: Any = no_redact) -> Callable[..., int]:
    """Adds --format, -o, --no-redact and -v, and hands them over as one `delivery`."""

    @functools.wraps(command)
    def bundled(
        *,
        format_name: str | None,
        outputs: list[Path],
        verbose: bool,
        no_redact: bool,
        **rest: object,
    ) -> int:
        for path in outputs:
            if not (format_name or for_extension(path.suffix)):
                known = ", ".join(ending for endings in FORMATS.values() for ending in endings)
                raise click.UsageError(
                    f"{str(path)!r} must end in one of {known}; or give --format."
                )
        return command(delivery=Delivery(format_name, outputs, verbose, no_redact), **rest)

    return _format(_output(redaction(_verbose(bundled))))  # type: ignore[no-any-return]


def delivery_with_names(command: Callable[..., int]) -> Callable[..., int]:
    """Like `delivery`, but unredacted by default: a fleet's report must name its nodes."""
    choice = click.option(
        "--no-redact/--redact",
        default=True,
        help="Keep or hide names, home paths, addresses and GPU UUIDs. [default: keep]",
    )
    return delivery(command, choice)
