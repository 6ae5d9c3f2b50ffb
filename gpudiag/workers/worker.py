"""A worker: runs the probes that it is sent, until there are no more orders."""

import contextlib
import functools
import importlib
import json
import os
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Absent, Blocked, DriverError, Unavailable
from gpudiag.host import icds
from gpudiag.host.caches import private
from gpudiag.host.process import die_with_parent, forbid_core_dumps
from gpudiag.model.codec import decode, encode
from gpudiag.probe import plugins
from gpudiag.workers.protocol import (
    AT_EXIT,
    LEAVE,
    Answer,
    Breadcrumb,
    ErrorKind,
    Order,
    Raised,
    line,
)

_SET_VARIABLES = {
    "CUDA_LOG_FILE": "stderr",  # makes the driver explain its errors
    "PYOPENCL_NO_CACHE": "1",
    "OPENBLAS_NUM_THREADS": "1",  # numpy would start a thread for each core
}
_UNSET_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",  # would leave nothing asynchronous to check
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",  # can make a faulting kernel report success
    "PYOPENCL_BUILD_OPTIONS",
)


def main(parent: int, orders: int, answers: int, first: list[str], then: list[str]) -> None:
    die_with_parent()
    if os.getppid() != parent:  # the parent died before the line above took effect
        os._exit(1)
    forbid_core_dumps()
    for descriptor in (orders, answers):
        os.set_inheritable(descriptor, False)
    environ = dict(os.environ)
    for name in _UNSET_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(_SET_VARIABLES)
    _preload(first)
    importing = threading.Thread(target=_preload, args=(then,), daemon=True)
    if then:
        with contextlib.suppress(RuntimeError):  # the host allows no more threads
            importing.start()

    def send(message: bytes) -> None:
        data = memoryview(message)
        while data:
            data = data[os.write(answers, data) :]

    with open(orders, "rb") as lines:
        for number, text in enumerate(filter(bytes.strip, lines)):
            if text == LEAVE:
                os._exit(0)
            order = decode(Order, json.loads(text))
            if number == 0:
                _isolate(order)
            elif importing.is_alive():  # a later probe may import the same modules
                importing.join()
            breadcrumbs.start(lambda call, place: send(_breadcrumb(call, place)))
            send(line(_answer(order, environ)))
    send(_breadcrumb(AT_EXIT, ""))


def _preload(modules: list[str]) -> None:
    for module in modules:
        with contextlib.suppress(ImportError):  # the probe that needs it reports the error
            importlib.import_module(module)


@functools.lru_cache(16)  # a probe repeats a few calls thousands of times
def _breadcrumb(call: str, place: str) -> bytes:
    return line(Breadcrumb(call, place))


def _isolate(order: Order) -> None:
    os.environ.update(TMPDIR=order.bench.scratch, GPUDIAG_CACHE_DIR=order.own_cache)
    if order.bench.few_queues:
        # Setting up 8 hardware queues, the default, is half the cost of a CUDA context, and the
        # driver makes contexts one at a time. Checks that run streams side by side keep them.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    if order.bench.icd:
        icds.load_only(order.bench.icd)
    private.redirect(order.bench.caches)


def _answer(order: Order, environ: dict[str, str]) -> Answer:
    try:
        order.bench.folder.mkdir(parents=True, exist_ok=True)
        if order.bench.plugin:
            plugins.import_file(order.bench.plugin)
        module, _, function = order.probe.partition(":")
        probe: Callable[..., object] = getattr(importlib.import_module(module), function)
        value = encode(probe(replace(order.bench, environ=environ)))
        return Answer(json.loads(json.dumps(value)), None)  # so that bad keys fail here
    except Absent as error:
        raised = Raised(ErrorKind.ABSENT, error.name, str(error))
    except Blocked as error:
        raised = Raised(ErrorKind.BLOCKED, "", str(error))
    except DriverError as error:
        cause = ErrorKind.UNAVAILABLE if isinstance(error, Unavailable) else ErrorKind.DRIVER
        raised = Raised(cause, error.name, str(error))
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        raised = Raised(ErrorKind.BUG, type(error).__name__, f"{type(error).__name__}: {error}")
    return Answer(None, raised)
