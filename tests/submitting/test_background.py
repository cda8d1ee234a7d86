"""A run in the background of this process, and what Ctrl-C leaves of ``evaluate``."""

import threading
import warnings
from concurrent.futures import CancelledError

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge

import dcv
from tests.clusters import wait_until
from tests.learners import Mean, logged_fits
from tests.submitting import held
from tests.submitting.held import CALL, Held, allow, assert_same, done_rows, interrupt_after


def wait_for_its_thread():
    wait_until(lambda: all(thread.name != "dcv-run" for thread in threading.enumerate()))


class Waits(Ridge):
    go = threading.Event()

    def fit(self, X, y, sample_weight=None):
        assert self.go.wait(60)
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame])
def test_changing_the_inputs_after_submit_changes_nothing(X, y_real, wrap):
    table, new, weights = wrap(X.copy()), wrap(X[:4].copy()), np.linspace(1, 2, len(X))
    call = {"X_new": new, "params": {"sample_weight": weights}, "n_jobs": 1, "cv": 3}
    Waits.go.set()
    expected = dcv.evaluate(Waits(), table, y_real, **call)
    Waits.go.clear()
    running = dcv.submit(Waits(), table, y_real, **call)
    assert running.status == "running"
    table[:], new[:], y_real[:], weights[::2] = 0.0, 0.0, 0.0, 9.0
    Waits.go.set()
    assert_same(running.result(), expected)
    np.testing.assert_allclose(running.result().new(), expected.new(), rtol=1e-12)
    assert running.status == "finished"


@pytest.mark.slow
def test_partial_timeout_and_cancel(tmp_path):
    allow(tmp_path, 4)
    running = dcv.submit(Held(str(tmp_path)), held.X, held.Y, n_jobs=1, **CALL)
    early = wait_until(lambda: done_rows(found := running.partial()) and found)
    rows = done_rows(early)
    with pytest.raises(TimeoutError, match=r"still going, with \d of 12 fits"):
        running.result(timeout=0.01)
    running.cancel()
    allow(tmp_path)
    wait_for_its_thread()
    assert running.status == "cancelled"
    with pytest.raises(CancelledError, match="partial"):
        running.result()
    assert done_rows(early) == rows < done_rows(running.partial())
    assert len(held.take_fitted_rows(tmp_path)) < held.N_ROWS


class Warns(Mean):
    def fit(self, X, y):
        warnings.warn("from a fit", stacklevel=1)
        return super().fit(X, y)


def test_warnings_and_errors_wait_for_result():
    model, call = Warns(fail_without=3), {"n_jobs": 1, **CALL}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        running = dcv.submit(model, held.X, held.Y, **call)
        wait_for_its_thread()
        assert not caught
        running.result()
    assert [each.category for each in caught] == [UserWarning, FitFailedWarning]

    running = dcv.submit(Mean(fail_without=3), held.X, held.Y, on_error="raise", **call)
    with pytest.raises(ArithmeticError, match="no row 3"):
        running.result()
    assert running.status == "failed"


def test_settings_are_those_at_the_time_of_submit(tmp_path):
    log, call = tmp_path / "log", {"n_jobs": 1, "store": tmp_path / "runs.dcv", **CALL}
    dcv.evaluate(Mean(log=str(log)), held.X, held.Y, **call)
    with dask.config.set({"dcv.check-restored": False}):
        running = dcv.submit(Mean(log=str(log)), held.X, held.Y, run_name="again", **call)
    running.result()
    assert len(logged_fits(log)) == held.N_ROWS
    held.assert_left_out_means(dcv.load(call["store"], "again"))


class Shouts(Mean):
    def fit(self, X, y):
        raise ValueError("<script>")


def test_the_display_escapes_names_and_errors(X, y_real):
    running = dcv.submit(Shouts(), X, y_real, run_name="<b>", on_error="raise", n_jobs=1)
    wait_for_its_thread()
    assert repr(running) == "Run '<b>' in this process: failed, 0 of 5 fits. ValueError: <script>"
    html = running._repr_html_()
    assert '<progress value="0" max="5">' in html
    assert ("&lt;b&gt;" in html, "<b>" in html, "<script>" in html) == (True, False, False)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        ({"folds": 3}, TypeError, "'folds'; it takes the arguments of evaluate"),
        ({"run_name": "7"}, ValueError, "not a number"),
        ({"store": "absent/runs.dcv", "random_state": 0}, FileNotFoundError, "no directory"),
        ({"scoring": "r3"}, ValueError, "Unknown scoring"),
    ],
)
def test_a_bad_call_is_refused_at_once(X, y_real, call, error, text):
    with pytest.raises(error, match=text):
        dcv.submit(Ridge(), X, y_real, n_jobs=1, **call)


def test_runs_and_drop_run_take_a_store_or_a_cluster():
    for call in dcv.runs, dcv.drop_run:
        with pytest.raises(TypeError, match="as client="):
            call()
    with pytest.raises(TypeError, match="as client="):
        dcv.drop_run("runs.dcv", "first", client="unused")


def test_ctrl_c_leaves_the_finished_fits_without_a_store():
    with pytest.raises(KeyboardInterrupt) as caught:
        dcv.evaluate(Mean(), held.X, held.Y, extract=interrupt_after(5), n_jobs=1, **CALL)
    found = caught.value.result.oof()
    np.testing.assert_allclose(found[:5], (held.Y.sum() - held.Y[:5]) / 11)
    assert np.isnan(found[5:]).all()
    assert "sys.last_value.result" in caught.value.__notes__[0]


class Interrupts(Mean):
    def fit(self, X, y):
        super().fit(X, y)
        if len(logged_fits(self.log)) == 6:
            raise KeyboardInterrupt
        return self


@pytest.mark.usefixtures("unchecked_store")
@pytest.mark.parametrize("keep_models", [False, True])
def test_ctrl_c_promises_reuse_only_if_there_will_be_some(tmp_path, keep_models):
    model = Interrupts(log=str(tmp_path / "log"))
    call = {"store": tmp_path / "runs.dcv", "keep_models": keep_models, "n_jobs": 1, **CALL}
    with pytest.raises(KeyboardInterrupt) as caught:
        dcv.evaluate(model, held.X, held.Y, **call)
    dcv.evaluate(model, held.X, held.Y, **call)
    assert len(logged_fits(model.log)) - 6 == (12 if keep_models else 7)
    advice = "fits everything again" if keep_models else "repeat the call to go on"
    assert advice in caught.value.__notes__[-1]


def test_a_partial_result_is_ranked_on_the_shared_splits(monkeypatch):
    """The better model has gone further, into rows that are harder for both."""
    monkeypatch.setattr("dcv.execution.executor._SECONDS_BETWEEN_REPORTS", 3600)  # one at a time
    y = np.r_[np.zeros(30), np.full(10, 100.0)] + np.random.default_rng(0).normal(size=40) / 10
    models = {
        name: DummyRegressor(strategy="constant", constant=c) for name, c in [("a", 0), ("b", 2)]
    }
    whole = dcv.evaluate(models, y[:, None], y, n_jobs=1, shortcuts="off", **CALL)
    call = {"extract": interrupt_after(65), "n_jobs": 1, "shortcuts": "off", **CALL}
    with pytest.raises(KeyboardInterrupt) as caught:
        dcv.evaluate(models, y[:, None], y, **call)
    partial = caught.value.result
    shared = sorted(done_rows(partial, "a") & done_rows(partial, "b"))
    errors = {name: np.abs(whole.oof(name) - y)[shared].mean() for name in models}
    summary = partial.summary()
    assert summary.loc["a", "score"] < summary.loc["b", "score"]  # over different splits
    assert (summary.index[0], partial.best().model) == ("a", "a")
    assert summary.loc["b", "difference"] == pytest.approx(errors["a"] - errors["b"])
    assert partial.compare("b", "a").difference == pytest.approx(errors["a"] - errors["b"])
    assert "shared with the best" in summary.loc["b", "note"]
