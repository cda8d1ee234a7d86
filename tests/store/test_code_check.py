"""Outcomes are reused only if the worker ran the code that the driver has."""

import sys
import warnings
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest

from tests.learners import Mean, numbered_rows
from tests.store.checks import computed

SOURCE = """
from tests.learners import Mean

def value():
    return 1.0

class Own(Mean):
    def predict(self, X):
        return [value()] * len(X)
"""


def reading():
    class Reader(Mean):
        def predict(self, X):
            import their_settings

            return [their_settings.value()] * len(X)

    return Reader()


@pytest.fixture
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "their_settings.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        invalidate_caches()
        yield import_module("their_settings")
    del sys.modules["their_settings"]


@pytest.mark.slow  # each edit restarts the local cluster
@pytest.mark.parametrize(
    "make", [lambda theirs: theirs.Own(), lambda _: reading()], ids=["class", "reader"]
)
def test_an_edit_that_the_caller_has_not_reloaded(run, theirs, make):
    model, data = make(theirs), numbered_rows(10)
    with warnings.catch_warnings(action="error", category=UserWarning):
        run(model, *data, n_jobs=2)
    assert computed(run(model, *data)) == [0]

    Path(theirs.__file__).write_text(SOURCE.replace("1.0", "20.0"))
    with pytest.warns(UserWarning, match="their_settings.* not the same on a worker|cannot spare"):
        on_workers = run(model, *data, n_jobs=2, cv=2)
    assert set(on_workers.oof()) == {20.0}
    assert "a worker's code differs" in on_workers.work["note"].item()
    assert set(run(model, *data, cv=2).oof()) == {1.0}
