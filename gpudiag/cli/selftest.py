"""`gpudiag selftest`."""

import shlex

import click

from gpudiag.checks.selftest.catalogue import SELFTESTS
from gpudiag.cli import options, running
from gpudiag.cli.delivery import Delivery
from gpudiag.engine.request import Request
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Options
from gpudiag.report.summary import with_seed


@click.command("selftest")
@options.backend
@options.devices
@options.allow_cpu
@options.max_memory
@click.option(
    "--places",
    type=click.IntRange(1, 500),
    default=Options.places,
    show_default=True,
    metavar="N",
    help="Plant each memory, SM and copy fault at this many seeded places.",
)
@options.seed
@options.deadline
@options.hang_timeout
@options.delivery
def command(
    *,
    backend: str | None,
    devices: tuple[str, ...],
    allow_cpu: bool,
    max_memory: int | None,
    places: int,
    seed: int,
    deadline: float | None,
    hang_timeout: float,
    delivery: Delivery,
) -> int:
    """Prove that the detectors work on this machine, by planting faults beneath them.

    A pass means that the fault was caught and located. No Xid is provoked.

    Exit codes: 0 all were caught, 1 one was not, 2 wrong usage, 3 incomplete.
    """
    words = running.command_line()
    request = Request(
        command=words,
        checks=SELFTESTS,
        seed=seed,
        hang_timeout=hang_timeout,
        deadline=deadline,
        backend=Backend(backend) if backend else None,
        devices=devices,
        allow_cpu=allow_cpu,
        options=Options(max_memory=max_memory, places=places),
        rerun=shlex.join(with_seed(words, seed)),
    )
    return running.run(request, delivery)
