"""What the CUDA reproducers printed on an H100 with driver 580. The OpenCL ones are run live."""

from pathlib import Path

import pytest

from tests.support.logs import CLASSES, root_class
from tests.support.product import ROOT


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("repros/*-cuda.py")), ids=lambda path: path.stem
)
def test_the_real_output_gets_its_class(script):
    output = (Path(__file__).parent / f"outputs/{script.stem}.txt").read_text()
    assert root_class(output) == CLASSES[script.stem.removesuffix("-cuda")]
