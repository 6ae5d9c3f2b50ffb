import json
import sys
import textwrap

import pytest

from tests.support.product import VALIDATOR, Done


class Watched(Done):
    @property
    def report(self):
        VALIDATOR.validate(report := json.loads(self.file.read_text()))
        return report

    def finding(self, check="run.fence"):
        return self.result(check)["findings"][0]

    @property
    def cause(self):
        return self.result("run.command")["metrics"].get("cause")


@pytest.fixture
def watch(gpudiag):
    """Runs Python text, or a list of words. A line that ends in `# NAME` is found by `line`."""

    def run(program, *options, env=None, **popen):
        if isinstance(program, str):
            (gpudiag.folder / "program.py").write_text(textwrap.dedent(program))
            program = [sys.executable, "program.py"]
        words = "run", "--no-redact", "-o", "report.json", *options, "--", *program
        code, *written = gpudiag.run(*words, env=env, **popen)
        out, err = (text.decode(errors="replace") for text in written)
        assert "gpudiag itself failed" not in err
        assert "Exception ignored" not in err
        done = Watched(code, out, err)
        done.file = gpudiag.folder / "report.json"
        return done

    def line(name):
        lines = (path := gpudiag.folder / "program.py").read_text().splitlines()
        (number,) = (n for n, text in enumerate(lines, 1) if text.endswith(f"# {name}"))
        return f"{path}:{number}"

    run.line = line
    return run
