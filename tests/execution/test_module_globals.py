"""dcv's own workers see the globals that the caller has set in the user's modules."""

import sys
from importlib import import_module, invalidate_caches

import dask
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv
from tests.learners import numbered_rows

pytestmark = pytest.mark.usefixtures("no_small_jobs")

CONFIG = "DIRECT = IMPORTED_LATE = 0"
MODELS = """
import os, threading, types
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
import their_config

CUT = 0
TABLE = {"a": np.zeros(100_000)}
OPTIONS = types.SimpleNamespace(shift=0)
CACHE, LOCK, MISSING = {}, threading.Lock(), object()
RNG = np.random.default_rng()

def helper():
    return 0

def clip(X):
    return np.minimum(X, CUT)

class Base(RegressorMixin, BaseEstimator):
    level = 0

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), float(self.value))

class Total(Base):
    @property
    def value(self):
        from their_config import IMPORTED_LATE
        own = CUT + TABLE["a"][-1] + OPTIONS.shift + self.level + helper()
        return own + their_config.DIRECT + IMPORTED_LATE

def decorated(method):
    return lambda *args: method(*args)

class Caching(Base):
    @decorated
    def fit(self, X, y, marker=MISSING):
        assert marker is MISSING
        with LOCK:
            CACHE.setdefault("value", CUT)
            CACHE["n_fits"] = CACHE.get("n_fits", 0) + 1
        self.seen = {"n_fits": CACHE["n_fits"], "pid": os.getpid(), "random": RNG.random()}
        return self

    def predict(self, X):
        return np.full(len(X), float(CACHE["value"]))
"""


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "their_config.py").write_text(CONFIG)
    (folder / "their_models.py").write_text(MODELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        invalidate_caches()
        yield import_module("their_models")
    del sys.modules["their_models"], sys.modules["their_config"]


def run(model, **options):
    options = {"n_jobs": 2, "cv": 4, "random_state": 0, "shortcuts": "off"} | options
    return dcv.evaluate(model, *numbered_rows(12), scoring="neg_mean_absolute_error", **options)


CHANGES = {
    "a global": lambda patch, m: patch.setattr(m, "CUT", 5),
    "an item": lambda patch, m: patch.setitem(m.TABLE, "a", np.full(100_000, 5.0)),
    "an attribute": lambda patch, m: patch.setattr(m.OPTIONS, "shift", 5),
    "of a base class": lambda patch, m: patch.setattr(m.Base, "level", 5),
    "new in a class": lambda patch, m: patch.setattr(m.Total, "level", 5),
    "a function": lambda patch, m: patch.setattr(m, "helper", lambda: 5),
    "another module": lambda patch, m: patch.setattr(m.their_config, "DIRECT", 5),
    "a late import": lambda patch, m: patch.setattr(m.their_config, "IMPORTED_LATE", 5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_workers_follow_a_change_and_its_undoing(theirs, change):
    with pytest.MonkeyPatch.context() as patch:
        CHANGES[change](patch, theirs)
        assert set(run(theirs.Total()).oof()) == {5}
    assert set(run(theirs.Total()).oof()) == {0}


def test_a_step_gives_the_same_numbers_here_and_on_workers(theirs, monkeypatch):
    monkeypatch.setattr(theirs, "CUT", 5)
    for step in theirs.clip, lambda X: X ** (theirs.CUT / 2):
        model = make_pipeline(FunctionTransformer(step), LinearRegression())
        np.testing.assert_allclose(run(model).oof(), run(model, n_jobs=1).oof())


@pytest.mark.slow
def test_an_isolated_fit_sees_them_too(theirs, monkeypatch):
    monkeypatch.setattr(theirs, "CUT", 5)
    with dask.config.set({"dcv.isolate": True}):
        assert set(run(theirs.Total(), n_jobs=1).oof()) == {5}


def test_a_cache_lasts_for_a_run_and_generators_stay_apart(theirs, monkeypatch):
    for cut in 1, 2:
        monkeypatch.setattr(theirs, "CUT", cut)
        result = run(theirs.Caching(), extract=lambda fitted, X, y: fitted.seen)
        assert set(result.oof()) == {cut}
        seen = result.extracted()
        assert seen.groupby("pid")["n_fits"].max().sum() == 4
        assert seen["random"].is_unique
    assert not theirs.CACHE
