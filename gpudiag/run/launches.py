"""Turn the program's record of a launch into one that can be replayed and handed over."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from gpudiag.host import identity
from gpudiag.launch.record import BadLaunch, Launch
from gpudiag.recording.records import LaunchRecord, Place
from gpudiag.replay import cuda_names, parameters, sources
from gpudiag.report.encoding import to_text
from gpudiag.report.redact import without_homes

_INCLUDE = re.compile(r"""(?:^|\s)-I\s*("[^"]*"|\S+)""")
_TRIPLE_QUOTES = re.compile(r"""(["'])\1\1""")


def launch_of(record: LaunchRecord, place: Place | None) -> Launch:
    launch = record.launch
    if launch.is_cuda:
        return _with_declared_parameters(launch, None if record.library else place)
    return _self_contained(launch, record.folder)


def _with_declared_parameters(launch: Launch, place: Place | None) -> Launch:
    """A cubin has no names. But the file that launches a kernel often holds its source."""
    text = ""
    with contextlib.suppress(BadLaunch):
        text = to_text(sources.read(place[0])) if place and Path(place[0]).is_file() else ""
    sizes = [len(argument.bytes) // 2 for argument in launch.arguments]
    text = _TRIPLE_QUOTES.sub(";", text)  # in Python, they end what stands before a kernel
    declared = cuda_names.parameters(text, launch.kernel, sizes)
    try:
        parameters.check_arguments(launch, declared)
    except BadLaunch:  # that declaration is of something else
        return launch
    return parameters.with_parameters(launch, declared)


def _self_contained(launch: Launch, folder: str) -> Launch:
    """Put the user's headers into OpenCL source, so that it needs no folder of theirs."""
    source = launch.source.encode(errors="replace").decode()
    named = [each.strip('"') for each in _INCLUDE.findall(launch.options)]
    folders = list(filter(os.path.isdir, (os.path.join(folder, each) for each in (*named, ""))))
    if re.search(r"#\s*include", source):
        with contextlib.suppress(BadLaunch):
            source = sources.with_headers(source, os.path.join(folder, "kernel.cl"), folders)
    options = _INCLUDE.sub("", launch.options).strip()
    if not re.search(r"#\s*include\s+\w", source):  # or a macro names a header, by its real path
        options = without_homes(options, identity.private(os.environ))
    return replace(launch, source=source, options=options)
