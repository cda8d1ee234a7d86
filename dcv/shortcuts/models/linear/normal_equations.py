"""Forms and solves each split's own normal equations: equations (5.10) and (5.11).

After an imputer or PCA, a split's Gram matrix is no small update of that of all the rows, so one
decomposition cannot serve. Forming it from the base columns still saves the pass over the rows, and
leaves n_columns³ for each split and penalty.
"""

import numpy as np
from sklearn.linear_model import LinearRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Answer, Problem
from dcv.shortcuts.linalg.blocks import lengths, pseudoinverse_values
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.linear.responses import (
    answer_from,
    new_row_errors,
    numeric_target,
    row_weights,
)

_SAFETY_FACTOR = 4
# An eigenvalue of the Gram matrix may be rounding noise up to this many eps of the largest.
_NOISE = 100


class NormalEquations:
    """The solver. It bounds errors on the left-out rows, followed by a few rows of ``X_new``."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        has_intercept = bool(problem.estimator.fit_intercept)
        if not has_intercept:
            features.check_shifts()
        y = numeric_target(problem)
        self._products = Products(features.shared, row_weights(problem), y, has_intercept)
        self._farthest = self._products.scatter.farthest_new_rows()

    def block_size(self, n_left_out: int) -> int:
        return self._products.block_size(n_left_out, forms_gram=True)

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums = SplitProducts(self._products, left_out)
        gram, rows = sums.gram(), np.hstack([sums.rows, sums.transform(self._farthest)])
        alphas = (float(getattr(each, "alpha", 0)) for each in self._problem.estimators)
        return [self._answer(sums, gram, rows, alpha) for alpha in alphas]

    def _answer(self, sums: SplitProducts, gram: Array, rows: Array, alpha: float) -> Answer:
        problem, features = self._problem, self._problem.features
        if alpha:
            coefficients, sensitivity = _penalised(sums, gram, rows, alpha)
        else:
            coefficients, sensitivity = _unpenalised(sums, gram, rows, problem)
        errors = _SAFETY_FACTOR * features.eps * sensitivity
        errors += features.plain_mean_eps * sums.intercept_size(coefficients)
        errors[~sums.is_valid] = np.nan
        answer = answer_from(problem, sums.predict(coefficients), errors[:, : sums.rows.shape[1]])
        if features.new is None:
            return answer
        of_new = answer_from(problem, sums.predict_new(coefficients), new_row_errors(errors))
        return answer.with_new(of_new)


def _penalised(sums: SplitProducts, gram: Array, rows: Array, alpha: float) -> tuple[Array, Array]:
    """Return the coefficients, and the error of each row's prediction in units of eps."""
    matrices = gram + alpha * np.eye(gram.shape[1])
    solved = np.linalg.solve(matrices, np.hstack([sums.cross, rows]).mT).mT
    coefficients, solved_rows = np.split(solved, [sums.cross.shape[1]], axis=1)
    d = np.sqrt(sums.lengths**2 + alpha)
    size = lengths(coefficients * d)[:, None] + sums.y_length
    return coefficients, lengths(solved_rows * d)[..., None] * size


def _unpenalised(
    sums: SplitProducts, gram: Array, rows: Array, problem: Problem
) -> tuple[Array, Array]:
    """Do the same for the solution of least norm. It is NaN unless a refit's rank is clear."""
    estimator = problem.estimator
    tol = getattr(estimator, "tol", 0) if type(estimator) is LinearRegression else 0
    values, vectors = np.linalg.eigh(gram)
    largest = np.maximum(values[:, -1:], np.max(sums.lengths**2, axis=2))
    noise = _NOISE * float(np.finfo(problem.features.dtype).eps) * largest
    inverse = pseudoinverse_values(values, tol**2 * values[:, -1:], noise)[:, None]
    coefficients = (sums.cross @ vectors * inverse) @ vectors.mT
    # Rounding also tilts the null space, by eps times the condition number.
    growth = np.where(inverse > 0, inverse, inverse.max(axis=2, keepdims=True))
    d = np.sqrt(largest)[..., None]
    size = d * lengths(coefficients)[:, None] + sums.y_length
    return coefficients, lengths(rows @ vectors * growth)[..., None] * d * size
