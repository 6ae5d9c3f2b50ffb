"""The entry point."""

import gc
import sys
from typing import NoReturn

from gpudiag.cli import INTERRUPTED
from gpudiag.host import ctrl_c

_SLOW_TO_IMPORT = [
    f"gpudiag.checks.{name}"
    for name in ("access.compaction", "launch.limits", "memory.patterns", "compute.units")
]


def _head_start(arguments: list[str]) -> None:
    """Start the first workers now, so that their imports overlap ours: most of a short run."""
    wants_help = "-h" in arguments or "--help" in arguments
    if arguments[:1] == ["check"] and sys.platform == "linux" and not wants_help:
        from gpudiag.workers.spawn import head_start

        probe, checks = "gpudiag.engine.listing_probe", "gpudiag.checks.catalogue"
        for_cuda = probe, "gpudiag.backends.cuda.context", "cuda.bindings.driver"
        head_start("setup.list-cuda", for_cuda, then=["numpy.random", *_SLOW_TO_IMPORT])
        head_start("setup.list-opencl", [probe, "gpudiag.backends.opencl.listing"])
        head_start("setup.list-nvml", [probe, "pynvml"], then=[checks])
        head_start("setup.driver", [checks])


def main() -> NoReturn:
    try:
        gc.set_threshold(100_000)  # imports make many objects, and no garbage
        _head_start(sys.argv[1:])
        from gpudiag.cli.group import run

        code = run()
    except KeyboardInterrupt:
        ctrl_c.note_if_in_the_foreground()
        code = INTERRUPTED
    ctrl_c.die_if_pressed()
    gc.freeze()  # skips a full garbage collection at exit
    sys.exit(code)
