"""Starting a worker's process. This imports little, so that it can run before all else."""

import atexit
import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence

# The worker imports what the parent would, wherever either was started.
_BOOT = (
    "import gc, sys; gc.set_threshold(100_000); sys.path[:] = sys.argv[6:]; "
    "from gpudiag.workers.worker import main; "
    "main(*map(int, sys.argv[1:4]), *map(str.split, sys.argv[4:6]))"
)
_waiting: dict[str, "Spawned"] = {}


class Spawned:
    """A worker's process, and the parent's ends of its pipes."""

    def __init__(self, first: Sequence[str] = (), then: Sequence[str] = ()) -> None:
        (orders, self.orders), (self.answers, to_answers), (self.output, to_output) = (
            os.pipe() for _ in range(3)
        )
        numbers = map(str, (os.getpid(), orders, to_answers))
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *numbers, " ".join(first), " ".join(then), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=to_output,
                stderr=to_output,
                pass_fds=(orders, to_answers),
                start_new_session=True,
            )
        except OSError:
            _close(self.orders, self.answers, self.output)
            raise
        finally:
            _close(orders, to_answers, to_output)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def head_start(job: str, first: Sequence[str], then: Sequence[str] = ()) -> None:
    """Have a worker for `job` import its modules while the parent imports its own.

    It imports `first` for that job, and `then` for later ones, while the job waits for the driver.
    It touches no driver until it gets an order.
    """
    with contextlib.suppress(OSError):  # `spawn` tries again, and that error is reported
        _waiting[job] = Spawned(first, then)


def spawn(job: str) -> Spawned:
    return _waiting.pop(job, None) or Spawned()


@atexit.register
def _end_the_unused() -> None:
    for each in _waiting.values():
        each.process.kill()
        each.process.wait()
