"""The real command line, in a process of its own, with a home and a temporary folder of its own."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jsonschema

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "gpudiag/report/report.schema.json").read_text())


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def report(self):
        assert self.out, self.err
        report = json.loads(self.out)
        jsonschema.validate(report, SCHEMA)
        return report

    def result(self, check):
        (found,) = [result for result in self.report["results"] if result["check"] == check]
        return found

    @property
    def words(self):
        """All output, with the wrapping undone."""
        return " ".join((self.out + self.err).split())


class Product:
    def __init__(self, folder, environ):
        self.folder, self.home, self.tmp = folder, folder / "home", folder / "tmp"
        self.home.mkdir()
        self.tmp.mkdir()
        self.environ = {**environ, "HOME": str(self.home), "TMPDIR": str(self.tmp)}
        self.package = ROOT

    def start(self, *args, env=None, **popen):
        environ = {**self.environ, **(env or {})}
        environ["PYTHONPATH"] = ":".join(
            filter(None, (str(self.package), environ.get("PYTHONPATH")))
        )
        return subprocess.Popen(
            [sys.executable, "-m", "gpudiag", *map(str, args)],
            env={name: str(value) for name, value in environ.items() if value is not None},
            **{"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
        )

    def finish(self, process):
        try:
            out, err = (text.decode() if text else "" for text in process.communicate(timeout=300))
        finally:
            process.kill()
        assert "Traceback" not in err
        return Done(process.returncode, out, err)

    def __call__(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def check(self, *args, **options):
        return self("check", "--allow-cpu", "--seed", 1, "--format", "json", *args, **options)

    def damage(self, file, old, new):
        """From now on, run a copy of the package in which `file` is edited."""
        if self.package == ROOT:
            self.package = self.folder / "copy"
            shutil.copytree(ROOT / "gpudiag", self.package / "gpudiag")
        path = self.package / "gpudiag" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
