"""Whatever is shared, on whatever data, equals the plain refit loop."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from tests.sharing.harness import Case

RIDGE = {"fit_intercept": [True, False], "solver": ["auto", "svd", "lsqr"]}
NEIGHBORS = {
    "weights": ["uniform", "distance"],
    "algorithm": ["auto", "brute", "ball_tree"],
    "metric": ["minkowski", "manhattan", "cosine"],
}
FOREST = {"bootstrap": [True, False], "max_depth": [None, 2], "random_state": [None, 1]}
BOOSTING = {"subsample": [1.0, 0.6], "max_features": [None, 1], "n_iter_no_change": [None, None, 1]}
BALANCED = {"class_weight": [None, "balanced"]}
ALPHAS = [-1.0, 0, 1e-10, 1e-4, 0.1, 1, 1.0, 30.0, 1e8]
COUNTS = [0, 1, 2, 3, 4, 6, 9]

GRIDS = [
    (Ridge, "alpha", ALPHAS, RIDGE),
    (RidgeClassifier, "alpha", ALPHAS, RIDGE | BALANCED),
    (KNeighborsClassifier, "n_neighbors", [*COUNTS, 100], NEIGHBORS),
    (KNeighborsRegressor, "n_neighbors", [*COUNTS, 100], NEIGHBORS),
    (RandomForestClassifier, "n_estimators", COUNTS, FOREST | BALANCED),
    (RandomForestRegressor, "n_estimators", COUNTS, FOREST),
    (ExtraTreesClassifier, "n_estimators", COUNTS, FOREST),
    (ExtraTreesRegressor, "n_estimators", COUNTS, FOREST),
    (GradientBoostingClassifier, "n_estimators", COUNTS, BOOSTING),
    (GradientBoostingRegressor, "n_estimators", COUNTS, BOOSTING),
    (PLSRegression, "n_components", [*COUNTS, 15], {"scale": [True, False]}),
    (PCA, "n_components", [*COUNTS, 0.5], {"whiten": [False, True], "copy": [True, False]}),
]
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


def _target(draw, rng, signal, has_classes):
    if not has_classes:
        forms = [signal, np.round(signal).astype(int), signal.astype(np.float32), signal + 1e9]
        columns = np.column_stack([signal, rng.normal(size=len(signal))])
        return draw(st.sampled_from([*forms, pd.Series(signal), columns, columns[:, :1]]))
    codes = np.digitize(signal, draw(st.sampled_from([[0], [-0.7, 0.7]])))
    if draw(st.booleans()):
        codes[0] = 3  # a class of one sample
    names = np.array(["b", "a", "ccc", "dd"])[codes]
    columns = np.column_stack([codes > 0, signal > 0.5]).astype(int)
    return draw(st.sampled_from([codes, names, pd.Series(names), codes * 2.0, codes > 0, columns]))


def _models(draw):
    kind, parameter, values, others = draw(st.sampled_from(GRIDS))
    base = kind(**{name: draw(st.sampled_from(choices)) for name, choices in others.items()})
    before, after = draw(st.sampled_from(PREFIXES)), []
    if kind is PCA:
        finals = [
            DecisionTreeClassifier(),
            DecisionTreeRegressor(),
            KNeighborsClassifier(3),
            Ridge(),
        ]
        after = [draw(st.sampled_from(finals))]
    chosen = draw(st.lists(st.sampled_from(values), min_size=3, max_size=5, unique_by=repr))
    if parameter == "alpha" and draw(st.booleans()):
        chosen += list(np.logspace(-6, 3, 10))  # enough for an eigendecomposition to pay
    for value in chosen:
        steps = [*before, clone(base).set_params(**{parameter: value}), *after]
        named = [*((f"step{i}", step) for i, step in enumerate(steps[:-1])), ("last", steps[-1])]
        yield Pipeline(named) if len(steps) > 1 else steps[0]


@st.composite
def cases(draw):
    models, rng = list(_models(draw)), np.random.default_rng(draw(st.integers(0, 1000)))
    rows, columns = draw(st.sampled_from([(36, 4), (24, 30), (60, 3), (45, 17)]))
    X = rng.normal(size=(rows, columns))
    y = _target(draw, rng, X[:, 0] + rng.normal(size=rows) / 2, is_classifier(models[0]))
    for name in draw(st.lists(st.sampled_from(list(HARDSHIPS)), max_size=2)):
        X = HARDSHIPS[name](X)
    X = draw(st.sampled_from(CONTAINERS))(X)
    name = "last__sample_weight" if isinstance(models[0], Pipeline) else "sample_weight"
    params = draw(st.sampled_from([None, None, None, {name: rng.integers(0, 4, rows)}]))
    splits = Splits.of(draw(st.sampled_from([KFold(3), LeaveOneOut()])).split(X), rows)
    splits = splits.take(slice(3)).shortened(draw(st.sampled_from([None, None, 14])))
    outputs = Outputs(responses=True, new=draw(st.booleans()))
    return Case(models, X, y, outputs, cv=splits, params=params, X_new=X[:7])


@settings(max_examples=80)
@given(cases())
def test_shared_work_equals_separate_fits(case):
    case.checked()
