from functools import wraps

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Thousands of tiny fits: on a busy machine, waiting threads would cost more than the work."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def fits(monkeypatch):
    """``fits(Kind)`` is a list that gains the number of rows of each fit in this process."""

    def watch(kind):
        sizes, fit = [], kind.fit

        @wraps(fit)
        def counted(self, X, *arguments, **options):
            sizes.append(len(X))
            return fit(self, X, *arguments, **options)

        monkeypatch.setattr(kind, "fit", counted)
        return sizes

    return watch
