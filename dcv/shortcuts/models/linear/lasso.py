"""The lasso and the elastic net, by active-set steps from the fit on all the rows.

A split is a quadratic program in its own Gram matrix: equation (7.1). It is solved on a working set
of columns, those that are in the full fit or nearly so. The conditions for an optimum, equation
(7.2), are then checked on all the columns, and any that violate them join the set. The result is
the converged solution, which a refit at its default ``tol`` only approaches.
"""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Lasso

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Answer,
    Cost,
    Family,
    NoShortcut,
    ParamSpec,
    Problem,
    Size,
    Variation,
    at_least,
    count,
    flag,
    free,
    number_risk,
    one_of,
    positive,
)
from dcv.shortcuts.linalg.active_set import Programs
from dcv.shortcuts.linalg.blocks import diagonals, per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.linear.lasso_path import PATHS as PATHS
from dcv.shortcuts.models.linear.responses import new_row_errors

_GRADIENT_TOLERANCE = 1e-11
_ALLOWED_ERROR = {np.float64: 1e-7, np.float32: 1e-4}
_NEARLY_ACTIVE = 0.9
_MOST_ROUNDS = 10


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features, estimator = problem, problem.features, problem.estimator
        if problem.numbers.shape[1] > 1:
            raise NoShortcut("a lasso for several outputs is not covered")
        if not estimator.fit_intercept:
            features.check_shifts()
        column_map, y = features.shared, problem.numbers
        self._products = Products(column_map, features.weights, y, bool(estimator.fit_intercept))
        self._farthest = self._products.scatter.farthest_new_rows()

        # scikit-learn finds the support quickly, and our steps then make the fit exact.
        full = SplitProducts(self._products, ALL_ROWS)
        X = full.transform(column_map.base)[0]
        rough = clone(estimator).fit(X, y[:, 0], features.weights).coef_
        coefficients, _ = self._solve(full, rough, rough != 0, full.rows)
        if not np.isfinite(coefficients).all():
            raise NoShortcut("the fit on all the rows does not converge")
        self._start = coefficients[0, 0]
        is_near = self._correlations(full, coefficients)[0] > _NEARLY_ACTIVE
        self._working_set = (self._start != 0) | is_near

    def block_size(self, n_left_out: int) -> int:
        n_working = self._working_set.sum()
        return min(self._products.block_size(n_left_out), per_block(n_working**2 // 2))

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums, features = SplitProducts(self._products, left_out), self._problem.features
        rows = np.hstack([sums.rows, sums.transform(self._farthest)])
        coefficients, errors = self._solve(sums, self._start, self._working_set, rows)
        errors = errors[..., None] + features.plain_mean_eps * sums.intercept_size(coefficients)
        answer = self._answer(sums.predict(coefficients), errors[:, : left_out.shape[1]])
        if features.new is not None:
            of_new = self._answer(sums.predict_new(coefficients), new_row_errors(errors))
            answer = answer.with_new(of_new)
        return [answer] * len(self._problem.estimators)

    def _answer(self, values: Array, errors: Array) -> Answer:
        dtype = self._problem.features.dtype
        risk = number_risk(self._problem, values, errors, _ALLOWED_ERROR[dtype])
        return Answer({"predict": values[..., 0].astype(dtype)}, risk)

    def _solve(
        self, sums: SplitProducts, start: Array, working_set: BoolArray, rows: Array
    ) -> tuple[Array, Array]:
        """Return the coefficients, (n_splits, 1, n_columns), and the error of each row's product.

        The splits of a block share the working set, which grows by what any of them needs.
        """
        coefficients, working_set = np.tile(start, (len(sums.total), 1, 1)), working_set.copy()
        working_set[0] = True  # a program needs a variable
        for _ in range(_MOST_ROUNDS):
            columns = np.flatnonzero(working_set)
            programs = self._programs(sums, columns)
            x = programs.solve(np.nan_to_num(coefficients[:, 0, columns])).x
            coefficients[:, 0, columns] = x
            violates = ~working_set & (self._correlations(sums, coefficients) > 1 - 1e-6)
            if not violates.any():
                break
            working_set |= violates.any(axis=0)
        errors = programs.error_bound(np.nan_to_num(x), rows[..., columns])
        errors[violates.any(axis=1) | ~sums.is_valid] = np.nan
        return coefficients, errors

    def _programs(self, sums: SplitProducts, columns: IntArray) -> Programs:
        estimator, H = self._problem.estimator, sums.gram(columns)
        penalty = estimator.alpha * sums.total[:, 0]  # scikit-learn's loss is a mean
        diagonals(H)[...] += np.nan_to_num(penalty) * (1 - estimator.l1_ratio)
        gradient_size = sums.lengths[:, 0, columns] * sums.y_length[:, 0] + penalty
        l1, tolerance = penalty * estimator.l1_ratio, _GRADIENT_TOLERANCE * gradient_size
        return Programs(H, sums.cross[:, 0, columns], l1, tolerance)

    def _correlations(self, sums: SplitProducts, coefficients: Array) -> Array:
        """Return ``|X'(y - X b)|`` over the L1 penalty. Above 1, a column cannot stay at zero."""
        estimator = self._problem.estimator
        l1 = estimator.alpha * estimator.l1_ratio * sums.total
        return np.asarray(np.abs(sums.cross - sums.times(coefficients)) / l1)[:, 0]


def _converged(estimator: Any) -> Any:
    return estimator.set_params(tol=1e-13, max_iter=20_000)


def _cost(size: Size) -> Cost:
    n, p = size.rows, size.columns
    working = min(p, n // 2)
    refit = CALL + n * p * (25 if p < n else 100) * ELEMENT
    solve = working**2 * (10 * ELEMENT + (3 * working + 2 * size.left_out) * FLOP)
    products = p * min(n, p) * (4 + size.combined * p) * FLOP
    return Cost(refit, 5 * refit + n * p * min(n, p) * FLOP, solve + products)


_COVERED: ParamSpec = {
    "alpha": positive,
    "positive": one_of(False),
    "max_iter": count,
    "tol": at_least(0),
    **dict.fromkeys(["copy_X", "fit_intercept", "precompute", "warm_start"], flag),
    **free("random_state selection"),
}

FAMILY = Family(
    "active-set steps from the full fit",
    {Lasso: _COVERED, ElasticNet: {**_COVERED, "l1_ratio": lambda r: positive(r) and r <= 1}},
    _Solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    level="solver",
    sparse_level="solver",
    reference=_converged,
    predicts_new=True,
    ignores_empty_columns=True,
)
