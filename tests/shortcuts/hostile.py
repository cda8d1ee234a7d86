"""Models of every family, and data and splits chosen to break their shortcuts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn import linear_model as lm
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
)
from sklearn.naive_bayes import BernoulliNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.utils.validation import has_fit_parameter

from dcv.shortcuts.base import Family
from dcv.shortcuts.registry import find
from tests.versions import logistic_penalty

_RIDGE = {
    "alpha": [1.0, 1.0, 1e-3, 1e-8, 0, 1e3],
    "fit_intercept": [True, True, False],
    "solver": ["auto", "auto", "svd"],
}
_NEIGHBORS = {
    "n_neighbors": [1, 2, 5, 8],
    "weights": ["uniform", "distance"],
    "algorithm": ["auto", "auto", "brute", "ball_tree"],
    "p": [2, 2, 1, 3],
    "metric": ["minkowski", "minkowski", "minkowski", "chebyshev", "cosine", "jaccard"],
}
_LASSO = {"alpha": [1.0, 0.1, 0.01], "fit_intercept": [True, True, False]}
_TUNED = {"alphas": [(0.1, 1.0, 10.0), (1e-6, 1, 1e3), [2.0]], "fit_intercept": [True, True, False]}
_COUNTS = {"alpha": [1.0, 1e-3], "fit_prior": [True, False]}
_SVM = {"C": [1.0, 0.1, 10.0], "kernel": ["rbf", "rbf", "linear", "poly"], "gamma": ["scale", 0.1]}
_BINARY = {"C": [1.0, 0.01, 100.0], "fit_intercept": [True, True, False]}
_CLASS_WEIGHTS = [None, None, "balanced", {1: 5.0}]
# The values to draw each parameter from. "together" has sets that are valid only as a whole.
PARAMETERS = {
    LinearRegression: {"fit_intercept": [True, True, False], "tol": [1e-6, 1e-6, 1e-2, 0]},
    Ridge: _RIDGE,
    RidgeClassifier: {**_RIDGE, "class_weight": _CLASS_WEIGHTS},
    KernelRidge: {
        "alpha": [1.0, 1e-2, 1e-7, 0],
        "kernel": ["linear", "rbf", "rbf", "poly", "laplacian", "sigmoid", "cosine"],
        "gamma": [None, 0.01, 3.0],
    },
    KNeighborsClassifier: _NEIGHBORS,
    KNeighborsRegressor: _NEIGHBORS,
    GaussianNB: {"var_smoothing": [1e-9, 1e-9, 0.1, 0], "priors": [None, None, [0.2, 0.8]]},
    LinearDiscriminantAnalysis: {
        "tol": [1e-4, 1e-4, 0.2],
        "priors": [None, None, None, [0.2, 0.8]],
        "together": [
            {},
            {},
            {"solver": "lsqr", "shrinkage": "auto"},
            {"solver": "eigen", "shrinkage": 0.2},
            {"solver": "lsqr"},
        ],
    },
    DummyClassifier: {"strategy": ["prior", "most_frequent", "constant"], "constant": [1]},
    DummyRegressor: {
        "strategy": ["mean", "median", "quantile", "constant"],
        "quantile": [0.0, 0.3, 1.0],
        "constant": [2, 0.5],
    },
    LogisticRegression: {
        **_BINARY,
        "class_weight": _CLASS_WEIGHTS,
        "together": [
            {},
            {},
            {},
            {"solver": "liblinear", "intercept_scaling": 3},
            {"solver": "liblinear", "C": 0.5, **logistic_penalty("l1")},
            logistic_penalty(None),
        ],
    },
    LinearSVC: {**_BINARY, "class_weight": _CLASS_WEIGHTS},
    lm.Lasso: _LASSO,
    lm.ElasticNet: {**_LASSO, "l1_ratio": [0.5, 0.05]},
    lm.RidgeCV: {**_TUNED, "scoring": [None, None, "neg_mean_absolute_error"]},
    lm.RidgeClassifierCV: _TUNED,
    GridSearchCV: {"scoring": ["neg_mean_squared_error", "neg_mean_absolute_error"]},
    PLSRegression: {"n_components": [1, 2, 3, 8], "scale": [True, False]},
    MultinomialNB: _COUNTS,
    ComplementNB: _COUNTS,
    BernoulliNB: {**_COUNTS, "binarize": [0.0, 0.5]},
    GaussianProcessRegressor: {
        "kernel": [RBF(), 2 * Matern(3) + WhiteKernel(0.1), DotProduct()],
        "alpha": [1e-10, 0.1, 0.1],
        "normalize_y": [True, False],
    },
    SVC: {**_SVM, "class_weight": _CLASS_WEIGHTS},
    SVR: {**_SVM, "epsilon": [0.1, 0.0, 1.0]},
}
_REQUIRED = {
    GridSearchCV: {
        "estimator": Ridge(),
        "param_grid": {"alpha": [0.1, 30]},
        "cv": LeaveOneOut(),
        "scoring": "neg_mean_squared_error",
    },
    GaussianProcessRegressor: {"kernel": RBF(), "alpha": 0.1, "optimizer": None},
}
_PREFIXES = [
    [],
    [],
    [],
    [StandardScaler()],
    [StandardScaler()],
    [StandardScaler(with_mean=False)],
    [StandardScaler(with_std=False)],
    [Normalizer()],
    [PolynomialFeatures(), StandardScaler()],
    [PolynomialFeatures(interaction_only=True)],
    [MinMaxScaler()],
    [MaxAbsScaler()],
    [RobustScaler()],
    [SimpleImputer(), StandardScaler()],
    [SimpleImputer(strategy="median", add_indicator=True)],
    [VarianceThreshold(0.5)],
    [StandardScaler(), SelectKBest(f_regression, k=1)],
    [StandardScaler(), PCA(0.8)],
    [PCA(1, whiten=True)],
    [StandardScaler(), PolynomialFeatures()],
]


def plain(kind):
    return kind(**_REQUIRED.get(kind, {}))


def takes_counts(kind):
    return kind in (MultinomialNB, ComplementNB)


def _column(make):
    def damage(X, rng):
        X[:, rng.integers(X.shape[1])] = make(X, rng)
        return X

    return damage


def _one_hot(X, rng):
    return np.column_stack([X, np.eye(3)[rng.integers(3, size=len(X))]])


def _one_cell(value):
    def damage(X, rng):
        X[rng.integers(len(X)), rng.integers(X.shape[1])] = value
        return X

    return damage


DAMAGES = {
    "duplicate rows": lambda X, rng: X[rng.integers(len(X) // 2, size=len(X))],
    "ties": lambda X, rng: np.round(X),
    "constant": _column(lambda X, rng: rng.choice([0, 1, 0.1, 1e9 + 0.1])),
    "near-constant": _column(lambda X, rng: 1 + 10.0 ** -rng.integers(4, 17) * X[:, 0]),
    "collinear": _column(lambda X, rng: X[:, 0] - 2 * X[:, -1]),
    "nearly collinear": _column(
        lambda X, rng: X[:, 0] + 10.0 ** -rng.integers(2, 12) * rng.normal(size=len(X))
    ),
    "one-hot": _one_hot,
    "non-zero in one row": _column(lambda X, rng: np.arange(len(X)) == rng.integers(len(X))),
    "offset": lambda X, rng: X + rng.choice([10, 1e4, 1e6, 1e9]),
    "scales": lambda X, rng: X * 10.0 ** rng.integers(-4, 5, X.shape[1]),
    "outlier": _one_cell(1e5),
    "NaN": _one_cell(np.nan),
}


@dataclass
class Case:
    estimator: object
    X: object
    y: object
    pairs: list
    params: dict
    X_new: object


def make_case(kind, damages, rng):
    """Draw an estimator of this kind, steps before it, data with these damages, and splits."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    chosen = {name: pick(values) for name, values in PARAMETERS[kind].items()}
    chosen |= chosen.pop("together", {})
    final, family = plain(kind), find(Family, plain(kind))
    final.set_params(**{name: chosen[name] for name in chosen.keys() & final.get_params()})
    prefix = pick([p for p in _PREFIXES if family.accepts or not any(map(_varies, p))])
    steps = [(f"step{at}", step) for at, step in enumerate(prefix)]
    estimator = Pipeline([*steps, ("final", final)]) if steps else final
    is_slow = kind is GridSearchCV or any(isinstance(step, PolynomialFeatures) for step in prefix)
    is_svm = kind in (SVC, SVR)
    widths = [1, 2, 3, 4, 6] + [17, 40] * (not is_slow) + [220, 220] * (is_svm and not prefix)
    X = rng.normal(size=(12 if kind is GridSearchCV else pick([12, 20, 31]), pick(widths)))
    y = _labels(X, rng, pick) if is_classifier(final) else _numbers(X, rng, pick)
    if (
        chosen.get("solver") == "liblinear"
    ):  # a recent scikit-learn refuses it more than two classes
        y = y == np.asarray(y)[0]
    y = np.clip(y, -100, 100) if kind is SVR else y  # or libsvm never ends
    for damage in damages:
        X = DAMAGES[damage](X, rng)
    if any(isinstance(step, SimpleImputer) for step in prefix):
        X[rng.random(X.shape) < 0.1] = np.nan
    if is_svm and {"offset", "scales", "outlier", "constant", "near-constant"} & set(damages):
        final.set_params(kernel="rbf")  # with another, libsvm would take minutes
    X, params = np.abs(X) if takes_counts(kind) else X, {}
    if has_fit_parameter(final, "sample_weight") and rng.random() < 0.2:
        weights = rng.choice(pick([[0.5, 1, 3], [0, 1, 2], [1e-4, 1, 1e4]]), len(X))
        weights = weights + (kind is LinearSVC) / 10  # liblinear drops a class without weight
        params["final__sample_weight" if steps else "sample_weight"] = weights
        if _ends_in_scaler(prefix) and rng.random() < 0.5:
            params[f"{steps[-1][0]}__sample_weight"] = weights
    forms = [*[np.asarray] * 3, pd.DataFrame, np.float32, _as_integers]
    form, wants_new = pick(forms), family.predicts_new and rng.random() < 0.3
    X_new = form((X[:5] + X[5:10]) / 2 + rng.normal(size=X[:5].shape)) if wants_new else None
    return Case(estimator, form(X), y, _pairs(X, rng, pick), params, X_new)


def _varies(step):
    return isinstance(step, StandardScaler | PCA)


def _ends_in_scaler(prefix):
    return bool(prefix) and isinstance(prefix[-1], StandardScaler)


def _as_integers(X):
    return X if np.isnan(X).any() else np.clip(3 * X, -(2**50), 2**50).astype(np.int64)


def _labels(X, rng, pick):
    signal = X[:, 0] + pick([0, 1, 1]) * rng.normal(size=len(X))
    labels = np.digitize(signal, pick([[0], [0], [-0.5, 0.5], [-0.7, 0, 0.7]]))
    if rng.random() < 0.15:
        labels[rng.integers(len(X))] = 7  # a class of one sample
    return pick([labels, labels, labels, pd.Series(labels).map("abcdefgh".__getitem__)])


def _numbers(X, rng, pick):
    y = X[:, :1] + rng.normal(size=(len(X), 2))
    first, spike = y[:, 0], np.where(np.arange(len(X)) == 3, 1e12, y[:, 0])
    integers, single = np.round(first).astype(int), np.float32(first)
    return pick([first, first, first, y, y[:, :1], first + 1e9, spike, integers, single])


def _pairs(X, rng, pick):
    groups = rng.permutation(np.maximum(np.arange(len(X)) % 11, 2))
    splitters = [
        (LeaveOneOut(), None),
        (LeaveOneOut(), None),
        (KFold(8), None),
        (LeaveOneGroupOut(), groups),
        (ShuffleSplit(9, test_size=0.25, random_state=0), None),
        (ShuffleSplit(9, test_size=2, train_size=0.7, random_state=0), None),
    ]
    splitter, groups = pick(splitters)
    return list(splitter.split(X, groups=groups))
