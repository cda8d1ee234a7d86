"""Puts parameters in a standard form, which is equal for estimators whose fits are the same.

Only valid values are replaced, so an invalid one still fails in its own fit. Estimators go by the
names of their classes, which spares importing them all.
"""

from collections.abc import Callable, Iterator
from math import log2, sqrt
from numbers import Integral
from typing import Any

import numpy as np

from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.shortcuts.base import at_least, count, either, one_of, positive

_Changes = Iterator[tuple[str, Any]]

_KERNEL_DEFAULTS = {
    "gamma": ("scale", either(one_of("scale", "auto"), positive), ("rbf", "poly", "sigmoid")),
    "degree": (3, lambda degree: count(degree) and degree < 2**31, ("poly",)),
    "coef0": (0.0, at_least(-np.finfo(float).max), ("poly", "sigmoid")),
}


def _svm(model: Any, n_columns: int | None) -> _Changes:
    """A kernel ignores the parameters that are not in its formula."""
    if one_of("linear", "rbf", "poly", "sigmoid", "precomputed")(model.kernel):
        for name, (default, is_valid, kernels) in _KERNEL_DEFAULTS.items():
            if model.kernel not in kernels and is_valid(getattr(model, name)):
                yield name, default


def _trees(model: Any, n_columns: int | None) -> _Changes:
    """No node with fewer rows than two leaves is split, and ``max_features`` becomes a count."""
    split, leaf, features = model.min_samples_split, model.min_samples_leaf, model.max_features
    if count(split) and count(leaf) and 2 <= split <= 2 * leaf:
        yield "min_samples_split", 2
    if not n_columns:
        return
    if features is None:
        yield "max_features", n_columns
    elif one_of("sqrt", "log2")(features):
        yield "max_features", max(1, int((sqrt if features == "sqrt" else log2)(n_columns)))
    elif count(features):
        yield "max_features", int(features)
    elif not isinstance(features, Integral) and positive(features) and features <= 1:
        yield "max_features", max(1, int(features * n_columns))


def _neighbors(model: Any, n_columns: int | None) -> _Changes:
    """Only the Minkowski metric has a power."""
    is_fixed = one_of("euclidean", "manhattan", "chebyshev", "cosine", "l1", "l2")(model.metric)
    if is_fixed and model.metric_params is None and at_least(1)(model.p):
        yield "p", 2


_RULES: dict[str, Callable[[Any, int | None], _Changes]] = {
    **dict.fromkeys(["SVC", "SVR", "NuSVC", "NuSVR"], _svm),
    **{
        name + task: rule
        for task in ("Classifier", "Regressor")
        for name, rule in [
            ("DecisionTree", _trees),
            ("ExtraTree", _trees),
            ("ExtraTrees", _trees),
            ("GradientBoosting", _trees),
            ("RandomForest", _trees),
            ("KNeighbors", _neighbors),
        ]
    },
}


def standard_form(estimator: Any, n_columns: int | None) -> dict[str, Any] | None:
    """Return the standard values of some parameters, or None if the estimator has no rule."""
    rule = _RULES.get(type(estimator).__name__)
    if rule is None or not is_sklearn_only(estimator):
        return None
    return dict(rule(estimator, n_columns))
