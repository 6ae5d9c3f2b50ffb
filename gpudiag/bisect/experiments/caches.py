"""Give the command private kernel caches: empty at first, then with copies of the real entries."""

import contextlib
import os
import pwd
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpudiag.bisect.experiment import Experiment, listed
from gpudiag.bisect.runs import Setup
from gpudiag.host.caches import cuda_jit, cupy, pocl, pyopencl_binaries, scan, triton
from gpudiag.model.result import Blame, Finding

_CACHE_HOME, _INDUCTOR = "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"
_LAYOUTS = {
    "POCL_CACHE_DIR": pocl.LAYOUT,
    "CUDA_CACHE_PATH": cuda_jit.LAYOUT,
    "CUPY_CACHE_DIR": cupy.LAYOUT,
    "TRITON_CACHE_DIR": triton.LAYOUT,
    _CACHE_HOME: pyopencl_binaries.LAYOUT,  # which has no variable of its own
}
_MOST_BYTES = 1 << 30  # are copied for a run


def _roots(environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    for variable, layout in _LAYOUTS.items():
        yield from ((variable, place) for place in layout.places(environ))
    with contextlib.suppress(KeyError):  # of a user with no name
        user = environ.get("LOGNAME") or environ.get("USER") or pwd.getpwuid(os.getuid()).pw_name
        usual = Path(environ.get("TMPDIR") or "/tmp", f"torchinductor_{user}")
        yield _INDUCTOR, Path(environ.get(_INDUCTOR) or usual)


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())


class Caches(Experiment):
    change = "empty kernel caches"

    def __init__(self, failing: Setup, scratch: Path) -> None:
        self._failing, self._private = failing, scratch / "caches"
        places = ((name, Path(failing.folder, root)) for name, root in _roots(failing.environ))
        self._roots = {name: root for name, root in places if os.path.isdir(root)}
        self._variables: dict[str, str] = {}  # of each entry's cache
        found = []
        for variable, root in self._roots.items():
            for entry in root.glob("*/*") if variable == _INDUCTOR else scan.entries(root):
                with contextlib.suppress(OSError):
                    found.append((-entry.stat().st_mtime, _size(entry), str(entry), variable))
        room = _MOST_BYTES
        for _, nbytes, name, variable in sorted(found):  # the newest first
            if (room := room - nbytes) >= 0:
                self._variables[name] = variable
        self.suspects = list(self._variables)

    def _copy_of(self, variable: str) -> Path:
        return self._private / variable / ("pyopencl" if variable == _CACHE_HOME else "")

    def setup(self, kept: Sequence[str]) -> Setup:
        shutil.rmtree(self._private, ignore_errors=True)
        for variable, root in self._roots.items():
            self._copy_of(variable).mkdir(parents=True)
            # Other programs' caches, such as those of downloaded models, stay where they are.
            for other in root.parent.iterdir() if variable == _CACHE_HOME else ():
                if other != root:
                    (self._private / variable / other.name).symlink_to(other)
        for entry in map(Path, kept):
            root = self._roots[variable := self._variables[str(entry)]]
            index = [root / "index"] if variable == "CUDA_CACHE_PATH" else []
            for path in (entry, *index):
                _copy(path, self._copy_of(variable) / path.relative_to(root))
        private = {variable: str(self._private / variable) for variable in self._roots}
        return replace(self._failing, environ={**self._failing.environ, **private})

    def finding(self, culprits: Sequence[str]) -> Finding:
        what = "entries" if culprits[1:] else "entry"
        message = f"The failure depends on the kernel cache's {what} {listed(culprits)}."
        move = shlex.join(("mv", culprits[0], f"{self._roots[self._variables[culprits[0]]]}.aside"))
        action = f"Move it aside, so that it is built again: `{move}`."
        cache = self._variables[culprits[0]]
        return Finding("depends-on-cache", Blame.SETUP, message, action, cache, culprits[0])


def _copy(source: Path, target: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # its owner has removed it since
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target)
