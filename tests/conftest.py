import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of public datasets, which are not distributed with the project."""
    if not os.environ.get("GABORPLS_DATA"):
        pytest.skip("GABORPLS_DATA is not set to the directory of public datasets")
    return Path(os.environ["GABORPLS_DATA"]).resolve()
