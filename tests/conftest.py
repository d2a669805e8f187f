import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    if not (folder := os.environ.get("EMOFEAT_TEST_DATA")):
        pytest.skip("EMOFEAT_TEST_DATA is not set")
    return Path(folder).resolve()
