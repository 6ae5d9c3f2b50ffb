import pytest

from gpudiag.bisect import places

EXPECTED = {"A": "1", "B": "two\nlines", "C": "x=y", "PWD": "/w"}
PLAIN = "A=1\nB=two\nlines\nC=x=y\nPWD=/w\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.rstrip().encode(),
        ("\n" + PLAIN + "  \n\n").replace("\n", "\r\n").encode("utf-8-sig"),
        b"A=1\0B=two\nlines\0C=x=y\0PWD=/w\0",
    ],
    ids=["env", "no last newline", "saved on Windows", "env -0"],
)
def test_the_output_of_env_is_read(tmp_path, data):
    (tmp_path / "env").write_bytes(data)
    assert places.of_a_file(tmp_path / "env") == places.GoodPlace(EXPECTED, "/w")


@pytest.mark.parametrize("data", [b"", b'declare -x A="1"\n', PLAIN.encode("utf-16")])
def test_anything_else_is_refused_with_the_way_to_make_it(tmp_path, data):
    (tmp_path / "env").write_bytes(data)
    with pytest.raises(places.BadPlace, match="env -0 > FILE"):
        places.of_a_file(tmp_path / "env")
