"""Gives a real fit dense rows in double precision.

A shortcut of the level "solver" is audited against a fully converged fit, and scikit-learn's
iterative solvers cannot converge that far in float32 or on sparse rows.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from dcv.core.arrays import Array
from dcv.core.model import RESPONSE_METHODS
from dcv.core.rows import dense


def is_single(X: Any) -> bool:
    """Tell whether scikit-learn works on these rows in float32."""
    if hasattr(X, "columns") and hasattr(X, "iloc"):
        kinds = list(X.dtypes)
        is_plain = kinds and all(
            isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds
        )
        return bool(is_plain and np.result_type(*kinds) == np.float32)
    kind = getattr(X, "dtype", None) if hasattr(X, "dtype") else dense(X[:1]).dtype
    return bool(kind == np.float32)


def in_double(X: Any) -> Any:
    """Return float32 rows as float64, and any others as they are."""
    return X.astype(np.float64) if hasattr(X, "astype") and is_single(X) else X


class OnDoubles(BaseEstimator):
    """Wraps an estimator to give it dense float64 rows, with any ``constant`` as a last column."""

    def __init__(self, estimator: Any, constant: float | None = None) -> None:
        self.estimator, self.constant = estimator, constant

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.estimator_ = self.estimator.fit(self._rows(X), y, **params)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in (*RESPONSE_METHODS, "classes_") or "estimator" not in vars(self):
            raise AttributeError(name)
        found = getattr(self.estimator, name)
        return (lambda X: found(self._rows(X))) if callable(found) else found

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _rows(self, X: Any) -> Array:
        rows = dense(X).astype(np.float64)
        return rows if self.constant is None else np.c_[rows, np.full(len(rows), self.constant)]
