"""A capture may come from a stranger, or be edited by hand."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpudiag.launch import folder
from gpudiag.launch.record import Argument, BadLaunch, BufferSpec, Launch


@pytest.fixture
def saved(tmp_path):
    (data := tmp_path / "data").write_bytes(bytes(range(16)))
    (capture := tmp_path / "capture").mkdir()
    launch = Launch(
        "opencl",
        "k",
        "elsewhere/mine.cl",
        "kernel void k(global int *x, int n) {}",
        arguments=(Argument(pointers=((0, 0, 0),), name="x"), Argument("04000000")),
        buffers=(BufferSpec(16, 4, "end", str(data), dtype="int32"),),
        threads=(4,),
    )
    return capture, folder.save(launch, capture, "About.")


def edited(capture, path, value):
    fields = place = json.loads((capture / "launch.json").read_text())
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    (capture / "launch.json").write_text(json.dumps(fields))


def test_what_is_saved_is_loaded(saved):
    capture, launch = saved
    assert folder.load(capture) == launch
    assert str(capture) not in (capture / "launch.json").read_text()


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        (["format"], 2, "has format 2; this gpudiag reads format 1"),
        (["module"], "gone.cl", "'gone.cl' is missing"),
        (["buffers", 0, "data"], "../data", "lies outside the folder"),
        (["buffers", 0, "size"], 20, "has 16 bytes, not 20"),
        (["buffers", 0, "dtype"], "quad", "unknown dtype"),
        (["buffers", 0, "guard"], "freed", "only a CUDA launch"),
        (["buffers", 0, "fill"], {"kind": "constant", "low": 1e12}, "can hold its values"),
        (["arguments", 0, "pointers"], [[0, 1, 0]], "out of range"),
        (["arguments", 1, "bytes"], "0x4", "non-hexadecimal"),
        (["threads"], [], "one to three sizes"),
        (["block"], [2, 2], "as many sizes as threads"),
        (["offset"], [-1], "negative or too large"),
        (["kernel"], None, "kernel: expected str"),
    ],
)
def test_what_is_wrong_is_named(saved, path, value, says):
    edited(saved[0], path, value)
    with pytest.raises(BadLaunch, match=says):
        folder.load(saved[0])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    key=st.sampled_from(list(Launch.__dataclass_fields__)),
    value=st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=4),
)
def test_any_value_is_loaded_or_refused(saved, key, value):
    before = (path := saved[0] / "launch.json").read_bytes()
    edited(saved[0], [key], value)
    try:
        assert folder.load(saved[0]).module == saved[1].module
    except BadLaunch as error:
        assert "launch.json" in str(error)
    finally:
        path.write_bytes(before)
