import pytest
from distributed import Client

from tests.clusters import CommandLineCluster
from tests.execution.faulty import Faulty, leave_one_out


@pytest.fixture(scope="session")
def four(tmp_path_factory):
    """A cluster of four workers with one thread each. The first two have a GPU, in name."""
    with CommandLineCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for at in range(4):
            cluster.add_worker("--no-nanny", *(["--resources", "GPU=1"] if at < 2 else []))
        cluster.wait_for_workers(4)
        leave_one_out(Faulty(seconds=0.1), 8, client=cluster.address)
        yield cluster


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
