"""Least squares and ridge on many subsets of the columns, from one split's Gram matrix.

With the columns centred, weighted and scaled so that ``A = X'X + penalty`` has a unit diagonal, a
subset S has the coefficients ``z = inv(A[S, S]) b[S]``, where ``b = X'Y``. Adding or dropping a
column changes them by one step of Gaussian elimination.

Rounding perturbs A and b by about eps. That moves z by at most ``eps ‖inv(A)‖ (‖z‖₁ + ‖Y‖)``, and
the prediction for a row t by the same with ``‖inv(A) t‖`` in place of ``‖inv(A)‖``. Both grow
without limit as a subset loses rank, so these bounds are also the check of the rank.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dcv.core.arrays import FloatArray, IntArray
from dcv.shortcuts.base.subsets import SplitRows, SubsetFits, SubsetSolver

_EPS = float(np.finfo(np.float64).eps)
_LARGEST_INVERSE = 1e10  # beyond it, the bounds themselves have too few digits
_MOST_COLUMNS = 2000
_MOST_WIDE_COLUMNS = 400  # with more columns than this and than rows, one refit is the quicker
_SMALLEST_PIVOT = 1e-2  # as a share of its first value. Below it, updates have cancelled digits


class _Bounds(NamedTuple):
    """What decides a subset's error. Each is a number, or has the shape (n_subsets,)."""

    inverse: Any
    """At least ``‖inv(A)‖``."""
    reach: Any
    """At least ``‖inv(A) t‖`` for each test row t."""
    spread: Any
    """The largest norm of an unscaled column over the smallest."""
    offset: Any
    """The largest value in a scaled column before it is centred."""


class GramSubsets(SubsetSolver):
    """Holds one split's scaled rows, with a column of X in each row of the arrays."""

    def __init__(self, rows: SplitRows) -> None:
        super().__init__(rows)
        self._estimator, self._scale = rows.estimator, rows.scale
        Y = _as_numbers(rows) / rows.scale
        shares = rows.weights / rows.weights.sum() * self._estimator.fit_intercept
        x_mean, self._y_mean, roots = shares @ rows.X, shares @ Y, np.sqrt(rows.weights)[:, None]
        X, centred = (rows.X - x_mean) * roots, (Y - self._y_mean) * roots
        self._norms = np.sqrt(np.einsum("ij,ij->j", X, X) + getattr(self._estimator, "alpha", 0))
        # An empty column without a penalty gets a norm that fails every check of the spread.
        self._norms = np.maximum(self._norms, 1e-100)
        self._X = np.ascontiguousarray((X / self._norms).T)
        self._test = np.ascontiguousarray(((rows.X_test - x_mean) / self._norms).T)
        self._right = self._X @ centred
        self._offsets = np.abs(self._test).max(axis=1, initial=0) + 2 * np.abs(x_mean) / self._norms
        self._y_norm, self._y_offset = np.linalg.norm(centred, axis=0).max(), np.abs(Y).max()

    def adding(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        # Only the rows of A for ``columns`` are formed, so X may be very wide.
        products = self._X[columns] @ self._X.T
        if (factor := _cholesky(products[:, columns])) is None:
            return self._unanswered(len(changed))
        inverse, cross = _solve(factor, np.eye(len(columns))), products[:, changed]
        z, slopes = _solve(factor, self._right[columns]), _solve(factor, cross)
        pivots = np.maximum(1 - (cross * slopes).sum(axis=0), 1e-300)
        added = (self._right[changed] - cross.T @ z) / pivots[:, None]
        test = self._test[columns]
        unexplained = self._test[changed] - slopes.T @ test
        values = test.T @ z + unexplained[:, :, None] * added[:, None]

        # The new inverse is the old one plus u u' / pivot, where u = (-slopes, 1).
        length, norms = np.sqrt(1 + (slopes**2).sum(axis=0)), self._norms
        bounds = _Bounds(
            np.linalg.norm(inverse) + length**2 / pivots,
            _longest(inverse @ test) + np.abs(unexplained).max(axis=1) * length / pivots,
            np.maximum(norms[changed], norms[columns].max(initial=0))
            / np.minimum(norms[changed], norms[columns].min(initial=np.inf)),
            np.maximum(self._offsets[changed], self._offsets[columns].max(initial=0)),
        )
        sizes = np.abs(z).sum(axis=0) + np.abs(added) * (1 + np.abs(slopes).sum(axis=0))[:, None]
        return self._fits(values, sizes.max(axis=1), len(columns) + 1, bounds)

    def dropping(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        if (solved := self._solved(columns)) is None:
            return self._unanswered(len(changed))
        z, inverse, bounds = solved
        at, test = np.searchsorted(columns, changed), self._test[columns]
        directions = inverse[:, at] / inverse[at, at]
        values = test.T @ z - (directions.T @ test)[:, :, None] * z[at, None]
        sizes = np.abs(z).sum(axis=0) + np.abs(z[at]) * np.abs(directions).sum(axis=0)[:, None]
        return self._fits(values, sizes.max(axis=1), len(columns), bounds)

    def eliminating(
        self, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], SubsetFits]:
        is_wide = len(columns) > max(self._X.shape[1], _MOST_WIDE_COLUMNS)
        if is_wide or (solved := self._solved(columns)) is None:
            return [], self._unanswered(0)
        z, inverse, bounds = solved
        # The error in the norm of each column's coefficients, for each unit of ‖z‖₁ + ‖Y‖.
        norms, rounding = self._norms[columns], self._rounding(len(columns), bounds)
        errors = rounding * bounds.inverse * np.linalg.norm(self._scale) / norms
        steps = list(self._steps(_Elimination(z, inverse), counts, norms, errors))
        if not steps:
            return [], self._unanswered(0)
        dropped, coefficients, sizes = zip(*steps, strict=True)
        values = np.tensordot(np.array(coefficients), self._test[columns], (1, 0)).swapaxes(1, 2)
        fits = self._fits(values, np.array(sizes), len(columns), bounds)
        return [columns[at] for at in dropped], fits

    def _steps(
        self, state: "_Elimination", counts: Sequence[int], norms: FloatArray, errors: FloatArray
    ) -> Iterator[tuple[IntArray, FloatArray, float]]:
        """Yield the positions to drop, z, and the largest ‖z‖₁ so far, while the choice is sure."""
        size, squared_scale = 0.0, self._scale**2
        for count in counts:
            size = max(size, np.abs(state.z).sum())
            importances = np.sqrt(state.z**2 @ squared_scale) / norms
            importances[state.dropped] = np.inf
            order, margins = importances.argsort(), errors * (size + self._y_norm)
            highest = (importances + margins)[order[:count]].max(initial=-np.inf)
            if not highest < (importances - margins)[order[count:]].min():
                return
            yield order[:count], state.z, size
            if not all(map(state.drop, order[:count])):
                return

    def _solved(self, columns: IntArray) -> tuple[FloatArray, FloatArray, _Bounds] | None:
        """Return z, inv(A), and bounds that hold for these columns and every subset of them."""
        if len(columns) > _MOST_COLUMNS:
            return None
        X, test, norms = self._X[columns], self._test[columns], self._norms[columns]
        if (factor := _cholesky(X @ X.T)) is None:
            return None
        inverse = _solve(factor, np.eye(len(columns)))
        # ‖inv(A) t‖² ≤ ‖inv(A)‖ t' inv(A) t, and neither factor grows when a column is dropped.
        norm, leverage = np.linalg.norm(inverse), (test * (inverse @ test)).sum(axis=0)
        reach, spread = np.sqrt(norm * leverage.max(initial=0)), norms.max() / norms.min()
        bounds = _Bounds(norm, reach, spread, self._offsets[columns].max())
        return _solve(factor, self._right[columns]), inverse, bounds

    def _rounding(self, n_columns: int, bounds: _Bounds) -> FloatArray:
        """Bound the errors in A and b, here and in a refit, or give NaN if the rank is unsure."""
        n_rows, solver = self._X.shape[1], getattr(self._estimator, "solver", None)
        rounding = _EPS * (10 + n_rows**0.5)
        # Only Cholesky's method on X'X is indifferent to the scales of the columns.
        if n_columns > n_rows:
            rounding = rounding * bounds.spread**2
        elif solver in (None, "svd"):
            rounding = rounding * bounds.spread
        # LinearRegression discards the singular values below tol times the largest.
        cutoff = max(_EPS * n_rows, 0 if solver else getattr(self._estimator, "tol", 0))
        condition = bounds.spread * np.sqrt(n_columns * bounds.inverse)
        has_rank = (bounds.inverse < _LARGEST_INVERSE) & (2 * cutoff * condition < 1)
        return np.where(has_rank, rounding, np.nan)

    def _fits(
        self, values: FloatArray, sizes: FloatArray, n_columns: int, bounds: _Bounds
    ) -> SubsetFits:
        """Undo the scaling of Y, and bound the errors. ``sizes`` has each subset's ‖z‖₁."""
        # Far from the origin, a refit's prediction is a difference of large numbers.
        cancelled = 10 * _EPS * (bounds.offset * sizes + self._y_offset)
        errors = self._rounding(n_columns, bounds) * (sizes + self._y_norm) * bounds.reach
        return SubsetFits((values + self._y_mean) * self._scale, errors + cancelled)


class _Elimination:
    """Drops columns from a solution. inv(A) is its first value less ``updates.T @ updates``."""

    def __init__(self, z: FloatArray, inverse: FloatArray) -> None:
        self.z, self._inverse = z, inverse
        self.dropped = np.zeros(len(z), bool)
        # Starting anew after about a third of the columns costs little, and tightens the bounds.
        self._updates, self._n_updates = np.empty((len(z) // 3 + 8, len(z))), 0

    def drop(self, at: int) -> bool:
        """Drop a column, or return False if it is time for a new inverse."""
        updates = self._updates[: self._n_updates]
        column = self._inverse[:, at] - updates[:, at] @ updates
        is_accurate = column[at] > _SMALLEST_PIVOT * self._inverse[at, at]
        if len(updates) == len(self._updates) or not is_accurate:
            return False
        self.z = self.z - column[:, None] * (self.z[at] / column[at])
        self._updates[self._n_updates] = column / np.sqrt(column[at])
        self._n_updates += 1
        self.dropped[at] = True
        return True


def _as_numbers(rows: SplitRows) -> FloatArray:
    """Return Y, shape (n_rows, n_outputs). A classifier has -1 or 1 for each class."""
    if not rows.n_classes:
        return rows.y
    return np.where(rows.y[:, None] == np.arange(rows.n_classes == 2, rows.n_classes), 1.0, -1.0)


def _cholesky(gram: FloatArray) -> FloatArray | None:
    """Factor A, in place, from the products of the columns. The penalty is on its diagonal."""
    if not len(gram):
        return gram
    np.fill_diagonal(gram, 1)
    factor, failed = lapack.dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)
    return None if failed else np.asarray(factor)


def _solve(factor: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(lapack.dpotrs(factor, right, lower=True)[0]) if len(factor) else right


def _longest(vectors: FloatArray) -> float:
    """Return the largest norm of a column."""
    return float(np.sqrt((vectors**2).sum(axis=0).max(initial=0)))
