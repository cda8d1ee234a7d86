"""Permutations of a linear model, as columns of one target, score as scikit-learn's do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import model_selection
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import dcv
from dcv.evaluation import permuted_columns
from dcv.evaluation.permuted_columns import PermutedColumns
from tests.shortcuts.sharing_harness import classification, counting, regression

COUNT = 8
X, Y = regression(45, 4)
TWO, THREE = (classification(45, 4, classes)[1] for classes in (2, 3))
WEIGHTS = np.arange(45) % 4
GAPS = pd.DataFrame(np.where(X > 1.5, np.nan, X)).add_prefix("x").assign(kind=list("abc") * 15)
ENCODED = make_column_transformer(
    (OneHotEncoder(), ["kind"]), remainder=make_pipeline(SimpleImputer(), RobustScaler())
)
SCALED = make_pipeline(StandardScaler(), make_pipeline(Ridge(3.0)))


@pytest.fixture
def answered(monkeypatch):
    """Gains, for each permutation that is offered to the columns, whether they scored it."""
    seen, scores = [], PermutedColumns.scores

    def watched(*arguments):
        for score in scores(*arguments):
            seen.append(bool(np.isfinite(score)))
            yield score

    monkeypatch.setattr(PermutedColumns, "scores", watched)
    return seen


def assert_as_scikit_learn(model, X, y, place=None, tolerance=1e-9, **options):
    options = {"cv": KFold(3), "n_permutations": COUNT, "random_state": 3} | options
    theirs = model_selection.permutation_test_score(model, X, y, **options)
    ours = dcv.permutation_test_score(model, X, y, **options, **place or {"n_jobs": 1})
    assert_allclose(np.hstack(ours), np.hstack(theirs), tolerance, tolerance)


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "X", "y", "options"),
    [
        pytest.param(SCALED, X, Y, {"params": {"pipeline__ridge__sample_weight": WEIGHTS}}, id="w"),
        pytest.param(RidgeClassifier(), X, THREE, {}, id="classes"),
        slow(RidgeClassifier(), X, TWO, {"scoring": "roc_auc"}, id="auc"),
        slow(RidgeClassifier(), X, TWO == "ant", {"scoring": "f1"}, id="booleans"),
        slow(LinearRegression(), np.c_[X, X[:, 0] - X[:, 1]], Y, {}, id="collinear"),
        slow(LinearRegression(), regression(45, 60)[0], Y, {}, id="wide"),
        slow(Ridge(), np.round(X), np.round(Y).astype(int), {}, id="ties"),
        slow(Ridge(), X.astype(np.float32), Y, {"tolerance": 1e-5}, id="float32"),
        slow(Ridge(fit_intercept=False), X, np.c_[Y, X[:, 0] ** 2], {}, id="outputs"),
        slow(make_pipeline(ENCODED, Ridge()), GAPS, pd.Series(Y), {}, id="missing"),
        slow(make_pipeline(PCA(2), Ridge()), X, Y, {"cv": TimeSeriesSplit(3)}, id="backtest"),
        slow(Ridge(), X, Y, {"cv": ShuffleSplit(9, random_state=0)}, id="shuffled"),
        slow(Ridge(), X, Y, {"cv": GroupKFold(3), "groups": np.arange(45) // 15}, id="groups"),
        slow(Ridge(), X, Y[:, None], {"scoring": "neg_median_absolute_error"}, id="column"),
    ],
)
def test_every_permutation_is_a_column(model, X, y, options, answered):
    assert_as_scikit_learn(model, X, y, **options)
    assert answered == [True] * COUNT


def test_a_block_takes_one_fit_a_split(monkeypatch):
    monkeypatch.setattr(permuted_columns, "_CELLS_PER_BLOCK", 45 * 5)
    with counting(Ridge) as counter:
        assert_as_scikit_learn(Ridge(), X, Y)
    assert counter["calls"] == 3 * (1 + COUNT) + 3 * (1 + 2)  # scikit-learn's, and then dcv's


@pytest.mark.slow
def test_the_columns_go_to_any_place(place, answered):
    assert_as_scikit_learn(SCALED, X, Y, place)
    assert answered == [True] * COUNT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "X", "y", "options"),
    [
        (make_pipeline(SelectKBest(f_regression, k=2), Ridge()), X, Y, {}),
        (Ridge(), sparse.csr_array(X), Y, {}),
        (Ridge(solver="lsqr"), X, Y, {}),
        (RidgeClassifier(class_weight="balanced"), X, TWO, {}),
        (RidgeClassifier(), X, TWO, {"cv": 3}),
    ],
    ids=["selector", "sparse", "iterative", "class weights", "stratified"],
)
def test_what_depends_on_the_target_takes_a_round_each(model, X, y, options, answered):
    assert_as_scikit_learn(model, X, y, **options)
    assert not any(answered)


def _of_any_column(X, y):
    return np.abs(X.T @ y.reshape(len(y), -1)).max(axis=1)


class _BestColumn:
    """Has no ``get_params``, which a pipeline allows."""

    def fit(self, X, y):
        self.best = _of_any_column(X, y).argmax()
        return self

    def transform(self, X):
        return X[:, [self.best]]


@pytest.mark.parametrize("step", [SelectKBest(_of_any_column, k=1), make_union(_BestColumn())])
def test_a_selector_that_accepts_many_targets_still_selects_for_each(step):
    # The true target would decide for the whole block, and so pass the audit.
    assert_as_scikit_learn(make_pipeline(step, Ridge()), X, X[:, 0], n_permutations=4)


def test_a_permutation_that_takes_a_class_out_of_training_is_fitted(answered):
    y = np.where(np.isin(np.arange(45), [0, 44]), "rare", TWO)
    assert_as_scikit_learn(RidgeClassifier(), X, y)
    assert 0 < sum(answered) < COUNT


def test_columns_that_fail_the_audit_are_not_used(monkeypatch, answered):
    monkeypatch.setattr(permuted_columns, "_may_read_y", lambda part: False)
    assert_as_scikit_learn(make_pipeline(SelectKBest(_of_the_last_column, k=1), Ridge()), X, Y)
    assert answered == [False] * COUNT


def _of_the_last_column(X, y):
    return f_regression(X, y.reshape(len(y), -1)[:, -1])[0]


def test_an_unchanged_target_ties_with_the_true_one(answered):
    y = np.where(np.arange(12) < 1, 1.0, 0.0)
    options = {"cv": KFold(2), "scoring": "neg_mean_squared_error", "n_permutations": 40}
    score, null, _ = dcv.permutation_test_score(Ridge(), X[:12], y, **options, n_jobs=1)
    assert all(answered) and len(answered) == 40
    assert np.count_nonzero(null == score) == np.isclose(null, score, 1e-12, 0).sum() > 0
