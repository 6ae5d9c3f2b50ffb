"""The entry point."""

import gc
import sys
from typing import NoReturn

from gpudiag.host import ctrl_c


def _head_start(arguments: list[str]) -> None:
    """A short run is mostly Python's imports, and these can go on side by side."""
    if (
        arguments[:1] == ["check"]
        and sys.platform == "linux"
        and not {"-h", "--help"} & {*arguments}
    ):
        from gpudiag.workers.spawn import head_start

        head_start(
            "setup.list-cuda",
            "gpudiag.engine.listing_probe",
            "gpudiag.backends.cuda.context",
            "cuda.bindings.driver",
        )
        head_start(
            "setup.list-opencl", "gpudiag.engine.listing_probe", "gpudiag.backends.opencl.listing"
        )
        head_start("setup.list-nvml", "gpudiag.engine.listing_probe", "pynvml")
        head_start("setup.driver", "gpudiag.checks.catalogue")


def main() -> NoReturn:
    try:
        gc.set_threshold(100_000)  # imports make many objects, and no garbage
        _head_start(sys.argv[1:])
        from gpudiag.cli.group import run

        code = run()
    except KeyboardInterrupt:
        ctrl_c.note_if_in_the_foreground()
        code = 130
    ctrl_c.die_if_pressed()
    gc.freeze()  # or the exit would first look through all of them
    sys.exit(code)
