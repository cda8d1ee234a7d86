"""Every step rule, alone and composed, on tables with text, gaps and rare values."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import feature_selection as fs
from sklearn import preprocessing as pp
from sklearn.base import is_classifier
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVR

from dcv.shortcuts import registry
from dcv.shortcuts.base import Family, NoShortcut, Path, StepRule
from dcv.shortcuts.registry import covered_types
from dcv.shortcuts.steps.rowwise import check_rowwise
from tests.shortcuts.harness import assert_like_refits, through_dcv

N_ROWS = 40
NUMBERS, GAPPY, TEXT = ["a", "b", "c"], ["gappy", "counts"], ["town", "size"]


def snv(X):
    X = np.asarray(X)
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)


def one_hot(**settings):
    return pp.OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False, **settings})


# Each is some steps for some columns.
STEPS = [
    ([pp.StandardScaler()], NUMBERS),
    ([pp.MinMaxScaler((-1, 2))], NUMBERS),
    ([pp.MinMaxScaler(clip=True)], NUMBERS),
    ([pp.MaxAbsScaler(), pp.Binarizer(threshold=0.1)], NUMBERS),
    ([pp.RobustScaler(unit_variance=True)], NUMBERS),
    ([pp.Normalizer(), fs.VarianceThreshold(0.05)], NUMBERS),
    ([pp.FunctionTransformer(snv), fs.SelectKBest(fs.f_regression, k=2)], NUMBERS),
    ([pp.StandardScaler(), fs.SelectPercentile(fs.f_regression, percentile=60)], NUMBERS),
    ([pp.StandardScaler(), PCA(2)], NUMBERS),
    ([make_union(PCA(1, whiten=True), pp.FunctionTransformer(np.tanh))], NUMBERS),
    ([pp.StandardScaler(), pp.PolynomialFeatures(include_bias=False)], NUMBERS[:2]),
    ([SimpleImputer(), pp.StandardScaler()], GAPPY),
    ([SimpleImputer(), pp.StandardScaler(), PCA(2)], NUMBERS + GAPPY),
    ([SimpleImputer(strategy="median", add_indicator=True), pp.StandardScaler()], GAPPY),
    ([SimpleImputer(strategy="constant"), pp.MinMaxScaler()], GAPPY),
    ([SimpleImputer(strategy="most_frequent"), one_hot()], TEXT),
    ([one_hot()], TEXT),
    ([one_hot(drop="first"), pp.StandardScaler()], TEXT),
    ([one_hot(max_categories=3, handle_unknown="infrequent_if_exist")], TEXT),
    ([one_hot(min_frequency=4, sparse_output=True)], TEXT),
    ([pp.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)], ["town"]),
]
ESTIMATORS = [
    Ridge(),
    LinearRegression(),
    RidgeCV(),
    Lasso(0.03),
    PLSRegression(2),
    SVR(),
    KNeighborsRegressor(3),
    LogisticRegression(class_weight="balanced"),
    LinearDiscriminantAnalysis(),
    GaussianNB(var_smoothing=0.01),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(rng, n_rows=N_ROWS):
    """One town occurs once, so that its row is new to its own split."""
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)) * [1, 3, 0.5] + [0, 2, 1], columns=NUMBERS)
    frame["gappy"] = np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(50, 10, n_rows))
    frame["counts"] = np.where(rng.random(n_rows) < 0.1, np.nan, rng.poisson(2, n_rows))
    frame["town"] = ["Oslo", *rng.choice(["Bern", "Graz", "Lyon"], n_rows - 1, p=[0.5, 0.4, 0.1])]
    frame["size"] = pd.Series(rng.choice(["S", "M", "L"], n_rows), dtype=object).where(
        rng.random(n_rows) > 0.1
    )
    signal = frame["a"] + frame["b"] / 3 + (frame["town"] == "Bern") + frame["gappy"].isna()
    return frame, (signal + rng.normal(size=n_rows)).to_numpy()


def loo(X):
    return LeaveOneOut().split(X)


def composed(parts, estimator):
    branches = [(make_pipeline(*steps), columns) for steps, columns in parts]
    return make_pipeline(make_column_transformer(*branches, sparse_threshold=0), estimator)


def answered(model, X, y, pairs=None, X_new=None):
    y = y > np.median(y) if is_classifier(model) else y
    run = assert_like_refits(model, X, y, pairs or loo(X), X_new=X_new)
    assert "audit" not in run.note and "raised" not in run.note
    return len(run.by_shortcut) / len(run.responses)


def test_every_step_with_a_rule_is_tried():
    tried = {type(step) for steps, _ in STEPS for step in steps}
    assert tried >= set(covered_types(StepRule))


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "part", STEPS, ids=lambda part: "-".join(type(s).__name__ for s in part[0])
)
@pytest.mark.slow
def test_a_step_gives_what_refits_give(part, rng):
    X, y = table(rng)
    assert answered(composed([part], Ridge()), X, y) >= 0.8


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_steps_compose_before_any_estimator(estimator, seeds=range(4)):
    shares = []
    for seed in seeds:
        rng = np.random.default_rng([seed, *type(estimator).__name__.encode()])
        (X, y), parts = table(rng), [STEPS[at] for at in rng.choice(len(STEPS), 2, replace=False)]
        pairs = list(KFold(20).split(X)) if seed % 2 else None
        X_new = (
            table(rng, 6)[0] if isinstance(estimator, Ridge | Lasso | LogisticRegression) else None
        )
        shares.append(
            answered(
                composed([*parts, ([pp.StandardScaler()], ["a"])], estimator), X, y, pairs, X_new
            )
        )
    assert np.mean(shares) >= 0.4


@pytest.mark.slow
def test_columns_may_be_chosen_by_type_passed_through_and_returned_as_frames(rng):
    X, y = table(rng)
    numbers = make_pipeline(SimpleImputer(strategy="median"), pp.StandardScaler())
    by_type = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), (one_hot(), TEXT)
    )
    first = make_column_transformer(
        (one_hot(), ["town"]), ("drop", [*GAPPY, "size"]), remainder="passthrough"
    )
    by_name = make_column_transformer(
        (pp.StandardScaler(), ["remainder__a"]), remainder="passthrough"
    )
    for steps in [by_type], [first.set_output(transform="pandas"), by_name]:
        assert answered(make_pipeline(*steps, Ridge()), X, y) > 0.9


@pytest.mark.parametrize(
    ("values", "gap"),
    [
        ([None] * 13 + ["a"] * 14 + ["b"] * 9, np.nan),
        ([None] * 14 + ["a"] * 13 + ["b"] * 9, np.nan),
        ([None] * 13 + ["a"] * 14 + ["b"] * 9, "?"),
    ],
)
def test_none_is_a_value_unless_the_imputer_takes_it_for_a_gap(values, gap, rng):
    X = rng.permutation(np.array([*values, *[gap] * 4], dtype=object))[:, None]
    imputer = SimpleImputer(strategy="most_frequent", missing_values=gap)
    assert answered(make_pipeline(imputer, one_hot(), Ridge()), X, rng.normal(size=N_ROWS)) > 0.6


@pytest.mark.slow
def test_sparse_counts_stay_exact_through_a_selector(rng):
    X, y = sparse.csr_array(rng.poisson(0.4, (100, 30))), rng.normal(size=100)
    X = X.multiply(rng.uniform(1, 2, X.shape)).tocsr()
    assert answered(make_pipeline(fs.SelectKBest(fs.chi2, k=25), MultinomialNB()), X, y) > 0.6


@pytest.mark.parametrize("outside", [True, False])
@pytest.mark.slow
def test_a_function_of_the_target(outside, X, y_real):
    inner = Ridge() if outside else make_pipeline(pp.StandardScaler(), Ridge())
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
    model = make_pipeline(pp.StandardScaler(), model) if outside else model
    assert answered(model, X, np.exp(y_real), X_new=X[:4] + 1) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X - X.mean(axis=0),
        lambda X: X / np.abs(X).max(),
        lambda X: np.cumsum(X, axis=0),
        lambda X: np.minimum(X, np.sort(X, axis=0)[-2:][0]),
    ],
)
def test_a_function_that_looks_at_other_rows_is_refitted(function, X, y_real):
    model = make_pipeline(pp.FunctionTransformer(function), Ridge())
    run = through_dcv(model, X[:20], y_real[:20], loo(X[:20]))
    assert not run.by_shortcut and "depends on the other rows" in run.note


@pytest.mark.slow
def test_selection_on_noise_leaks_nothing(rng):
    X, y = rng.normal(size=(60, 300)), np.arange(60) % 2
    model = make_pipeline(fs.SelectKBest(k=2), LinearDiscriminantAnalysis())
    assert len(assert_like_refits(model, X, y, loo(X)).by_shortcut) >= 45


@pytest.mark.slow
def test_an_unknown_category_fails_only_its_own_split(rng):
    X, y = table(rng)
    run = assert_like_refits(composed([([pp.OneHotEncoder()], ["town"])], Ridge()), X, y, loo(X))
    assert list(run.failures) == [0] and len(run.by_shortcut) == N_ROWS - 1


@pytest.mark.parametrize("n_rows", [300, pytest.param(6000, marks=pytest.mark.slow)])
def test_a_function_that_looks_at_other_rows_only_for_a_rare_value_is_refitted(n_rows):
    def filled(frame):
        return frame.replace("?", frame["town"].mode()[0])

    X = pd.DataFrame({"town": ["Bern", "Bern", "Graz"] * (n_rows // 3)})
    X.loc[17, "town"] = "?"
    with pytest.raises(NoShortcut, match="depends on the other rows"):
        check_rowwise(filled, X, filled(X))


@pytest.mark.slow
def test_splits_that_would_come_out_sparse_fail_as_their_refits_do(rng):
    X = (rng.permutation(400).reshape(40, 10) < 121) * rng.uniform(1, 2, (40, 10))
    joined = make_column_transformer((pp.FunctionTransformer(sparse.csr_array), list(range(10))))
    model = make_pipeline(joined, pp.StandardScaler(), KNeighborsRegressor(weights="distance"))
    for X_own in X, np.where(X > 1.98, 0, X):  # just above the threshold of 0.3, and just below
        run = assert_like_refits(model, X_own, rng.normal(size=40), loo(X))
        stored = np.count_nonzero(X_own) - np.count_nonzero(X_own, axis=1)
        assert sorted(run.failures) == np.flatnonzero(stored / 390 < 0.3).tolist()


@pytest.mark.parametrize("kind", [Family, Path, StepRule])
def test_each_entry_is_listed_under_its_estimators_packages(kind):
    entries = (each for package in registry._MODULES for each in registry._entries(package))
    for entry in (each for each in entries if isinstance(each, kind)):
        for key in entry.estimators:
            assert entry in registry._entries(key if isinstance(key, str) else key.__module__)
