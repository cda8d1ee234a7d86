"""A search as a model: its inner fits are ordinary work, and its result is that of a plain loop."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import randint
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Lasso, LassoCV, Ridge
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.tuning import nested
from tests.learners import Mean, logged_fits

X, y = make_regression(90, 5, noise=40, random_state=0)
GROUPS = np.arange(90) % 9
WEIGHTS = 1.0 + np.arange(90) % 4
ALPHAS = {"alpha": [0.1, 3.0, 30.0]}


@pytest.fixture
def spread(monkeypatch):
    """The outer splits whose search was completed from inner rounds."""
    splits, refit = [], nested._NestedSearch._refit_of_best

    def watched(self, subset):
        strategy = refit(self, subset)
        splits.extend(self._job.splits.numbers.tolist())
        return strategy

    monkeypatch.setattr(nested._NestedSearch, "_refit_of_best", watched)
    return splits


def plain_loop(search, cv, groups=None, **per_row):
    """Return the out-of-fold predictions, and the fitted searches."""
    predictions, searches = np.empty(len(y)), []
    per_row |= {} if groups is None else {"groups": groups}
    for train, test in cv.split(X, y, groups):
        params = {name: values[train] for name, values in per_row.items()}
        searches.append(clone(search).fit(X[train], y[train], **params))
        predictions[test] = searches[-1].predict(X[test])
    return predictions, searches


@pytest.mark.parametrize("library", [ms, dcv], ids=["sklearn", "dcv"])
def test_it_equals_a_plain_loop(library, place, spread):
    search = library.GridSearchCV(
        Ridge(), ALPHAS, cv=ms.GroupKFold(3), scoring="neg_mean_absolute_error"
    )
    cv, params = ms.GroupKFold(3), {"sample_weight": WEIGHTS}
    result = dcv.evaluate(search, X, y, cv=cv, groups=GROUPS, params=params, **place)
    predictions, searches = plain_loop(search, cv, GROUPS, **params)
    np.testing.assert_allclose(result.oof(), predictions)
    assert result.chosen().to_dict("records") == [each.best_params_ for each in searches]
    assert result.work[["fitted", "inner_fits"]].to_numpy().tolist() == [[3, 27]]
    assert sorted(spread) == [0, 1, 2]


def test_unseeded_parts_get_the_seeds_that_they_get_within_one_task(spread, monkeypatch):
    search = ms.RandomizedSearchCV(
        DecisionTreeRegressor(max_features=1),
        {"max_depth": randint(1, 9)},
        n_iter=4,
        cv=ms.KFold(3, shuffle=True),
    )
    ours = dcv.evaluate(search, X, y, cv=3, random_state=5, n_jobs=1)
    monkeypatch.setattr(nested, "_MOST_OUTER_SPLITS", 0)
    whole = dcv.evaluate(search, X, y, cv=3, random_state=5, n_jobs=1)
    assert len(spread) == 3
    np.testing.assert_array_equal(ours.oof(), whole.oof())
    pd.testing.assert_frame_equal(ours.chosen(), whole.chosen())
    assert ours.work["inner_fits"].equals(whole.work["inner_fits"])


def test_cross_validate_returns_whole_searches(spread):
    frame = pd.DataFrame(X, columns=list("abcde"))
    search = ms.GridSearchCV(Ridge(), ALPHAS, scoring=["r2", "neg_max_error"], refit="r2")
    ours, theirs = (
        library.cross_validate(search, frame, y, cv=2, return_estimator=True)
        for library in (dcv, ms)
    )
    assert len(spread) == 2
    np.testing.assert_allclose(ours["test_score"], theirs["test_score"])
    for a, b in zip(ours["estimator"], theirs["estimator"], strict=True):
        assert type(a) is type(b)
        assert {n for n in vars(a) if n.endswith("_")} == {n for n in vars(b) if n.endswith("_")}
        np.testing.assert_allclose(a.cv_results_["mean_test_r2"], b.cv_results_["mean_test_r2"])


@pytest.mark.slow
def test_one_outer_split_uses_several_workers(remote, tmp_path):
    search = ms.GridSearchCV(Mean(log=tmp_path / "fits"), {"seconds": [0.05, 0.06, 0.07]})
    dcv.evaluate(search, X, y, cv=ms.ShuffleSplit(1), client=remote)
    fits = logged_fits(tmp_path / "fits")
    assert (len(fits), len(set(fits))) == (16, 2)


def test_a_store_keeps_the_inner_fits_and_the_choices(tmp_path):
    def tuned(*estimators):
        search = dcv.GridSearchCV(Pipeline([("model", Ridge())]), {"model": estimators}, cv=3)
        return dcv.evaluate(search, X, y, cv=2, store=tmp_path / "s.dcv", n_jobs=1)

    first, larger = tuned(Ridge(1e3), Ridge(1e4)), tuned(Ridge(1e3), Ridge(1e4), Lasso())
    again, loaded = tuned(Ridge(1e3), Ridge(1e4), Lasso()), dcv.load(tmp_path / "s.dcv", 2)
    assert [r.work["inner_fits"].item() for r in (first, larger, again, loaded)] == [12, 6, 0, 6]
    assert [type(model) for model in larger.chosen()["model"]] == [Lasso] * 2
    as_text = [str(model) for model in larger.chosen()["model"]]
    assert loaded.chosen()["model"].tolist() == again.chosen()["model"].tolist() == as_text
    assert loaded.models == ["gridsearchcv"]
    np.testing.assert_array_equal(loaded.oof(), larger.oof())


@pytest.mark.slow
def test_inner_leave_one_out_takes_its_shortcut(monkeypatch, spread):
    search = ms.GridSearchCV(
        Ridge(), ALPHAS, cv=ms.LeaveOneOut(), scoring="neg_mean_absolute_error"
    )
    predictions, _ = plain_loop(search, ms.KFold(2))
    fits, fit = [], Ridge.fit
    monkeypatch.setattr(
        Ridge, "fit", lambda *args, **kwargs: fits.append(1) or fit(*args, **kwargs)
    )
    np.testing.assert_allclose(dcv.evaluate(search, X, y, cv=2, n_jobs=1).oof(), predictions)
    assert len(spread) == 2
    assert len(fits) <= 8


@pytest.mark.parametrize(("home", "n_spread"), [(dcv, 2), (ms, 0)], ids=["dcv", "sklearn"])
def test_only_dcvs_search_pools_its_inner_splits(spread, home, n_spread):
    search = home.GridSearchCV(Ridge(), ALPHAS, cv=ms.KFold(12), scoring="neg_max_error")
    predictions, _ = plain_loop(search, ms.KFold(2))
    np.testing.assert_allclose(dcv.evaluate(search, X, y, cv=2, n_jobs=1).oof(), predictions)
    assert len(spread) == n_spread


def test_it_races_inside_a_race(place):
    X, y = make_regression(600, 5, noise=20, random_state=0)
    search = dcv.GridSearchCV(Ridge(), {"alpha": [1.0, 1e3, 1e4, 1e5]}, race=True)
    poor = dcv.GridSearchCV(Ridge(), {"alpha": [1e4, 1e5]})
    result = dcv.evaluate({"good": search, "poor": poor}, X, y, cv=3, race=True, **place)
    assert result.work[["fitted", "inner_fits"]].to_numpy().tolist() == [[3, 24], [1, 10]]
    assert result.chosen("good")["alpha"].tolist() == [1.0] * 3


def test_failures_are_those_of_the_search_alone():
    search = ms.GridSearchCV(Mean(), {"fail_without": [None, -1]}, cv=2)
    with pytest.warns(FitFailedWarning, match="2 fits failed"), pytest.warns(match="non-finite"):
        assert dcv.evaluate(search, X, y, cv=2, n_jobs=1).failures.empty
    with pytest.raises(ArithmeticError, match="no row -1"):
        dcv.evaluate(search.set_params(error_score="raise"), X, y, on_error="raise", n_jobs=1)
    with pytest.raises(ValueError, match="Invalid parameter 'nothing'"):
        dcv.evaluate(ms.GridSearchCV(Mean(), {"nothing": [1]}), X, y, n_jobs=1)


def test_a_model_that_is_no_search_has_chosen_nothing():
    result = dcv.evaluate(Ridge(), X, y, n_jobs=1)
    assert "inner_fits" not in result.work
    with pytest.raises(ValueError, match="no search"):
        result.chosen()


def best_score(search, X_test, y_test):
    return {"best": search.best_score_}


def test_scikit_learns_search_keeps_its_own_folds_when_it_is_spread(spread):
    order, search = np.argsort(y), ms.GridSearchCV(Ridge(), ALPHAS, cv=3)
    result = dcv.evaluate(search, X[order], y[order], cv=ms.KFold(2), n_jobs=1, extract=best_score)
    expected = clone(search).fit(X[order][45:], y[order][45:]).best_score_
    assert result.extracted().best.iloc[0] == pytest.approx(expected)
    assert sorted(spread) == [0, 1]


@pytest.mark.slow
def test_a_spread_search_gives_the_groups_to_its_folds_and_to_its_parts(spread):
    search = ms.GridSearchCV(LassoCV(cv=2, max_iter=99), {"eps": [0.5]}, cv=2)
    options = {"groups": GROUPS, "cv": 2}
    result = dcv.evaluate(search, X, y, n_jobs=1, extract=best_score, **options)
    assert sorted(spread) == [0, 1]
    whole = dcv.cross_validate(Pipeline([("a", search)]), X, y, return_estimator=True, **options)
    assert result.extracted().best.iloc[0] == pytest.approx(whole["estimator"][0][0].best_score_)
