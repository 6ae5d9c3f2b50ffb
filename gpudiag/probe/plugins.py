"""Loading a site's own checks, from files and from entry points."""

import contextlib
import glob
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from gpudiag.probe.declaration import Check

ENTRY_POINTS = "gpudiag.checks"


class BadPlugin(Exception):
    """A plugin cannot be used. The run stops, or it would pass without the plugin's checks."""


def import_file(path: str) -> ModuleType:
    """Import a plugin file, under the same module name in the parent and in a worker."""
    name = f"gpudiag_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, path)
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
        sys.modules[name], module.__file__ = module, path
        # Compile the source each time, so that no __pycache__ is left in the site's folder.
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    return sys.modules[name]


@contextlib.contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout may be for JSON alone
            yield
    except (Exception, SystemExit) as error:
        raise BadPlugin(
            f"The plugin {what} cannot be loaded: {type(error).__name__}: {error}"
        ) from error


def _checks_of(loaded: object) -> Sequence[Check]:
    checks = getattr(loaded, "CHECKS", loaded)
    if not (
        isinstance(checks, list | tuple) and checks and all(isinstance(c, Check) for c in checks)
    ):
        raise ValueError("CHECKS must be a list of what gpudiag.plugin.check returns")
    return checks


def _entry_points() -> Iterable[Any]:
    """importlib.metadata is slow among hundreds of packages: first see if any names our group."""
    for folder in sys.path:
        for file in glob.iglob("*-info/entry_points.txt", root_dir=folder or "."):
            with contextlib.suppress(OSError), open(os.path.join(folder, file), "rb") as opened:
                if ENTRY_POINTS.encode() in opened.read():
                    from importlib.metadata import entry_points

                    return entry_points(group=ENTRY_POINTS)
    return ()


def load(files: Sequence[str]) -> tuple[Check, ...]:
    """Return the checks of the installed plugins, and of these files."""
    checks: list[Check] = []
    for entry in _entry_points():
        with _loading(entry.value):
            checks += _checks_of(entry.load())
    for path in dict.fromkeys(map(os.path.abspath, files)):
        with _loading(path):
            checks += [replace(check, file=path) for check in _checks_of(import_file(path))]
    return tuple(checks)
