"""The real command line, in a process of its own, with a home and a temporary folder of its own."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jsonschema

from tests.support.fork_server import AT_START, LONGEST_S

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "gpudiag/report/report.schema.json").read_text())
VALIDATOR = jsonschema.validators.validator_for(SCHEMA)(SCHEMA)
VALIDATOR.check_schema(SCHEMA)


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def report(self):
        assert self.out, self.err
        report = json.loads(self.out)
        VALIDATOR.validate(report)
        return report

    def result(self, check):
        (found,) = [result for result in self.report["results"] if result["check"] == check]
        return found

    @property
    def words(self):
        """All output, with the wrapping undone."""
        return " ".join((self.out + self.err).split())


def _wait_for(process):
    try:
        out, err = process.communicate(timeout=LONGEST_S)
    finally:
        process.kill()
    return process.returncode, out or b"", err or b""


def _done(code, out, err):
    assert b"Traceback" not in err, err.decode()
    return Done(code, out.decode(), err.decode())


class Product:
    def __init__(self, folder, environ, fork_server=None):
        self.fork_server = fork_server
        self.folder, self.home, self.tmp = folder, folder / "home", folder / "tmp"
        self.home.mkdir()
        self.tmp.mkdir()
        self.environ = {**environ, "HOME": str(self.home), "TMPDIR": str(self.tmp)}
        self.package, self._edited = ROOT, []

    def share_compiled_kernels(self, folder):
        paths = str(ROOT / "tests/support/one_cache"), self.environ.get("PYTHONPATH")
        self.environ |= {"ONE_POCL_CACHE": str(folder), "PYTHONPATH": ":".join(filter(None, paths))}

    def _environment(self, changes, package):
        environ = {**self.environ, **(changes or {})}
        environ["PYTHONPATH"] = ":".join(filter(None, (str(package), environ.get("PYTHONPATH"))))
        return {name: str(value) for name, value in environ.items() if value is not None}

    def start(self, *args, env=None, **popen):
        return subprocess.Popen(
            [sys.executable, "-m", "gpudiag", *map(str, args)],
            env=self._environment(env, self.package),
            **{"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
        )

    def finish(self, process):
        return _done(*_wait_for(process))

    def run(self, *args, env=None, **popen):
        """Return the exit code, and the output and the errors as bytes."""
        environ = self._environment(env, ROOT)
        is_usual = not popen and all(str(self.folder) not in environ.get(v, "") for v in AT_START)
        if not (self.fork_server and is_usual):
            return _wait_for(self.start(*args, env=env, **popen))
        server, environ = self.fork_server(environ), self._environment(env, self.package)
        return server.run([*map(str, args)], environ, self.folder, self.package, self._edited)

    def __call__(self, *args, **options):
        return _done(*self.run(*args, **options))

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
        self._edited.append(file)
