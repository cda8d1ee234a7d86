"""The paths of the elastic net and of logistic regression, on tables that strain them."""

import warnings
from functools import wraps

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.model_selection import KFold, ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.core.notes import Code
from dcv.core.rows import dense
from dcv.core.splits import Splits
from dcv.shortcuts.base import OnDoubles
from dcv.shortcuts.models.logistic import path as logistic_path
from dcv.shortcuts.models.logistic.objective import converged, tolerance
from tests.shortcuts.sharing_harness import Case, counting, regression

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

X, _ = regression(90, 4)
SIGNAL = X @ [1, -1, 0.5, 0] + np.random.default_rng(1).normal(size=90)
TWO, THREE = (np.array(["b", "a", "c"])[np.digitize(SIGNAL, at)] for at in ([0.4], [-1, 0.6]))
WEIGHTS = {"sample_weight": np.arange(90) % 4 / 2}
TABLES = {
    "plain": X,
    "one-hot": np.c_[X, np.eye(3)[np.arange(90) % 3], np.eye(2)[np.arange(90) % 2]],
    "collinear": np.c_[X, X[:, 0], X[:, 1] - X[:, 2], np.ones(90), np.zeros(90)],
    "duplicate rows": np.round(X)[np.arange(90) // 2 * 2],
    "wide": np.c_[X, regression(90, 70)[0]],
    "sparse": sparse.csr_array(X * (np.abs(X) > 0.5)),
    "frame": pd.DataFrame(np.round(2 * X).astype(int)).add_prefix("x"),
}
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in list(TABLES)[2:]]


def nets(**fixed):
    grid = ParameterGrid({"alpha": [1e-3, 0.05, 0.5], "l1_ratio": [0.1, 1]})
    return [ElasticNet(**setting, **fixed) for setting in grid]


def checked(case):
    """Compare with separate fits. scikit-learn 1.6 words a warning otherwise on a Gram matrix."""
    shared, separate = case.shared(), case.separate()
    for run in shared, separate:
        run.warnings = {(category, text[:40]) for category, text in run.warnings}
    case.assert_equal(shared, separate)
    assert not shared.messages
    return shared


@pytest.mark.parametrize("table", ["one-hot", *SLOW])
@pytest.mark.parametrize("params", [None, WEIGHTS], ids=["plain", "weighted"])
def test_an_elastic_net_grid_equals_its_fits(table, params):
    assert checked(Case(nets(), TABLES[table], SIGNAL, cv=2, params=params)).n_derived == 2 * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixed", "X", "y"),
    [
        ({"positive": True, "fit_intercept": False}, X + 1, SIGNAL),
        ({"selection": "random"}, TABLES["collinear"], SIGNAL),
        ({"precompute": True, "copy_X": False}, X, np.c_[SIGNAL, X[:, 0] ** 2]),
        ({}, regression(90, 200)[0], SIGNAL),
    ],
    ids=["positive", "random order", "outputs", "too wide for a Gram matrix"],
)
def test_an_elastic_net_grid_follows_the_other_parameters(fixed, X, y):
    assert checked(Case(nets(**fixed), X, y, cv=2)).n_derived == 2 * 5


def test_uneven_scales_and_a_category_that_training_lacks_keep_the_gram_matrix():
    table = np.c_[X * [1e6, 1, 1e-2, 10], np.where(np.arange(90) == 3, 9.4, -0.1)]
    assert checked(Case(nets(), table, SIGNAL, cv=2)).n_derived == 2 * 5


def test_sparse_rows_far_from_the_origin_are_left_to_their_own_rounding():
    assert checked(Case(nets(), sparse.csr_array(X + 1e5), SIGNAL, cv=2)).n_derived == 0


def test_very_sparse_rows_get_no_gram_matrix_and_the_note_says_why():
    table = sparse.random(90, 150, 0.01, "csr", random_state=0)
    models = dcv.grid(ElasticNet(), {"alpha": [0.5, 1.0]})
    work = dcv.evaluate(models, table, SIGNAL, cv=2, n_jobs=1).work
    assert not work["shortcut"].any()
    assert work["note"].str.startswith("no shared fit across its grid, as a Gram matrix").all()


def test_a_descent_that_stops_short_warns_or_fails_as_its_fit_does():
    case = Case(nets(max_iter=8), TABLES["wide"], SIGNAL, cv=2)
    shared = checked(case)
    assert shared.n_derived == 2 * 5 and "ConvergenceWarning" in str(shared.warnings)
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        models = [ElasticNet(alpha, max_iter=30) for alpha in (1e-3, 1, 2, 3)]
        strict = Case(models, TABLES["wide"], SIGNAL, cv=2).shared()
    assert [model for model, *_ in strict.failures] == [0, 0] and strict.n_derived == 2 * 2


def logistic(l1_ratio=0, **settings):
    """Spell the penalty as this version of scikit-learn does."""
    if LogisticRegression().get_params().get("penalty") != "l2":
        return LogisticRegression(l1_ratio=l1_ratio, **settings)
    if l1_ratio in (0, 1):
        return LogisticRegression("l1" if l1_ratio else "l2", **settings)
    return LogisticRegression("elasticnet", l1_ratio=l1_ratio, **settings)


def logistics(kinds, strengths=(0.2, 2), **fixed):
    return [logistic(r, solver=solver, C=C, **fixed) for solver, r in kinds for C in strengths]


def assert_converged(models, X, y, params=None, least=0.0, offset=0):
    """Check that every model is derived on a split, and equals a converged fit.

    That fit is spared the ``offset``, which only moves its intercept but would make it stall.
    """
    splits = Splits.of(KFold(4).split(y), len(y)).take(slice(1))
    run = Case(models, X + offset, y, cv=splits, params=params, level="solver").shared()
    assert run.n_derived == len(models) and not run.messages
    assert "ConvergenceWarning" not in str(run.warnings)
    ((train, test),), rows = splits, dense(X)
    own = {name: values[train] for name, values in (params or {}).items()}
    for outcome in run.outcomes:
        model = clone(models[outcome.model]).set_params(random_state=0)
        allowed = max(tolerance(model), least)
        with warnings.catch_warnings(action="ignore"):
            real = OnDoubles(converged(model)).fit(rows[train], y[train], **own)
        assert_array_equal(outcome.responses["predict"], real.predict(rows[test]))
        # Under L1, collinear columns leave open a shift of all the classes' scores.
        may_shift = len(real.classes_) > 2 and model.solver == "saga" and X.shape[1] > 4
        for method in ["predict_proba", "decision_function"][: 2 - may_shift]:
            expected = getattr(real, method)(rows[test])
            assert_allclose(outcome.responses[method], expected, allowed, allowed)


BINARY = [("lbfgs", 0), ("liblinear", 0), ("liblinear", 1), ("saga", 1)]


@pytest.mark.parametrize("table", ["one-hot", *SLOW])
def test_a_logistic_grid_equals_converged_fits(table):
    assert_converged(logistics(BINARY), TABLES[table], TWO)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["one-hot", "collinear", "sparse"])
def test_so_does_one_of_three_classes(table):
    kinds = [("newton-cg", 0), ("sag", 0), ("saga", 0.5), ("saga", 1)]
    assert_converged(logistics(kinds), TABLES[table], THREE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixed", "X", "params"),
    [
        ({"class_weight": "balanced"}, X, WEIGHTS),
        ({"class_weight": {"a": 2}, "intercept_scaling": 3}, X, None),
        ({"fit_intercept": False}, X + 1, WEIGHTS),
        ({}, X.astype(np.float32), None),
    ],
    ids=["balanced", "scaled intercept", "no intercept", "float32"],
)
def test_a_logistic_grid_follows_the_other_parameters(fixed, X, params):
    assert_converged(logistics(BINARY, **fixed), X, TWO, params, least=1e-5)


def test_nearly_separable_rows_on_uneven_scales_are_derived():
    y = np.where(X[:, 0] + X[:, 1] > 0, 3, -1)
    models = logistics([("lbfgs", 0)], np.logspace(-4, 5, 4))
    assert_converged(models, X * [1e3, 1, 1e-2, 10], y, offset=np.array([0, 2000, 0, 0]))


def test_a_search_at_the_level_solver_fits_only_to_audit_and_to_refit():
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    grid, scores, counts = {"logisticregression__C": [0.01, 1, 100]}, [], []
    for level in "solver", "exact":
        search = dcv.GridSearchCV(model, grid, scoring="neg_log_loss", cv=3, n_jobs=1)
        with counting(LogisticRegression) as counter:
            search.set_params(shortcuts=level, return_train_score=True).fit(X, THREE)
        scores.append([search.cv_results_[f"mean_{rows}_score"] for rows in ("test", "train")])
        counts.append(counter["calls"])
    assert counts == [2 + 1, 9 + 1]
    assert_allclose(*scores, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("X", "y", "more"),
    [
        (np.where(np.arange(90)[:, None] == 5, np.nan, X), TWO, []),
        (X, np.where(np.arange(90) < 45, "a", "b"), []),
        (X, SIGNAL, []),
        (X, TWO, [logistic(1, solver="lbfgs"), logistic(C=-1.0), logistic(2, solver="saga")]),
    ],
    ids=["missing value", "one class", "no classes", "invalid parameters"],
)
def test_a_logistic_grid_fails_as_its_fits_do(X, y, more):
    case = Case(logistics([("lbfgs", 0)]) + more, X, y, cv=2, level="solver")
    assert case.shared().failures == case.separate().failures != []


def _with_another_penalty(monkeypatch):
    fit = LogisticRegression.fit

    @wraps(fit)
    def changed(self, X, y, sample_weight=None):
        return fit(self, X, y, np.full(len(y), 1.1))

    monkeypatch.setattr(LogisticRegression, "fit", changed)


def _stopping_early(monkeypatch):
    monkeypatch.setattr(logistic_path, "_PRECISION", 100)
    monkeypatch.setattr(logistic_path, "_TRIAL_TOLERANCE", 1)


@pytest.mark.parametrize("fault", [_with_another_penalty, _stopping_early])
def test_each_part_of_the_logistic_audit_finds_its_fault(fault, monkeypatch):
    fault(monkeypatch)
    shared = Case(logistics([("lbfgs", 0)]), X, TWO, cv=2, level="solver").checked()
    assert shared.n_derived == 0
    assert [message.reason.code for message in shared.messages] == [Code.FAILED_AUDIT]
