"""Permutation importance must equal a loop that predicts one permuted copy at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_squared_error, ndcg_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import dcv

FIGURES = ["importance", "low", "high"]
MSE = "neg_mean_squared_error"


def evaluated(model, X, y, **arguments):
    return dcv.evaluate(model, X, y, **{"cv": 3, "n_jobs": 1, "random_state": 0} | arguments)


def figures(result, **arguments):
    return dcv.importance(result, **arguments)[FIGURES].sort_index()


def r2_of_model(fitted, X, y, sample_weight=None):
    """A scorer that takes the model, and so gets one permuted copy at a time."""
    return r2_score(y, fitted.predict(X), sample_weight=sample_weight)


class Counting(Ridge):
    calls = []  # noqa: RUF012

    def fit(self, X, y):
        Counting.calls.append("fit")
        return super().fit(X, y)

    def predict(self, X):
        Counting.calls.append("predict")
        return super().predict(X)


def donors_of(n_rows, **arguments):
    """Return (test rows, donors) for each permuted copy, read off two columns of row numbers."""
    seen = []

    def spy(fitted, X, y):
        seen.append(X.astype(int).T)
        return 0.0

    X = np.repeat(np.arange(n_rows, dtype=float), 2).reshape(-1, 2)
    dcv.importance(evaluated(Ridge(), X, X[:, 0] % 3, **arguments), columns=[1], scoring=spy)
    return [(rows, donors) for rows, donors in seen if not np.array_equal(rows, donors)]


def test_it_is_a_corrected_t_interval_on_the_mean_fall_in_each_fold(X, y_real):
    folds, weights = KFold(4), np.linspace(1, 3, len(X))
    copies = donors_of(len(X), cv=folds)
    falls = np.zeros((4, 3))
    for at, (train, test) in enumerate(folds.split(X)):
        fitted = Ridge().fit(X[train], y_real[train])

        def loss(rows, fitted=fitted, test=test):
            predicted = fitted.predict(rows)
            return mean_squared_error(y_real[test], predicted, sample_weight=weights[test])

        for _, donors in copies[5 * at : 5 * at + 5]:
            assert_array_equal(np.sort(donors), test)
            for column in range(3):
                permuted = X[test]
                permuted[:, column] = X[donors, column]
                falls[at, column] += (loss(permuted) - loss(X[test])) / 5
    half = stats.t.ppf(0.95, 3) * falls.std(axis=0, ddof=1) * np.sqrt(1 / 4 + 1 / 3)
    expected = falls.mean(axis=0)[:, None] + half[:, None] * [0, -1, 1]
    result = evaluated(Ridge(), X, y_real, cv=folds, score_weights=weights)
    assert_allclose(figures(result, scoring=MSE, level=0.9), expected)


def test_donors_are_other_groups_of_the_test_set():
    groups = np.random.default_rng(0).permutation(np.arange(60) // 4)
    copies = donors_of(60, groups=groups)
    assert len(copies) == 15
    for rows, donors in copies:
        assert sorted(rows) == sorted(donors)
        assert np.all(groups[rows] != groups[donors])


def test_a_backtest_draws_from_the_past_and_keeps_rows_in_their_place(X, y_real):
    time = np.random.default_rng(0).permutation(60)
    copies = donors_of(60, time=time)
    assert copies
    assert all(time[donors].max() < time[rows].min() for rows, donors in copies)
    result = evaluated(Ridge(), X, y_real, time=time, cv=2)
    assert_frame_equal(figures(result), figures(result, scoring=r2_of_model))


@pytest.mark.slow
def test_a_memorised_id_does_not_matter(X, y_real):
    table = pd.DataFrame({"x": X[:, 1], "id": [f"row {at}" for at in range(60)]})
    ids = OneHotEncoder(handle_unknown="ignore"), ["id"]
    model = make_pipeline(make_column_transformer(ids, remainder="passthrough"), Ridge(0.01))
    found = dcv.importance(evaluated(model, table, y_real, scoring=MSE))
    assert found.loc["id", FIGURES].tolist() == [0, 0, 0]
    assert found.loc["x", "importance"] > 1


@pytest.mark.slow
def test_leave_one_out_ranks_by_the_rebalanced_round(X, y_binary):
    # So strong a penalty leaves the intercept, which ranks left-out rows the wrong way.
    X, y = X[:24], y_binary[:24]
    result = evaluated(RidgeClassifier(1e6), X, y, cv="loo", keep_models=True)
    assert roc_auc_score(y, result.oof(method="decision_function")) == 0
    found = dcv.importance(result, scoring="roc_auc", columns={"all": [0, 1, 2]})
    assert found.loc["all", "importance"] > 0.15
    assert "training rows" in found.loc["all", "note"]


def as_polars(X):
    return pytest.importorskip("polars").DataFrame(X)


def as_arrow(X):
    return pytest.importorskip("pyarrow").table(dict(zip("abc", X.T, strict=True)))


@pytest.mark.parametrize(
    "container",
    [
        lambda X: pd.DataFrame(X, index=np.arange(60) % 7),
        sparse.csr_matrix,
        sparse.csc_array,
        np.ndarray.tolist,
        pytest.param(as_polars, marks=pytest.mark.slow),
        pytest.param(as_arrow, marks=pytest.mark.slow),
    ],
)
def test_every_container_gives_the_same(X, y_real, container):
    X, tree = np.where(X < -0.5, 0, X), DecisionTreeRegressor(max_depth=3, random_state=0)
    sets = {"one": 1, "two": [0, 2]}
    found = figures(evaluated(tree, container(X), y_real, cv=2), columns=sets)
    assert_frame_equal(found, figures(evaluated(tree, X, y_real, cv=2), columns=sets))


def test_a_frame_keeps_its_dtypes(y_real):
    table = pd.DataFrame(
        {
            "category": pd.Categorical(list("abc") * 20, list("cbad")),
            "nullable": pd.array([1, None, 3] * 20, "Int64"),
            "date": pd.date_range("2020-01-01", periods=60, tz="UTC"),
            "object": pd.Series(["a", "b"] * 30, dtype=object),
        }
    )

    def checked(rows):
        assert rows.dtypes.tolist() == table.dtypes.tolist()
        return np.ones((len(rows), 1))

    model = make_pipeline(FunctionTransformer(checked), Ridge())
    assert (figures(evaluated(model, table, y_real, cv=2)) == 0).all(axis=None)


@pytest.mark.slow
def test_a_model_that_looks_across_rows_gets_one_copy_at_a_time(X, y_real):
    running_sums = FunctionTransformer(np.cumsum, kw_args={"axis": 0})
    result = evaluated(make_pipeline(running_sums, LinearRegression()), X, y_real)
    assert_frame_equal(figures(result), figures(result, scoring=r2_of_model))


@pytest.mark.slow
def test_copies_are_cut_into_calls_that_fit_in_memory():
    X = np.random.default_rng(0).normal(size=(4200, 4))
    result = evaluated(Counting(), X, X @ [1, 2, 3, 4], cv=[(range(3500), range(3500, 4200))] * 2)
    Counting.calls.clear()
    found = figures(result, n_repeats=3)
    assert Counting.calls.count("predict") == 2 * (1 + 3)
    assert_frame_equal(found, figures(result, scoring=r2_of_model, n_repeats=3))


def test_kept_models_are_not_fitted_again(X, y_real):
    kept, plain = (evaluated(Counting(), X, y_real, keep_models=k) for k in (True, False))
    Counting.calls.clear()
    found = figures(kept)
    assert Counting.calls == ["predict"] * 6  # the test rows, and all the copies at once
    assert_frame_equal(found, figures(plain))


@pytest.mark.slow
@pytest.mark.parametrize("keep_models", [False, True])
def test_a_search_gives_the_same_in_every_place(X, y_real, place, keep_models):
    search = GridSearchCV(DecisionTreeRegressor(max_features=2), {"max_depth": [1, 3]}, cv=2)
    result = evaluated(search, X, y_real, keep_models=keep_models)
    expected = figures(evaluated(clone(search), X, y_real, keep_models=not keep_models))
    assert_frame_equal(figures(result, **place), expected)


@pytest.mark.slow
def test_a_kept_model_travels_with_its_own_code(X, y_real, no_small_jobs):
    model = make_pipeline(FunctionTransformer(lambda rows: rows[:, :2]), Ridge())
    result = evaluated(model, X, y_real, keep_models=True)
    for fitted in result._contents.records["ridge"].fitted.values():
        fitted[-1].coef_[0] = 0  # which a new fit would undo
    found = figures(result, n_jobs=2, timeout=60)["importance"]
    assert (found[0], found[1] > 0.5, found[2]) == (0, True, 0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["permute", "drop"])
def test_a_ranker_is_scored_query_by_query(X, y_real, method):
    settings = {"n_estimators": 5, "min_child_samples": 2, "verbose": -1, "n_jobs": 1}
    ranker, queries = pytest.importorskip("lightgbm").LGBMRanker(**settings), np.arange(60) // 5
    ndcg = make_scorer(lambda truth, said: ndcg_score([truth], [said]))
    arguments = {"groups": queries, "params": {"group": [5] * 12}, "scoring": ndcg}
    result = evaluated(ranker, X, np.digitize(y_real, [-1, 1]), **arguments)
    assert dcv.importance(result, method=method).index[0] == 1


@pytest.mark.slow
def test_a_booster_keeps_its_offset(X, y_real):
    booster = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)
    offset = 100 * np.random.default_rng(0).normal(size=60)
    arguments = {"scoring": MSE, "cv": 5}
    shifted = evaluated(booster, X, y_real + offset, params={"init_score": offset}, **arguments)
    plain = evaluated(booster, X, y_real, params={"init_score": 0 * offset}, **arguments)
    assert figures(plain).loc[1, "importance"] > 0.1
    assert_frame_equal(figures(shifted), figures(plain), atol=1e-4)
