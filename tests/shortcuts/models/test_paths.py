"""Whatever is shared, on whatever data, equals the plain refit loop."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, Lasso, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from tests.shortcuts.sharing_harness import WITH_PATHS, Case, classification, counting, regression

RIDGE = {"fit_intercept": [True, False], "solver": ["auto", "svd", "lsqr"]}
NEIGHBORS = {
    "weights": ["uniform", "distance"],
    "algorithm": ["auto", "brute", "ball_tree"],
    "metric": ["minkowski", "manhattan", "cosine"],
}
FOREST = {"bootstrap": [True, False], "max_depth": [None, 2], "random_state": [None, 1]}
TREE = {"max_depth": [None, 3], "max_features": [None, 1], "random_state": [None, 1]}
BOOSTING = {"subsample": [1.0, 0.6], "max_features": [None, 1], "n_iter_no_change": [None, None, 1]}
HISTOGRAM = {
    "early_stopping": [False, True],
    "n_iter_no_change": [1],
    "max_features": [1.0, 0.5],
    "min_samples_leaf": [3],
    "max_leaf_nodes": [3],
}
SVM = {"kernel": ["rbf", "linear", "poly"], "gamma": ["scale", "auto"], "max_iter": [2000]}
PENALTIES = [-1.0, 0.01, 0.1, 0.3, 1, 3, 30.0]
GRAM = {"precompute": [True]}  # without it, scikit-learn 1.6 words a warning otherwise
BALANCED = {"class_weight": [None, "balanced"]}
ALPHAS = [-1.0, 0, 1e-10, 1e-4, 0.1, 1, 1.0, 30.0, 1e8]
PRUNINGS = [-1.0, 0, 1e-3, 0.01, 0.03, 0.1, 5]
COUNTS = [0, 1, 2, 3, 4, 6, 9]

GRIDS = {
    Ridge: ("alpha", ALPHAS, RIDGE),
    RidgeClassifier: ("alpha", ALPHAS, RIDGE | BALANCED),
    Lasso: ("alpha", ALPHAS, GRAM | {"fit_intercept": [True, False]}),
    ElasticNet: ("alpha", ALPHAS, GRAM | {"l1_ratio": [0, 0.5, 1], "positive": [False, True]}),
    KNeighborsClassifier: ("n_neighbors", [*COUNTS, 100], NEIGHBORS),
    KNeighborsRegressor: ("n_neighbors", [*COUNTS, 100], NEIGHBORS),
    DecisionTreeClassifier: ("ccp_alpha", PRUNINGS, TREE | BALANCED),
    DecisionTreeRegressor: ("ccp_alpha", PRUNINGS, TREE),
    ExtraTreeClassifier: ("ccp_alpha", PRUNINGS, TREE),
    ExtraTreeRegressor: ("ccp_alpha", PRUNINGS, TREE),
    RandomForestClassifier: ("n_estimators", COUNTS, FOREST | BALANCED),
    RandomForestRegressor: ("n_estimators", COUNTS, FOREST),
    ExtraTreesClassifier: ("n_estimators", COUNTS, FOREST),
    ExtraTreesRegressor: ("n_estimators", COUNTS, FOREST),
    GradientBoostingClassifier: ("n_estimators", COUNTS, BOOSTING),
    GradientBoostingRegressor: ("n_estimators", COUNTS, BOOSTING),
    HistGradientBoostingClassifier: ("max_iter", COUNTS, HISTOGRAM | BALANCED),
    HistGradientBoostingRegressor: ("max_iter", COUNTS, HISTOGRAM),
    SVC: ("C", PENALTIES, SVM | BALANCED),
    SVR: ("C", PENALTIES, SVM),
    NuSVC: ("nu", [0.1, 0.2, 0.3, 0.4, 0.5, 2], SVM),
    NuSVR: ("C", PENALTIES, SVM),
    PLSRegression: ("n_components", [*COUNTS, 15], {"scale": [True, False]}),
    PCA: ("n_components", [*COUNTS, 0.5], {"whiten": [False, True], "copy": [True, False]}),
}
# The share of its fits that each family saves on these cases, less a margin for other machines.
# A family that gives up, or raises, falls back to right answers: only this shows it.
SAVED = {
    Ridge: 0.65,
    RidgeClassifier: 0.23,
    KNeighborsClassifier: 0.26,
    KNeighborsRegressor: 0.12,
    Lasso: 0.4,
    ElasticNet: 0.7,
    DecisionTreeClassifier: 0.45,
    DecisionTreeRegressor: 0.48,
    ExtraTreeClassifier: 0.27,
    ExtraTreeRegressor: 0.42,
    RandomForestClassifier: 0.45,
    RandomForestRegressor: 0.54,
    ExtraTreesClassifier: 0.48,
    ExtraTreesRegressor: 0.48,
    GradientBoostingClassifier: 0.2,
    GradientBoostingRegressor: 0.09,
    HistGradientBoostingClassifier: 0.22,
    HistGradientBoostingRegressor: 0.37,
    SVC: 0.33,
    SVR: 0.24,
    NuSVC: 0.14,
    NuSVR: 0.35,
    PLSRegression: 0.04,
    PCA: 0.11,
}
PREFIXES = [
    [],
    [],
    [StandardScaler()],
    [SimpleImputer(), "passthrough", StandardScaler(copy=False)],
    [GaussianRandomProjection(3)],
]


def _with(X, where, value):
    X = X.copy()
    X[where] = value
    return X


HARDSHIPS = {
    "duplicate rows": lambda X: _with(X, np.s_[-6:], X[:6]),
    "ties": np.round,
    "constant column": lambda X: _with(X, np.s_[:, 0], 0.1),
    "near-constant column": lambda X: _with(X, np.s_[:, 0], 1 + 1e-12 * X[:, 0]),
    "collinear columns": lambda X: _with(X, np.s_[:, 1], 2 * X[:, 0]),
    "non-zero in one row": lambda X: _with(X, np.s_[1:, -1], 0),
    "offset": lambda X: X + 1e9,
    "uneven scales": lambda X: X * np.logspace(-4, 4, X.shape[1]),
    "missing value": lambda X: _with(X, np.s_[3, 0], np.nan),
}
CONTAINERS = [
    np.asarray,
    np.asarray,
    np.asfortranarray,
    lambda X: X.astype(np.float32),
    lambda X: np.nan_to_num(3 * X).astype(np.int64),
    lambda X: pd.DataFrame(X).add_prefix("x"),
    sparse.csr_array,
]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _target(rng, signal, has_classes):
    if not has_classes:
        forms = [signal, np.round(signal).astype(int), signal.astype(np.float32), signal + 1e9]
        columns = np.column_stack([signal, rng.normal(size=len(signal))])
        return _pick(rng, [*forms, pd.Series(signal), columns, columns[:, :1]])
    codes = np.digitize(signal, _pick(rng, [[0], [-0.7, 0.7]]))
    if rng.random() < 0.5:
        codes[0] = 3  # a class of one sample
    names = np.array(["b", "a", "ccc", "dd"])[codes]
    columns = np.column_stack([codes > 0, signal > 0.5]).astype(int)
    return _pick(rng, [codes, names, pd.Series(names), codes * 2.0, codes > 0, columns])


def _models(kind, rng):
    parameter, values, others = GRIDS[kind]
    base = kind(**{name: _pick(rng, choices) for name, choices in others.items()})
    before, after = _pick(rng, PREFIXES), []
    if kind is PCA:
        trees = [DecisionTreeClassifier(), DecisionTreeRegressor()]
        after = [_pick(rng, [*trees, KNeighborsClassifier(3), Ridge()])]
    chosen = [values[at] for at in rng.choice(len(values), rng.integers(3, 6), replace=False)]
    if parameter == "alpha" and rng.random() < 0.5:
        chosen += list(np.logspace(-6, 3, 10))  # enough for an eigendecomposition to pay
    settings = [{parameter: value} for value in chosen]
    if parameter == "n_neighbors":
        settings += [{parameter: chosen[0], "weights": each} for each in NEIGHBORS["weights"]]
    for setting in settings:
        steps = [*before, clone(base).set_params(**setting), *after]
        named = [*((f"step{i}", step) for i, step in enumerate(steps[:-1])), ("last", steps[-1])]
        yield Pipeline(named) if len(steps) > 1 else steps[0]


def make_case(kind, seed):
    rng = np.random.default_rng([seed, *kind.__name__.encode()])
    models = list(_models(kind, rng))
    rows, columns = _pick(rng, [(36, 4), (24, 30), (60, 3), (45, 17)])
    X = rng.normal(size=(rows, columns))
    y = _target(rng, X[:, 0] + rng.normal(size=rows) / 2, is_classifier(models[0]))
    for name in rng.choice(list(HARDSHIPS), seed % 3):
        X = HARDSHIPS[name](X)
    X = _pick(rng, CONTAINERS)(X)
    name = "last__sample_weight" if isinstance(models[0], Pipeline) else "sample_weight"
    params = _pick(rng, [None, None, None, {name: rng.integers(0, 4, rows)}])
    splits = Splits.of(_pick(rng, [KFold(3), LeaveOneOut()]).split(X), rows)
    splits = splits.take(slice(3)).shortened(_pick(rng, [None, None, 14]))
    outputs = Outputs(responses=True, new=rng.random() < 0.5)
    return Case(models, X, y, outputs, cv=splits, params=params, X_new=X[:7])


def _counting_fits(kind):
    return counting(kind, "fit_transform" if kind is PCA else "fit")


def is_svm(kind):
    return "svm" in kind.__module__


def test_every_estimator_with_a_path_is_tried():
    assert set(GRIDS) == set(SAVED) == set(WITH_PATHS)


@pytest.mark.parametrize("kind", GRIDS, ids=lambda kind: kind.__name__)
@pytest.mark.slow
def test_shared_work_equals_separate_fits_and_saves_its_share_of_them(kind):
    n_separate = n_saved = 0
    for seed in range(6 if GRIDS[kind][0] in ("alpha", "ccp_alpha", "n_estimators") else 16):
        case = make_case(kind, seed)
        with _counting_fits(kind) as shared:
            found = case.shared()
        with _counting_fits(kind) as separate:
            expected = case.separate()
        case.assert_equal(found, expected)
        n_separate += separate["calls"]
        # An SVM is fitted for every candidate, on a shared kernel matrix.
        n_saved += found.n_derived if is_svm(kind) else separate["calls"] - shared["calls"]
    assert n_saved / n_separate >= SAVED[kind]


@pytest.mark.parametrize(
    "kind", [kind for kind in GRIDS if not is_svm(kind)], ids=lambda k: k.__name__
)
def test_on_plain_data_a_grid_takes_one_fit_a_split_and_one_to_check(kind):
    models = [kind(**{GRIDS[kind][0]: value}) for value in (1, 2, 3, 4)]
    if kind is PCA:
        models = [Pipeline([("pca", pca), ("last", Ridge())]) for pca in models]
    X, y = classification() if is_classifier(models[0]) else regression()
    Case(models, X, y, cv=3).shared()  # a path may probe scikit-learn, once in a process
    with _counting_fits(kind) as counter:
        Case(models, X, y, cv=3).shared()
    assert counter["calls"] == 3 + 1
