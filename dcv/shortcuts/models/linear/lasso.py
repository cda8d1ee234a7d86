"""The lasso and the elastic net, from the nonzero coefficients of the fit on all the rows.

Each split is solved on the columns that are in that fit or nearly so. The conditions for an
optimum are then checked on all the columns, and any that break them join in.
"""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Lasso

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer, number_risk
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    at_least,
    count,
    flag,
    free,
    one_of,
    positive,
)
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.active_set import Programs
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.linalg.products import Products, SplitProducts

_SETTLED = 1e-11
_ALLOWED = 1e-7
_NEARLY = 0.9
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
        self._probes = self._products.scatter.farthest_new_rows()
        whole = SplitProducts(self._products, ALL_ROWS)
        rough = (
            clone(estimator).fit(whole.taken(column_map.base)[0], y[:, 0], features.weights).coef_
        )
        self._start = self._solve(whole, rough, rough != 0, whole.rows)[0][0, 0]
        if not np.isfinite(self._start).all():
            raise NoShortcut("the fit on all the rows does not converge")
        self._near = (self._start != 0) | (self._pulls(whole, self._start[None, None])[0] > _NEARLY)

    def block_size(self, n_left_out: int) -> int:
        return min(self._products.block_size(n_left_out), per_block(self._near.sum() ** 2 // 2))

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums = SplitProducts(self._products, left_out)
        rows = np.hstack([sums.rows, sums.taken(self._probes)])
        coefficients, errors = self._solve(sums, self._start, self._near, rows)
        offsets = np.abs(sums.mean) @ np.abs(coefficients).mT
        errors = errors[..., None] + self._problem.features.plain_mean_eps * offsets
        values = sums.rows @ coefficients.mT + sums.intercept
        answer = self._answer(values, errors[:, : left_out.shape[1]])
        if self._problem.features.new is not None:
            of_new = 10 * errors.max(axis=1, keepdims=True)  # only the probes are measured
            answer = answer.with_new(self._answer(sums.predict_new(coefficients), of_new))
        return [answer] * len(self._problem.estimators)

    def _answer(self, values: Array, errors: Array) -> Answer:
        dtype = self._problem.features.dtype
        allowed = _ALLOWED if dtype is np.float64 else 1e-4
        risk = number_risk(self._problem, values, errors, allowed)
        return Answer({"predict": values[..., 0].astype(dtype)}, risk)

    def _solve(
        self, sums: SplitProducts, start: Array, near: Array, rows: Array
    ) -> tuple[Array, Array]:
        """Return the coefficients as (splits, 1, columns), and their error on each of the rows."""
        coefficients, near = np.tile(start, (len(sums.total), 1, 1)), near.copy()
        near[0] = True  # a program needs a variable
        for _ in range(_MOST_ROUNDS):
            columns = np.flatnonzero(near)
            programs = self._programs(sums, columns)
            x = programs.solve(np.nan_to_num(coefficients[:, 0, columns])).x
            coefficients[:, 0, columns] = x
            joins = ~near & (self._pulls(sums, coefficients) > 1 - 1e-6)
            if not joins.any():
                break
            near |= joins.any(axis=0)
        errors = programs.reach(np.nan_to_num(x), rows[..., columns])
        return coefficients, np.where((joins.any(axis=1) | ~sums.is_sure)[:, None], np.nan, errors)

    def _programs(self, sums: SplitProducts, columns: IntArray) -> Programs:
        estimator, H, diagonal = (
            self._problem.estimator,
            sums.gram(columns),
            np.arange(len(columns)),
        )
        strength = estimator.alpha * sums.total[:, 0]
        H[:, diagonal, diagonal] += np.nan_to_num(strength) * (1 - estimator.l1_ratio)
        tolerance = _SETTLED * (sums.lengths[:, 0, columns] * sums.y_length[:, 0] + strength)
        return Programs(H, sums.cross[:, 0, columns], strength * estimator.l1_ratio, tolerance)

    def _pulls(self, sums: SplitProducts, coefficients: Array) -> Array:
        """Return each column's product with the residuals, as a share of what takes it in."""
        estimator = self._problem.estimator
        l1 = estimator.alpha * estimator.l1_ratio * sums.total
        return np.asarray(np.abs(sums.cross - sums.times(coefficients)) / l1)[:, 0]


def _converged(estimator: Any) -> Any:
    return estimator.set_params(tol=1e-13, max_iter=20_000)


def _cost(size: Size) -> Cost:
    n, p = size.rows, size.columns
    near = min(p, n // 2)
    refit = CALL + n * p * (25 if p < n else 100) * ELEMENT
    split = (
        near**2 * (10 * ELEMENT + 3 * near * FLOP) + p * min(n, p) * (4 + size.combined * p) * FLOP
    )
    return Cost(
        refit, 5 * refit + n * p * min(n, p) * FLOP, split + size.left_out * near**2 * 2 * FLOP
    )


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
