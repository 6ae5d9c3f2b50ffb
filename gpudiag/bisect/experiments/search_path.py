"""Narrow a variable such as LD_LIBRARY_PATH down to its entry, and a folder down to its file."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpudiag.bisect.experiment import Experiment, listed
from gpudiag.bisect.runs import Setup
from gpudiag.host import loader
from gpudiag.model.result import Blame, Finding


def _with(setup: Setup, name: str, entries: Sequence[str]) -> Setup:
    environ = {key: value for key, value in setup.environ.items() if key != name}
    return replace(setup, environ=environ | ({name: os.pathsep.join(entries)} if entries else {}))


class PathEntries(Experiment):
    change = "fewer entries in a path"

    def __init__(self, failing: Setup, name: str, good_value: str, scratch: Path) -> None:
        self._failing, self._name, self._scratch = failing, name, scratch
        ours = failing.environ[name].split(os.pathsep)
        theirs = good_value.split(os.pathsep) if good_value else []
        self._entries = list(dict.fromkeys(ours + theirs))
        self.suspects = [entry for entry in self._entries if entry not in theirs]

    def setup(self, kept: Sequence[str]) -> Setup:
        entries = [each for each in self._entries if each in kept or each not in self.suspects]
        return _with(self._failing, self._name, entries)

    def finer(self, culprits: Sequence[str]) -> Experiment | None:
        folder = os.path.join(self._failing.folder, culprits[0])
        if culprits[1:] or not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
            return None
        return FolderFiles(self.setup(culprits), self._name, culprits[0], self._scratch / "links")

    def finding(self, culprits: Sequence[str]) -> Finding:
        entries = listed([entry or "an empty entry" for entry in culprits])
        message = f"The failure depends on {entries} being in {self._name}."
        action = f"Take {entries} out of {self._name}."
        return Finding("depends-on-environment", Blame.SETUP, message, action, self._name)


class FolderFiles(Experiment):
    """A folder of links to some of the files stands in for the folder."""

    change = "fewer files in a folder"

    def __init__(self, failing: Setup, name: str, entry: str, links: Path) -> None:
        self._failing, self._name, self._entry, self._links = failing, name, entry, links
        self._folder = Path(failing.folder, entry)
        self.suspects = sorted(os.listdir(self._folder))

    def setup(self, kept: Sequence[str]) -> Setup:
        shutil.rmtree(self._links, ignore_errors=True)
        self._links.mkdir()
        for name in kept:
            (self._links / name).symlink_to(self._folder / name)
        entries = self._failing.environ[self._name].split(os.pathsep)
        swapped = [str(self._links) if each == self._entry else each for each in entries]
        return _with(self._failing, self._name, swapped)

    def _hidden_by(self, name: str) -> str | None:
        """Return the file that is found where this folder has none of that name."""
        environ = self.setup(()).environ
        if self._name == "LD_LIBRARY_PATH":
            return loader.resolve(sys.executable, [name], environ).get(name)
        paths = (Path(self._failing.folder, e, name) for e in environ[self._name].split(os.pathsep))
        return next((str(path) for path in paths if path.exists()), None)

    def finding(self, culprits: Sequence[str]) -> Finding:
        paths = [str(self._folder / name) for name in culprits]
        hides = f" It hides {hidden}." if (hidden := self._hidden_by(culprits[0])) else ""
        message = f"The failure depends on {listed(paths)}, found through {self._name}.{hides}"
        action = f"Take {self._entry or 'the empty entry'} out of {self._name}."
        traits = " ".join((self._name, *culprits))
        return Finding("depends-on-environment", Blame.SETUP, message, action, traits, paths[0])
