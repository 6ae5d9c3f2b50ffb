"""`gpudiag kernel`."""

import os
from pathlib import Path

import click

from gpudiag.cli import options, running
from gpudiag.cli.delivery import Delivery
from gpudiag.cli.exit_codes import BadInput
from gpudiag.engine.request import Request
from gpudiag.host.files import why_unwritable
from gpudiag.kernel import spec as recipes
from gpudiag.replay.case import BadCase, Case
from gpudiag.report.page import printable


@click.command("kernel")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--name", default="", metavar="KERNEL", help="As in the source; ns::k<float> works.")
@click.option("--global", "threads", default="", metavar="X[,Y,Z]", help="Threads in all.")
@click.option(
    "--local", "--block", "block", default="", metavar="X[,Y,Z]", help="Threads in a block."
)
@click.option("--grid", default="", metavar="X[,Y,Z]", help="Blocks, in place of --global.")
@click.option(
    "--arg", "args", multiple=True, metavar="SPEC", help="One for each parameter, in order."
)
@click.option(
    "--let",
    "lets",
    multiple=True,
    metavar="NAME=N|A..B",
    help="A name to use in sizes. A range is searched, and a failure shrunk.",
)
@click.option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("-I", "includes", multiple=True, metavar="DIR", help="Look for headers here.")
@click.option(
    "--export",
    type=click.Path(path_type=Path),
    metavar="FILE.py",
    help="Write the case as a standalone script, and run that to confirm it.",
)
@click.option("--deep", is_flag=True, help="Also run it under Oclgrind or compute-sanitizer.")
@click.option(
    "--timeout",
    type=options.seconds,
    default=Case.timeout,
    show_default=True,
    help="A launch that takes longer is a finding.",
)
@options.one_device
@options.seed
@options.deadline
@options.delivery
def command(
    *,
    file: str,
    name: str,
    threads: str,
    block: str,
    grid: str,
    args: tuple[str, ...],
    lets: tuple[str, ...],
    defines: tuple[str, ...],
    includes: tuple[str, ...],
    export: Path | None,
    deep: bool,
    timeout: float,
    device: str | None,
    seed: int,
    deadline: float | None,
    delivery: Delivery,
) -> int:
    """Run your kernel, and look for a bad launch, an overrun, a race and uninitialized reads.

    FILE is a .cu, .ptx, .cubin or .cl file, or a .toml file that describes the case. On an NVIDIA
    GPU, a kernel that reads out of bounds is made to fault a few times, and each fault logs an Xid.

    \b
    --arg 'float32[n*5]'      a buffer of seeded random values
    --arg 'int32[n]=zeros'    or =ones, =range, =empty, =0..n-1, =7, =@file.npy
    --arg int32=n             a scalar
    --arg 'local[1024]'       bytes of local, or dynamic shared, memory

    Exit codes: 0 no finding, 1 a finding, 2 wrong arguments or a compile error, 3 incomplete.
    """
    from gpudiag.kernel.task import KernelTask

    try:
        recipe = recipes.LaunchSpec(
            file, name, threads, grid, block, args, defines, includes, recipes.named_values(lets)
        )
        if file.lower().endswith(".toml"):
            recipe = recipes.from_toml(file).overridden_by(recipe)
        base = Case(recipe.program(), (1, 1, 1), None, 1, (), seed=seed, timeout=timeout)
        if export and (reason := why_unwritable(export)):
            raise BadCase(f"--export {export} cannot be written: {reason}.")
        if export and os.path.realpath(export) in map(os.path.realpath, (file, recipe.file)):
            raise BadCase(f"--export would overwrite {export}.")
        request = Request(
            command=running.command_line(),
            checks=(),
            task=KernelTask(recipe, base, deep, export),
            seed=seed,
            hang_timeout=options.HANG_TIMEOUT + timeout,
            deadline=deadline,
            backend=base.program.backend,
            devices=(device,) if device else (),
        )
        return running.run(request, delivery)
    except BadCase as error:
        raise BadInput("\n".join(map(printable, str(error).expandtabs().split("\n")))) from error
