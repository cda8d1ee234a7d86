import pytest
from distributed import Client

from tests.clusters import CommandLineCluster


@pytest.fixture
def cluster(tmp_path):
    """A scheduler of the test's own, with no workers yet."""
    with CommandLineCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def client(remote):
    with Client(remote, set_as_default=False) as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    """A file that holds gated fits up until it is removed."""
    gate = tmp_path / "gate"
    gate.touch()
    yield gate
    gate.unlink(missing_ok=True)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "fits.log"
