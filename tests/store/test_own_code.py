"""Users' code may read what no fingerprint sees, so its saved fits are checked by fresh ones."""

from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv
from tests.learners import Mean, logged_fits, numbered_rows
from tests.store.checks import assert_same_numbers, computed

CUT = 0.0
DATA = numbered_rows(20)


class FromFile(Mean):
    """Adds the number in a file beside its log to the mean, and unseeded noise."""

    def __init__(self, log, noise=0.0, shift=0.0):
        super().__init__(log=log)
        self.noise, self.shift = noise, shift

    def fit(self, X, y):
        super().fit(X, y).mean_ += number(self.log) + self.shift
        return self

    def predict(self, X):
        return super().predict(X) + np.random.default_rng().normal(0, self.noise, len(X))


def number(log):
    return float(Path(log).with_name("number").read_text())


@pytest.fixture
def write(log):
    """Set the number that ``FromFile`` reads, and empty the log."""

    def write(value):
        log.with_name("number").write_text(str(value))
        log.unlink(missing_ok=True)

    write(0)
    return write


def above_cut(frame):
    return frame.assign(above=frame.eval("x > @CUT"))


def by_expression(frame, expression):
    return frame.assign(above=frame.eval(expression))


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(above_cut),
        FunctionTransformer(by_expression, kw_args={"expression": "x > @CUT"}),
    ],
    ids=["seen", "unseen"],
)
def test_a_global_that_pandas_looks_up(run, monkeypatch, step, X, y_real):
    arguments = make_pipeline(step, Ridge()), pd.DataFrame({"x": X[:, 0]}), y_real
    run(*arguments, cv=2)
    monkeypatch.setitem(globals(), "CUT", 1.0)
    again = run(*arguments, cv=2)
    assert_same_numbers(again, run(*arguments, cv=2, store=None))
    assert ("a fresh fit differed" in again.work["note"].item()) == bool(step.kw_args)


def test_stale_fits_are_replaced_and_their_run_still_loads(run, store, place, log, write):
    first = run([FromFile(log), Ridge()], *DATA, **{"n_jobs": -1} | place)
    write(1)
    second = run([FromFile(log), Ridge()], *DATA, **{"n_jobs": -1} | place)
    assert computed(second) == [5, 0]
    np.testing.assert_allclose(second.oof(second.models[0]), first.oof(first.models[0]) + 1)
    write(1)
    assert_same_numbers(third := run([FromFile(log), Ridge()], *DATA), second)
    assert (computed(third), len(logged_fits(log))) == ([0, 0], 1)
    assert_same_numbers(dcv.load(store, 1), first)


@pytest.mark.parametrize(("n_rows", "cv", "n_fits"), [(60, 2, 1), (20, "loo", 2), (90, 30, 3)])
def test_what_the_check_costs_and_that_it_can_be_turned_off(run, log, n_rows, cv, n_fits):
    arguments = {"cv": cv, "scoring": "neg_mean_absolute_error"}
    run(Mean(log=log), *numbered_rows(n_rows), **arguments)
    log.unlink()
    with dask.config.set({"dcv.check-restored": False}):
        run(Mean(log=log), *numbered_rows(n_rows), **arguments)
    assert logged_fits(log) == []
    assert computed(run(Mean(log=log), *numbered_rows(n_rows), **arguments)) == [0]
    assert len(logged_fits(log)) == n_fits


def test_one_check_stands_for_all_permutations_and_a_change_ends_the_reuse_of_all(
    store, log, write
):
    def permuted(count, store=store):
        options = {"cv": 2, "n_permutations": count, "n_jobs": 1, "store": store}
        return dcv.permutation_test_score(FromFile(log), *DATA, **options)[1]

    permuted(5)
    write(0)
    permuted(5)
    assert len(logged_fits(log)) == 1
    write(9)
    permuted(1)
    np.testing.assert_array_equal(permuted(5), permuted(5, None))


def test_unseeded_noise_is_told_from_a_change(run, log, write):
    model, data = FromFile(log, noise=1.0), numbered_rows(200)
    first = run(model, *data, cv=2)
    assert_same_numbers(run(model, *data, cv=2), first)
    write(20)
    assert np.mean(run(model, *data, cv=2).oof() - first.oof()) == pytest.approx(20, abs=1)


def test_a_check_that_fails_restores_nothing_and_loses_nothing(run, log, write):
    run(FromFile(log), *DATA)
    write("not a number")
    with pytest.warns(FitFailedWarning):
        assert run([FromFile(log), Ridge()], *DATA).work["failed"].tolist() == [5, 0]
    write(0)
    assert computed(run(FromFile(log), *DATA)) == [0]


@pytest.mark.parametrize("through", ["extract", "scorer of the model", "scorer of predictions"])
def test_scorers_and_extracts_are_checked_too(run, log, write, through):
    options = {
        "extract": {"extract": lambda *_: {"it": number(log)}},
        "scorer of the model": {"scoring": {"it": lambda *_: number(log)}},
        "scorer of predictions": {"scoring": {"it": make_scorer(lambda y, y_pred: number(log))}},
    }[through]
    run(Ridge(), *DATA, cv=2, **options)
    write(3)
    result = run(Ridge(), *DATA, cv=2, **options)
    assert set((result.extracted() if through == "extract" else result.scores())["it"]) == {3}
    assert computed(result) == [0 if through == "scorer of predictions" else 2]


@pytest.mark.parametrize("call", ["search", "race", "nested", "learning curve"])
def test_every_kind_of_round(store, log, write, call):
    model, grid = FromFile(log), {"shift": [-9.0, 0.0]}

    def numbers(store):
        options = {"cv": 3, "n_jobs": 1, "store": store}
        if call == "nested":
            return dcv.evaluate(dcv.GridSearchCV(model, grid, cv=2), *DATA, **options).oof()
        if call == "learning curve":
            return dcv.learning_curve(model, *DATA, train_sizes=[4, 8], **options)[2]
        search = dcv.GridSearchCV(model, grid, race=call == "race", refit=False, **options)
        return search.fit(*DATA).cv_results_["mean_test_score"]

    numbers(store)
    write(9)
    np.testing.assert_array_equal(numbers(store), numbers(None))
