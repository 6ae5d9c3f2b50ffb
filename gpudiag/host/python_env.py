"""The Python environment that the user's programs run in, which need not be gpudiag's own."""

import ast
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Works in any Python, and imports nothing that a file in the working folder could shadow.
_QUERY = "import sys; print(''); print((sys.executable, sys.version, sys.prefix, sys.path))"
_FRAMEWORKS = re.compile("torch|jaxlib|cupy.*|tensorflow.*")
TIMEOUT_S = 10


class Unusable(Exception):
    """The program cannot be run, or is not a Python interpreter."""


@dataclass(frozen=True)
class Package:
    version: str
    record: str  # its .dist-info folder

    @property
    def site(self) -> Path:
        return Path(self.record).parent


@dataclass(frozen=True)
class PythonEnv:
    executable: str
    version: str
    prefix: str
    packages: Mapping[str, Package]
    conda_packages: Mapping[str, str]


def active(environ: Mapping[str, str]) -> str:
    """Choose the activated Python; else ours, if it has a framework; else the one on PATH."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if environ.get(variable) and os.path.exists(python := f"{environ[variable]}/bin/python"):
            return python
    if any(map(_FRAMEWORKS.fullmatch, _packages(sys.path))):
        return sys.executable
    on_path = (shutil.which(name, path=environ.get("PATH", "")) for name in ("python", "python3"))
    return next(filter(None, on_path), sys.executable)


def inspect(python: str, environ: Mapping[str, str]) -> PythonEnv:
    return _inspect(python, tuple(environ.items()))


@functools.cache
def _inspect(python: str, environ: tuple[tuple[str, str], ...]) -> PythonEnv:
    try:
        command = [python, "-B", "-c", _QUERY]
        done = subprocess.run(command, env=dict(environ), capture_output=True, timeout=TIMEOUT_S)
        executable, version, prefix, path = ast.literal_eval(done.stdout.splitlines()[-1].decode())
    except OSError as error:
        raise Unusable(f"{python} cannot be run: {error.strerror}") from error
    except (subprocess.TimeoutExpired, IndexError, SyntaxError, TypeError, ValueError) as error:
        raise Unusable(f"{python} does not answer as a Python") from error
    conda = (name.rsplit("-", 2) for name in _names(f"{prefix}/conda-meta", ".json"))
    versions = {parts[0]: parts[1] for parts in conda if len(parts) == 3}
    return PythonEnv(executable, version.split()[0], prefix, _packages(path), versions)


def _names(folder: str, *endings: str) -> Iterator[str]:
    try:
        yield from (name for name in sorted(os.listdir(folder)) if name.endswith(endings))
    except OSError:
        return


def _packages(path: Sequence[str]) -> dict[str, Package]:
    """List packages from their .dist-info folder names, since reading the metadata is slow."""
    packages: dict[str, Package] = {}
    for folder in filter(None, path):
        for record in _names(folder, ".dist-info", ".egg-info"):
            name, version, *_ = *record.rpartition(".")[0].split("-"), ""
            key = re.sub("[_.]+", "-", name).lower()
            packages.setdefault(key, Package(version, os.path.join(folder, record)))
    return packages


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
