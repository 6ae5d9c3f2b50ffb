"""What a site adds: its configuration, its own checks, and shell completion."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.product import ROOT

ACCEPT = '[[accept]]\ncode = "missing-gpu"\nreason = "The GPU is on order."\n'
JSON = "--format", "json"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("name", "head", "encoding"),
    [("gpudiag.toml", "", "utf-8-sig"), ("pyproject.toml", "[tool.gpudiag]\n", "utf-16")],
)
def test_defaults_are_found_above_and_the_command_line_wins(gpudiag, name, head, encoding):
    (gpudiag.folder / name).write_text(f'{head}checks = ["setup.shm"]\nexpect-gpus = 1', encoding)
    done = gpudiag("check", *JSON, cwd=gpudiag.tmp)
    assert (done.code, len(done.report["results"])) == (1, 2)
    assert done.report["nodes"][0]["environment"]["config"].endswith(name)
    assert gpudiag("check", "--expect-gpus", 0).code == 0
    assert gpudiag("check", "setup.shm", "--no-config").code == 0


def test_an_accepted_finding_stays_visible(gpudiag):
    (gpudiag.folder / "gpudiag.toml").write_text(ACCEPT)
    done = gpudiag("check", "setup.shm", "--expect-gpus", 1, "--strict")
    assert done.code == 0
    assert "ACCEPTED setup.gpu-count 0 GPUs visible" in done.words
    assert "Accepted: The GPU is on order." in done.words
    (gpudiag.folder / "gpudiag.toml").write_text(ACCEPT + 'check = "stream"')
    assert gpudiag("check", "setup.shm", "--expect-gpus", 1).code == 1


@pytest.mark.real_caches
def test_what_did_not_run_cannot_be_accepted(gpudiag):
    (gpudiag.folder / "gpudiag.toml").write_text(ACCEPT.replace("missing-gpu", "no-linker"))
    assert gpudiag.check("launch.atomics", env={"PATH": ""}).code == 3


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("level = gate", "not valid TOML"),
        ('level = "quick"', "gpudiag.toml: level: 'quick' is not one of"),
        ("expect-gpu = 1", "Did you mean expect-gpus?"),
        ('strict = "no"', "strict: expected bool"),
        ("deadline = -1", "above 0"),
        ("provoke = true", "has no key 'provoke'"),
        ('[[accept]]\ncode = "x"', "missing required field reason"),
        ('[[accept]]\nreason = "x"', "a code or fingerprint"),
        ("accept = 3", "must be a table"),
    ],
)
def test_a_bad_configuration_is_refused(gpudiag, text, says):
    (gpudiag.folder / "gpudiag.toml").write_text(text)
    done = gpudiag("check")
    assert done.code == 2
    assert says in done.words


def test_dotted_keys_in_pyproject_and_a_device_that_overrides_the_backend(gpudiag):
    (gpudiag.folder / "pyproject.toml").write_text('[tool]\ngpudiag.backend = "cuda"')
    assert gpudiag.check("launch.atomics").code == 3
    assert gpudiag.check("launch.atomics", "--device", "opencl:0").code == 0


def test_someone_elses_broken_pyproject_is_no_concern(gpudiag):
    (gpudiag.folder / "pyproject.toml").write_text("[project")
    assert gpudiag("check", "setup.shm").code == 0


def test_the_documented_configuration(gpudiag):
    (gpudiag.folder / "site.toml").write_text(example("configuration.md", "toml"))
    done = gpudiag("check", "setup.shm", "--config", "site.toml")
    assert "0 GPUs visible, where 1 should be." in done.words


@pytest.fixture
def plugin(gpudiag):
    def write(old="", new=""):
        (gpudiag.folder / "ours.py").write_text(
            "print('chatter')\n" + example("plugins.md", "python").replace(old, new)
        )
        return "--plugin", "ours.py"

    return write


@pytest.mark.parametrize(
    ("old", "new", "code", "status"),
    [
        ("", "", 0, "pass"),
        ("*= 2", "*= 3", 1, "fail"),
        ("x[get_global_id(0)]", "x[1L << 40]", 1, "fail"),
        ('return {"wrong"', 'return {"x": object(), "wrong"', 3, "error"),
        ('return passed("64 values doubled", values=64)', "return True", 3, "error"),
        ("values=64", "values=[64]", 3, "error"),
        ("values=64", "values=float('nan')", 0, "pass"),
    ],
)
def test_the_documented_plugin(gpudiag, plugin, old, new, code, status):
    done = gpudiag.check("site", *plugin(old, new))
    assert (done.code, done.result("site.twice")["status"]) == (code, status)
    assert code == 0 or done.result("site.twice")["rerun"].endswith("ours.py")


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("def judge", "def judge(", "SyntaxError"),
        ("CHECKS =", "OTHER =", "CHECKS must be a list"),
        ("site.twice", "twice", "family.name"),
        ("site.twice", "launch.limits", "Two checks are called launch.limits"),
        ("probe, judge", "lambda bench: 1, judge", "top level"),
    ],
)
def test_a_broken_plugin_stops_the_run(gpudiag, plugin, old, new, says):
    done = gpudiag("check", *plugin(old, new))
    assert done.code == 2
    assert says in done.words


def test_an_entry_point(gpudiag, plugin):
    plugin()
    record = gpudiag.folder / "ours-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: ours\n")
    (record / "entry_points.txt").write_text("[gpudiag.checks]\nours = ours\n")
    done = gpudiag.check("site.twice", cwd=gpudiag.tmp, env={"PYTHONPATH": str(gpudiag.folder)})
    assert done.result("site.twice")["status"] == "pass"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_the_names_of_checks(gpudiag):
    script = gpudiag("completion", "bash").out + (
        "\nCOMP_WORDS=(gpudiag check stream.w); COMP_CWORD=2;"
        f'_gpudiag_completion {sys.prefix}/bin/gpudiag; echo "${{COMPREPLY[@]}}"'
    )
    done = subprocess.run(["bash", "-c", script], env=gpudiag.environ, capture_output=True)
    assert done.stdout == b"stream.wait\n"


@pytest.mark.parametrize(
    "args",
    [
        "--help",
        "list",
        "check -h",
        "explain 700",
        "report show tests/released/c1a9570/reports/check.json",
    ],
)
def test_these_need_no_gpu_stack_and_no_unix(args):
    lacking = ["numpy", "pyopencl", "cuda", "pynvml", "resource", "fcntl"]
    program = f"import sys; sys.modules |= dict.fromkeys({lacking}); import gpudiag.__main__"
    assert subprocess.check_output([sys.executable, "-c", program, *args.split()], cwd=ROOT)
