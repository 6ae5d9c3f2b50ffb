"""Starts the agent, then makes way for the sitecustomize that this one hides.

Every Python that the command starts reads this file, so its syntax suits the oldest.
"""

import os
import sys


def _start_agent(folder):  # type: (str) -> None
    from importlib import import_module
    from importlib.machinery import ModuleSpec

    package = type(sys)("_gpudiag")
    package.__path__ = [folder]
    package.__spec__ = ModuleSpec(package.__name__, None, is_package=True)
    sys.modules[package.__name__] = package
    import_module(package.__name__ + ".inject.python.start").start(os.environ["GPUDIAG_WATCH"])


def _boot():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    if sys.hexversion >= 0x03090000 and os.path.isdir(os.environ.get("GPUDIAG_WATCH", "")):
        _start_agent(os.path.abspath(os.path.join(here, "..", "..", "..")))
    this, ours = (
        sys.modules.pop("sitecustomize"),
        [e for e in sys.path if os.path.abspath(e) == here],
    )
    sys.path[:] = [entry for entry in sys.path if entry not in ours]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        sys.path[:0] = ours  # some programs make a child's PYTHONPATH from this


if __name__ == "sitecustomize":
    _boot()
