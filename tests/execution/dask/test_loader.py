"""Workers need Dask and scikit-learn. A run brings dcv along, and takes it away again."""

import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.execution.dask import task_functions
from tests.clusters import CommandLineCluster, wait_until
from tests.execution.faulty import failed, in_thread

# A pandas.py that raised would be in sys.modules for a moment, where another thread could find it.
HIDE_PANDAS = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "pandas" else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A worker that has no pandas, and whose installed dcv is of no use."""
    site = tmp_path_factory.mktemp("site")
    (site / "dcv").mkdir()
    (site / "dcv/__init__.py").write_text("__version__ = '0.0.1'")
    (site / "sitecustomize.py").write_text(HIDE_PANDAS)
    with CommandLineCluster(site) as cluster:
        cluster.add_worker("--no-nanny", threads=2, env={"PYTHONPATH": str(site)})
        with Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
            assert list(client.run(find_spec, "pandas").values()) == [None]
            yield client


def has_no_trace_of_dcv(client):
    def traces(dask_worker):
        files = os.listdir(dask_worker.local_directory)  # noqa: PTH208
        return [name for name in [*sys.modules, *sys.path, *files] if "dcv" in Path(name).name]

    return not any(client.run(traces).values())


@pytest.mark.slow
def test_refits_shortcuts_shared_steps_and_a_store(bare, X, y_real, tmp_path):
    models = {"ridge": Ridge(), "tree": DecisionTreeRegressor()}
    models |= {
        f"depth {d}": make_pipeline(PCA(2), DecisionTreeRegressor(max_depth=d)) for d in (1, 2)
    }
    options = {"cv": "loo", "scoring": "neg_mean_squared_error", "random_state": 0}
    expected = dcv.evaluate(models, X, y_real, n_jobs=1, **options).predictions().prediction
    for store in (None, tmp_path / "runs.dcv"):
        found = dcv.evaluate(models, X, y_real, client=bare, store=store, **options)
        np.testing.assert_allclose(found.predictions().prediction, expected, atol=1e-10)
        wait_until(lambda: has_no_trace_of_dcv(bare))


def test_chunks_of_data(bare, X, y_real):
    found = dcv.evaluate(Ridge(), da.from_array(X, 25), y_real, cv="loo", client=bare)
    assert "sums over the chunks" in found.work["note"].item()
    np.testing.assert_allclose(found.oof(), dcv.evaluate(Ridge(), X, y_real, cv="loo").oof())
    wait_until(lambda: has_no_trace_of_dcv(bare))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_isolation(bare):
    class Exiting(DummyRegressor):
        def fit(self, X, y):
            return super().fit(X, y) if 0 in y else os._exit(1)

    result = dcv.evaluate(Exiting(), np.eye(6), np.arange(6), cv=3, client=bare, timeout=60)
    assert failed(result) == {("exiting", 0): "exit"}
    wait_until(lambda: has_no_trace_of_dcv(bare))


@pytest.mark.slow
def test_two_copies_of_dcv_take_turns(bare, gate, log, monkeypatch, X, y_real):
    class Waiting(DummyRegressor):
        def fit(self, X, y):
            if len(y) < 40:
                log.touch()
                while gate.exists():
                    time.sleep(0.02)
            return super().fit(X, y)

    first = in_thread(dcv.evaluate, Waiting(), X, y_real, cv=[([0, 1], [2, 3])], client=bare)
    wait_until(log.exists)
    text, (version, _, archive) = task_functions.pack()
    monkeypatch.setattr(
        task_functions, "pack", lambda: (text, (version, "another digest", archive))
    )
    with pytest.raises(dcv.ClusterError, match="busy with a run that sent it another dcv"):
        dcv.evaluate(Waiting(), X, y_real, client=bare)
    gate.unlink()
    first.result(120)
    wait_until(lambda: has_no_trace_of_dcv(bare))
    assert np.isfinite(dcv.evaluate(Waiting(), X, y_real, client=bare).oof()).all()
