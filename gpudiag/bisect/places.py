"""The variables and the working folder of a place where the command works."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpudiag.host import process_tree

_ASSIGNMENT = re.compile(r"(?m)^(?:[A-Za-z_][\w.-]*|BASH_FUNC_\S+%%)=")


class BadPlace(Exception):
    """The message says why the place cannot be used."""


@dataclass(frozen=True)
class GoodPlace:
    environ: Mapping[str, str]
    folder: str | None


def of_a_file(path: Path) -> GoodPlace:
    """Read the output of `env` or `env -0`."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise BadPlace(f"{path} cannot be read: {error.strerror}.") from error
    if not _ASSIGNMENT.match(text := text.lstrip()):
        raise BadPlace(
            f"{path} does not start with NAME=VALUE in UTF-8. Make it with `env -0 > FILE`, "
            "where the command works."
        )
    if "\0" not in text:  # a line that is no assignment belongs to the value above it
        text = re.sub(rf"\n\s*(?={_ASSIGNMENT.pattern.removeprefix('(?m)^')}|\Z)", "\0", text)
    environ = process_tree.variables(text.encode(errors="surrogateescape"))
    return GoodPlace(environ, environ.get("PWD"))


def of_a_process(pid: int) -> GoodPlace:
    try:
        environ = process_tree.variables(Path(f"/proc/{pid}/environ").read_bytes())
        return GoodPlace(environ, os.readlink(f"/proc/{pid}/cwd"))
    except FileNotFoundError as error:
        raise BadPlace(f"There is no process {pid}.") from error
    except OSError as error:
        raise BadPlace(f"Process {pid} cannot be read: {error.strerror}.") from error
