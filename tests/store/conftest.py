import pytest

import dcv


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.dcv"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "fits.log"


@pytest.fixture
def run(store):
    """``evaluate`` on the test's store, in this process."""
    return lambda *args, **kwargs: dcv.evaluate(*args, **{"store": store, "n_jobs": 1} | kwargs)
