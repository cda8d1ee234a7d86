import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Thousands of tiny fits: on a busy machine, waiting threads would cost more than the work."""
    with threadpool_limits(1):
        yield
