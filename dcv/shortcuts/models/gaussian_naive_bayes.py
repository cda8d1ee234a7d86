"""Gaussian naive Bayes: each class's means and variances, less the left-out rows.

See equations (11.1) and (11.2) of docs/internals/mathematics.md.
"""

from functools import cache

import numpy as np
from sklearn.naive_bayes import GaussianNB

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Answer,
    Cost,
    Family,
    NoShortcut,
    Problem,
    Size,
    Sums,
    Variation,
    anything,
    at_least,
    from_likelihoods,
)
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import Scatter, Terms
from dcv.shortcuts.linalg.moments import EPS, VANISHING

# scikit-learn ignores a class whose weights add up to nearly nothing.
_MIN_CLASS_WEIGHT = 1e-3


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._column_map = problem, problem.features.shared
        if problem.class_totals.min() < _MIN_CLASS_WEIGHT:
            raise NoShortcut("a class has next to no weight")
        priors = problem.estimator.priors
        if priors is not None and np.size(priors) != problem.n_classes:
            raise NoShortcut("there is not one prior for each class")
        members = (problem.codes == code for code in range(problem.n_classes))
        self._classes = [Scatter(self._column_map, problem.weights * rows) for rows in members]
        self._all_classes = Scatter(self._column_map, problem.features.counts)

    def block_size(self, n_left_out: int) -> int:
        column_map = self._column_map
        return per_block(2 * n_left_out * column_map.base.shape[1] + column_map.index.size)

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, terms = self._problem, self._column_map.terms(left_out)
        smoothing = self._smoothing(terms, left_out)
        by_class = [
            self._log_likelihood(each, terms, left_out, smoothing) for each in self._classes
        ]
        scores, errors = (np.stack(parts, axis=2) for parts in zip(*by_class, strict=True))
        scores += np.log(self._priors(left_out))
        dtype = _dtype_for_float32() if problem.features.dtype is np.float32 else np.float64
        return [from_likelihoods(problem, scores, errors, dtype)] * len(problem.estimators)

    def _priors(self, left_out: IntArray) -> Array:
        problem = self._problem
        if problem.estimator.priors is not None:
            return np.asarray(problem.estimator.priors, np.float64)
        totals = problem.class_totals - problem.class_totals_of(left_out)
        return np.asarray(totals / totals.sum(axis=1, keepdims=True))[:, None]

    def _smoothing(self, terms: Terms, left_out: IntArray) -> Array:
        """Return what each split adds to every variance, shape (n_splits, 1)."""
        scatter = self._all_classes
        largest = scatter.mean_and_variance(terms.factors, left_out)[1].max(axis=1, keepdims=True)
        before = scatter.lengths(terms.factors).max(axis=1) ** 2 / scatter.moments.total
        largest[largest[:, 0] < VANISHING * before] = np.nan  # only rounding is left
        return np.asarray(self._problem.estimator.var_smoothing * largest)

    def _log_likelihood(
        self, scatter: Scatter, terms: Terms, left_out: IntArray, smoothing: Array
    ) -> tuple[Array, Array]:
        """Return one class's log-likelihoods, shape (n_splits, n_left_out), and their errors."""
        features, moments, (factors, offsets) = self._problem.features, scatter.moments, terms
        deviations = self._column_map.forward(factors, self._column_map.deviations(left_out))
        shift, variance = scatter.mean_and_variance(factors, left_out)
        variance += smoothing
        log_variance, precision = np.log(variance), 1 / variance
        distances = np.abs(deviations - shift[:, None])
        squares = distances**2 * precision[:, None]
        score = -0.5 * (squares.sum(axis=2) + log_variance.sum(axis=1)[:, None])

        # Equation (11.2). A refit's sums round the mean and the variance. The variance also loses
        # digits in the downdate, and gains the square of the mean's error.
        mean_eps = features.sum_eps * (1 + np.sqrt(np.count_nonzero(moments.weights)) / 4)
        mean_error = mean_eps * (np.abs(offsets + shift) + np.abs(shift))
        train_weight = moments.total - moments.weights[left_out].sum(axis=1, keepdims=True)
        cancellation = 4 * EPS * scatter.lengths(factors) ** 2 / train_weight
        variance_error = (cancellation + mean_error**2) * precision + mean_eps  # relative
        error = (
            squares @ variance_error[..., None] + distances @ (mean_error * precision)[..., None]
        )
        constant = (variance_error + features.sum_eps * np.abs(log_variance)).sum(
            axis=1, keepdims=True
        )
        return score, np.where(train_weight > _MIN_CLASS_WEIGHT, error[..., 0] + constant, np.nan)


@cache
def _dtype_for_float32() -> type:
    """Return the type of the probabilities of a fit in float32. Older versions give float64."""
    X = np.arange(4, dtype=np.float32)[:, None]
    dtype: type = GaussianNB().fit(X, [0, 0, 1, 1]).predict_proba(X).dtype.type
    return dtype


def _cost(size: Size) -> Cost:
    per_row = size.columns * ELEMENT
    refit = CALL + size.rows * (per_row * (18 if size.scaled else 8) + size.outputs * 5 * ELEMENT)
    split = (size.left_out + 2) * size.outputs * (6 * per_row + 30 * ELEMENT)
    split += size.combined * size.outputs * size.columns**3 * 20 * FLOP
    return Cost(refit, CALL + size.rows * size.outputs * 6 * per_row, split)


FAMILY = Family(
    "downdated class moments",
    {GaussianNB: {"priors": anything, "var_smoothing": at_least(0)}},
    _Solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    sums=Sums(),
)
