import os

import pytest

from tests.support.product import Product


@pytest.fixture
def gpudiag(tmp_path):
    """On the machine's real devices. These tests need the first GPU to themselves."""
    return Product(tmp_path, os.environ)
