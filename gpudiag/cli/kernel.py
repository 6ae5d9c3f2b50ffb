"""`gpudiag kernel`."""

import os
from pathlib import Path

import click

from gpudiag.cli import options, running
from gpudiag.cli.delivery import Delivery
from gpudiag.cli.exit_codes import BadInput
from gpudiag.engine.request import Request
from gpudiag.host.files import why_unwritable
from gpudiag.launch.record import BadLaunch
from gpudiag.replay.protocol import USUAL_TIMEOUT_S
from gpudiag.report.page import printable


@click.command("kernel")
@click.argument("file", type=click.Path())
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
    default=USUAL_TIMEOUT_S,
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

    FILE is a .cu, .ptx, .cubin or .cl file, a .toml file that describes the case, or a folder that
    `gpudiag run --capture` wrote. On an NVIDIA GPU, a kernel that reads out of bounds is made to
    fault a few times, and each fault logs an Xid.

    \b
    --arg 'float32[n*5]'      a buffer of seeded random values
    --arg 'int32[n]=zeros'    or =ones, =range, =empty, =0..n-1, =7, =@file.npy
    --arg int32=n             a scalar
    --arg 'local[1024]'       bytes of local, or dynamic shared, memory

    Exit codes: 0 no finding, 1 a finding, 2 wrong arguments or a compile error, 3 incomplete.
    """
    from gpudiag.kernel.spec import LaunchSpec, from_toml, named_values
    from gpudiag.kernel.subjects import Captured, Described
    from gpudiag.kernel.task import KernelTask

    try:
        spec = LaunchSpec(
            file, name, threads, grid, block, args, defines, includes, named_values(lets)
        )
        subject: Captured | Described
        if (path := Path(file)).is_dir() or path.name == "launch.json":
            if spec != LaunchSpec(file):
                raise BadLaunch(
                    "A capture has its own kernel, sizes and arguments. To change them, edit its "
                    "launch.json, or give its kernel's file in place of the folder."
                )
            subject = Captured(path if path.is_dir() else path.parent)
        else:
            spec = from_toml(file).overridden_by(spec) if path.suffix.lower() == ".toml" else spec
            subject = Described(spec, seed)
        task = KernelTask(subject, seed, timeout, deep, export)
        if export and (reason := why_unwritable(export)):
            raise BadLaunch(f"--export {export} cannot be written: {reason}.")
        launch = subject.launch(subject.largest)
        inputs = (file, launch.module, *(buffer.data for buffer in launch.buffers))
        if export and os.path.realpath(export) in map(os.path.realpath, filter(None, inputs)):
            raise BadLaunch(f"--export would overwrite {export}.")
        request = Request(
            command=running.command_line(),
            checks=(),
            task=task,
            seed=seed,
            hang_timeout=options.HANG_TIMEOUT + timeout,
            deadline=deadline,
            backend=task.backend,
            devices=(device,) if device else (),
        )
        return running.run(request, delivery)
    except BadLaunch as error:
        raise BadInput("\n".join(map(printable, str(error).expandtabs().split("\n")))) from error
