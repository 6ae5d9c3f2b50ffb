"""The formats that a report can be written in."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from gpudiag.model.report import Report


@dataclass(frozen=True)
class Look:
    """The terminal's width and colour, and -v. Only the text format uses them."""

    width: int = 80
    color: bool = False
    verbose: bool = False


# name: the extensions that choose it
FORMATS = {
    "text": (".txt", ".log"),
    "json": (".json",),
    "markdown": (".md", ".markdown"),
    "junit": (".xml",),
    "html": (".html", ".htm"),
    "prometheus": (".prom",),
    "hostlist": (".hosts",),
    "github": (),
    "nagios": (),
    "npd": (),
}


def for_extension(extension: str) -> str | None:
    return next((name for name, known in FORMATS.items() if extension.lower() in known), None)


def render(report: Report, name: str, look: Look) -> str:
    module = importlib.import_module(f"gpudiag.report.as_{name}")
    renderer: Callable[[Report, Look], str] = module.render
    return renderer(report, look)
