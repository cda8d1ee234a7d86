"""Solves each split's own normal equations, for steps that mix the columns differently in each."""

import numpy as np
from sklearn.linear_model import LinearRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.blocks import lengths
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.linear.responses import answer_from, numeric_target, row_weights

_ROUNDINGS = 4
# An eigenvalue of the matrix is rounding noise up to this many times eps of the largest.
_NOISE = 100


class Direct:
    def __init__(self, problem: Problem) -> None:
        self._problem, estimator = problem, problem.estimator
        if not estimator.fit_intercept:
            problem.features.check_shifts()
        y, column_map = numeric_target(problem), problem.features.shared
        self._products = Products(
            column_map, row_weights(problem), y, bool(estimator.fit_intercept)
        )
        self._probes = self._products.scatter.farthest_new_rows()

    def block_size(self, n_left_out: int) -> int:
        return self._products.block_size(n_left_out, is_written_out=True)

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums = SplitProducts(self._products, left_out)
        gram, rows = sums.gram(), np.hstack([sums.rows, sums.taken(self._probes)])
        alphas = (float(getattr(each, "alpha", 0)) for each in self._problem.estimators)
        return [self._answer(sums, gram, rows, alpha) for alpha in alphas]

    def _answer(self, sums: SplitProducts, gram: Array, rows: Array, alpha: float) -> Answer:
        problem, n_tested = self._problem, sums.rows.shape[1]
        solve = _penalised if alpha else self._unpenalised
        coefficients, sensitivity = solve(sums, gram, rows, alpha)
        errors = _ROUNDINGS * problem.features.eps * sensitivity
        # An error in a mean that a refit subtracts goes straight into the intercept.
        offsets = np.abs(sums.mean) @ np.abs(coefficients).mT + np.abs(sums.intercept)
        errors += problem.features.plain_mean_eps * offsets
        errors[~sums.is_sure] = np.nan
        values = sums.rows @ coefficients.mT + sums.intercept
        answer = answer_from(problem, values, errors[:, :n_tested])
        if problem.features.new is None:
            return answer
        of_new = 10 * errors.max(axis=1, keepdims=True)  # only the probes are measured
        return answer.with_new(answer_from(problem, sums.predict_new(coefficients), of_new))

    def _unpenalised(
        self, sums: SplitProducts, gram: Array, rows: Array, alpha: float
    ) -> tuple[Array, Array]:
        """Return the shortest solution, if it is clear which axes a refit takes for empty."""
        estimator, features = self._problem.estimator, self._problem.features
        cut = getattr(estimator, "tol", 0) ** 2 if type(estimator) is LinearRegression else 0
        noise = _NOISE * float(np.finfo(features.dtype).eps)
        values, axes = np.linalg.eigh(gram)
        largest = np.maximum(values[:, -1:], np.max(sums.lengths**2, axis=2))
        is_real = values > np.maximum(4 * cut * values[:, -1:], 4 * noise * largest)
        is_empty = values + noise * largest < cut * values[:, -1:] / 4
        inverse = np.where(is_real, 1 / values, np.where(is_empty, 0, np.nan))[:, None]
        coefficients, along = (sums.cross @ axes * inverse) @ axes.mT, rows @ axes
        # As below, but by norms. Rounding also tilts the empty axes, by eps times the condition.
        reach = lengths(along * np.where(is_real[:, None], inverse, inverse.max(2, keepdims=True)))
        root = np.sqrt(largest)[..., None]
        size = root * lengths(coefficients)[:, None] + sums.y_length
        return coefficients, reach[..., None] * root * size


def _penalised(sums: SplitProducts, gram: Array, rows: Array, alpha: float) -> tuple[Array, Array]:
    """Return the coefficients, and each prediction's error per unit of rounding error."""
    matrices = gram + alpha * np.eye(gram.shape[1])
    solved = np.linalg.solve(matrices, np.hstack([sums.cross, rows]).mT).mT
    coefficients, reaches = np.split(solved, [sums.cross.shape[1]], axis=1)
    # With d the lengths of the columns, rounding leaves a residue in the equations whose entries,
    # of unrelated signs, are about eps d[j] (|d * b| + |y|). A prediction moves by x' inv(A)
    # times that residue.
    d = np.sqrt(sums.lengths**2 + alpha)
    size = lengths(coefficients * d)[:, None] + sums.y_length
    return coefficients, lengths(reaches * d)[..., None] * size
