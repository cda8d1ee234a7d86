"""Importance by dropping must equal the comparison of two models that are fitted apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.core.model import Model, Params
from dcv.inspection.dropping import may_pick_columns
from tests.learners import Mean

FIGURES = ["importance", "low", "high"]
WEIGHTS = np.linspace(1, 3, 60)
ORDER = np.random.default_rng(0).permutation(60)


def evaluated(model, X, y, **arguments):
    return dcv.evaluate(model, X, y, **{"cv": 3, "n_jobs": 1, "random_state": 0} | arguments)


def compared(whole, rest, scoring=None):
    """Return what ``compare`` says of two results, as a row of the table."""
    both = dcv.combine(a=whole, b=rest)
    found = both.compare(*both.models, scoring)
    return [found.difference, found.low, max(found.high, 0)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"cv": "2x2", "score_weights": WEIGHTS, "params": {"sample_weight": WEIGHTS[::-1]}},
        {"cv": "loo", "groups": ORDER // 12},
        {"time": ORDER},
        {"scoring": lambda fitted, X, y: {"own": fitted.score(X, y)}},
    ],
)
def test_it_equals_a_comparison_with_the_rest_of_the_columns(X, y_real, arguments):
    tree = DecisionTreeRegressor(max_depth=3, max_features=1)
    whole, rest = (evaluated(tree, part, y_real, **arguments) for part in (X, X[:, [0, 2]]))
    found = dcv.importance(whole, method="drop", columns=[1])
    assert_allclose(found.loc[1, FIGURES].tolist(), compared(whole, rest))


@pytest.mark.parametrize("cv", ["loo", pytest.param("lpo", marks=pytest.mark.slow)])
def test_an_auc_equals_a_comparison(X, y_binary, cv):
    X, y = X[:24], np.array(["no", "yes"])[y_binary[:24]]
    whole, rest = (evaluated(RidgeClassifier(100), x, y, cv=cv) for x in (X, X[:, [0, 2]]))
    found = dcv.importance(whole, method="drop", columns=[1], scoring="roc_auc")
    assert_allclose(found.loc[1, FIGURES].tolist(), compared(whole, rest, "roc_auc"))


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1", "balanced_accuracy"])
def test_scores_on_unequal_folds_are_the_scorers(X, y_binary, scoring):
    X, y = X[:59], y_binary[:59]
    arguments = {"scoring": scoring, "score_weights": WEIGHTS[:59]}
    whole, rest = (evaluated(GaussianNB(), x, y, **arguments) for x in (X, X[:, [0, 2]]))
    found = dcv.importance(whole, method="drop", columns=[1])
    assert_allclose(found.loc[1, FIGURES].tolist(), compared(whole, rest))


def test_two_copies_of_a_signal_matter_only_as_a_set(X, y_real):
    result = evaluated(LinearRegression(), X[:, [0, 1, 1]], y_real, cv="loo")
    found = dcv.importance(result, method="drop", columns={"one": 1, "both": [1, 2]})
    assert found.index.tolist() == ["both", "one"]
    assert found.loc["both", "low"] > 0.2
    assert found.loc["one", "importance"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "picker",
    [
        make_column_transformer(("passthrough", [0, 1])),
        pytest.param(make_column_transformer(("passthrough", ["a", "b"])), marks=pytest.mark.slow),
        pytest.param(FunctionTransformer(lambda rows: rows.iloc[:, :2]), marks=pytest.mark.slow),
    ],
)
def test_a_model_that_picks_columns_still_gets_the_right_ones(X, y_real, picker):
    table = pd.DataFrame(X, columns=list("abc"))
    whole = evaluated(make_pipeline(picker, Ridge()), table, y_real)
    found = dcv.importance(whole, method="drop", columns=["a", "c"])
    expected = compared(whole, evaluated(Ridge(), table[["b"]], y_real))
    assert_allclose(found.loc[["a", "c"], FIGURES], [expected, [0, 0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    "columns", [["c", "b"], [-1, 1], slice(1, 3), make_column_selector("b|c"), [False, True, True]]
)
def test_a_column_transformer_loses_the_column_itself(X, y_real, columns):
    """Held constant, the column would be an intercept."""
    frame, y, last = pd.DataFrame(X, columns=list("abc")), y_real + 9, Ridge(fit_intercept=False)
    pick = make_column_transformer(("passthrough", columns), remainder="passthrough")
    result = evaluated(make_pipeline(pick, last), frame, y)
    found = dcv.importance(result, method="drop", columns=["a", "b"])
    expected = dcv.importance(evaluated(last, frame, y), method="drop", columns=["a", "b"])
    assert_allclose(found[FIGURES], expected[FIGURES])


def test_only_a_branch_whose_columns_would_shift_has_one_held(X, y_real):
    first = FunctionTransformer(lambda rows: rows[:, :1])
    pick = make_column_transformer((first, [0, 1]), ("passthrough", [2]))
    model = Pipeline([("pick", pick), ("on_columns", Ridge())])
    for grid, replaces_it in ({"on_columns__alpha": [1]}, False), ({"pick": ["passthrough"]}, True):
        result = evaluated(dcv.GridSearchCV(model, grid, cv=2), X, y_real, cv=2)
        notes = dcv.importance(result, method="drop", columns=[0, 2])["note"]
        assert notes.str.contains("held constant").to_dict() == {0: True, 2: replaces_it}


@pytest.mark.filterwarnings("error")
def test_a_column_is_held_at_a_value_that_is_not_missing(X, y_real):
    X[:50:2, 0] = np.nan
    picker = make_column_transformer((SimpleImputer(), lambda _: [0, 1]))  # which warns if empty
    whole = evaluated(make_pipeline(picker, Ridge()), X, y_real, cv=2)
    found = dcv.importance(whole, method="drop", columns=[0])
    expected = compared(whole, evaluated(Ridge(), X[:, [1]], y_real, cv=2))
    assert_allclose(found.loc[0, FIGURES].tolist(), expected)


def test_a_model_that_needs_its_number_of_columns_keeps_them(X, y_real):
    whole = evaluated(make_pipeline(PCA(3), Ridge()), X, y_real)
    found = dcv.importance(whole, method="drop", columns=[1])
    expected = compared(whole, evaluated(Ridge(), X[:, [0, 2]], y_real))
    assert_allclose(found.loc[1, FIGURES].tolist(), expected)


@pytest.mark.slow
def test_without_any_column_the_mean_is_left(X, y_real):
    whole = evaluated(Ridge(), X, y_real, cv="loo")
    found = dcv.importance(whole, method="drop", columns={"all": range(3)})
    expected = compared(whole, evaluated(Mean(), X, y_real, cv="loo"))
    assert_allclose(found.loc["all", FIGURES].tolist(), expected)


def test_a_useless_column_is_not_said_to_do_harm(X, y_real):
    # A column that is orthogonal to the rest makes every left-out prediction a little worse.
    others = np.c_[np.ones(60), X, y_real]
    noise = ORDER - others @ np.linalg.lstsq(others, ORDER)[0]
    whole, rest = (evaluated(Ridge(), x, y_real, cv="loo") for x in (np.c_[X, noise], X))
    assert dcv.combine(a=whole, b=rest).compare("a/ridge", "b/ridge").high < 0
    row = dcv.importance(whole, method="drop", columns=[3]).loc[3]
    assert row["low"] < row["importance"] < row["high"] == 0


def test_models_that_may_pick_columns_are_told_from_those_that_cannot():
    boosting = HistGradientBoostingRegressor
    cannot = [
        RandomForestRegressor(),
        boosting(),
        LogisticRegression(class_weight={0: 2}),
        make_pipeline(OneHotEncoder(max_categories=3), MinMaxScaler(), SVR()),
        make_pipeline(FunctionTransformer(np.log1p), SelectKBest(f_regression), Ridge()),
        dcv.GridSearchCV(Ridge(), {"alpha": [1, 2]}, scoring=lambda *_: 0),
    ]
    may = [
        Mean(),
        boosting(categorical_features=[0]),
        boosting(interaction_cst=[{0, 1}]),
        GridSearchCV(boosting(), [{"categorical_features": [[0], [1]]}]),
        SVR(kernel=lambda a, b: a[:, :1] @ b[:, :1].T),
    ]
    assert [model for model in [*cannot, *may] if may_pick_columns(Model("", model))] == may
    assert may_pick_columns(Model("", Ridge(), Params(fixed={"categorical_feature": [0]})))


@pytest.mark.slow
def test_dropping_gives_the_same_in_every_place(X, y_real, place):
    picks = make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), Ridge())
    result = evaluated({"plain": Ridge(), "picks": picks}, X, y_real)
    expected = dcv.importance(result, "plain", method="drop")[FIGURES]
    for model in result.models:
        assert_allclose(dcv.importance(result, model, method="drop", **place)[FIGURES], expected)
