"""A process that frees nothing still exits cleanly."""

import ctypes

from gpudiag.checks.stages import Stages, all_right, prove
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Step


def probe(bench: Bench) -> Stages:
    context = bench.new_context()
    stages = prove(bench, context, "before exiting")
    live = context, context.alloc(1 << 20), context.new_stream().record()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(live))  # or Python would free them at exit
    return stages


CHECK = Check(
    "context.exit",
    "A process exits with a live context, module, buffer, stream and event, and its code is 0.",
    (Step(probe, exits=True),),
    all_right("exited cleanly with live resources"),
)
