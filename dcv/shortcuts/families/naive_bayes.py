"""Gaussian naive Bayes: each class's means and variances, less the left-out rows."""

import numpy as np
from scipy.special import softmax
from sklearn.naive_bayes import GaussianNB

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.answers import Answer, allowance, winners, worst
from dcv.shortcuts.costs import CALL, ELEMENT, Cost, Size, per_block
from dcv.shortcuts.family import Family, Variation
from dcv.shortcuts.moments import EPS, VANISHING, Moments
from dcv.shortcuts.parameters import NoShortcut, anything, at_least
from dcv.shortcuts.problem import Problem

# A class that trails by more than this has a probability of zero for every purpose.
_OUT_OF_THE_RUNNING = 50
# scikit-learn ignores a class whose weights add up to nearly nothing.
_LEAST_WEIGHT = 1e-3


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        members = (problem.codes == code for code in range(problem.n_classes))
        self._classes = [Moments(features.X[rows], problem.weights[rows]) for rows in members]
        if problem.class_totals.min() < _LEAST_WEIGHT:
            raise NoShortcut("a class has next to no weight")

    def block_size(self, n_left_out: int) -> int:
        return per_block(2 * n_left_out * self._problem.features.X.shape[1])

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem = self._problem
        rows, smoothing = problem.features.X[left_out], self._smoothing(left_out)
        by_class = [
            self._log_likelihood(code, left_out, rows, smoothing)
            for code in range(problem.n_classes)
        ]
        scores, errors = (np.stack(parts, axis=2) for parts in zip(*by_class, strict=True))
        scores += np.log(self._priors(left_out))
        return [_answer(problem, scores, errors)] * len(problem.estimators)

    def _priors(self, left_out: IntArray) -> Array:
        problem = self._problem
        if problem.estimator.priors is not None:
            return np.asarray(problem.estimator.priors, np.float64)
        totals = problem.class_totals - problem.class_totals_of(left_out)
        return np.asarray(totals / totals.sum(axis=1, keepdims=True))[:, None]

    def _smoothing(self, left_out: IntArray) -> Array:
        """Return what is added to the variances. It is all that a scaler changes."""
        features, scaling = self._problem.features, self._problem.features.scaling
        units = np.ones(1) if scaling is None else scaling.ratios(left_out) * scaling.scale**2
        largest = (features.moments.without(left_out)[1] / units).max(axis=1, keepdims=True)
        before = (features.moments.squares / features.moments.total / units).max(axis=-1)
        largest[largest[:, 0] < VANISHING * before] = np.nan
        return np.asarray(self._problem.estimator.var_smoothing * largest * units)

    def _log_likelihood(
        self, code: int, left_out: IntArray, rows: Array, smoothing: Array
    ) -> tuple[Array, Array]:
        """Return the log-likelihood of (splits, rows) under one class, and its rounding error."""
        problem, features, moments = self._problem, self._problem.features, self._classes[code]
        deviations = moments.deviations(rows)
        weights = problem.weights[left_out] * (problem.codes[left_out] == code)
        shift, variance = moments.less(deviations, weights)
        variance += smoothing
        logs, precision = np.log(variance), 1 / variance
        distances = np.abs(deviations - shift[:, None])
        terms = distances**2 * precision[:, None]
        score = -0.5 * (terms.sum(axis=2) + logs.sum(axis=1)[:, None])

        # The variance suffers from our subtraction and a refit's sum; the mean from the latter.
        # A column adds -(d² / v + log v) / 2 to the score. So an error in the mean counts d / v
        # times, and a relative error in v counts (d² / v + 1) / 2 times. A wrong mean also adds its
        # square to v.
        mean_eps = features.eps * (1 + np.sqrt(len(moments.weights)) / 4)
        of_mean = mean_eps * np.abs(moments.mean - features.origin)
        kept = moments.total - weights.sum(axis=1, keepdims=True)
        of_variance = (4 * EPS * moments.squares / kept + of_mean**2) * precision + mean_eps
        error = terms @ of_variance[..., None] + distances @ (of_mean * precision)[..., None]
        constant = (of_variance + features.eps * np.abs(logs)).sum(axis=1, keepdims=True)
        return score, np.where(kept > _LEAST_WEIGHT, error[..., 0] + constant, np.nan)


def _answer(problem: Problem, scores: Array, errors: Array) -> Answer:
    labels, risk = winners(problem, scores, errors)
    best = scores.argmax(axis=2, keepdims=True)
    gaps = np.take_along_axis(scores, best, axis=2) - scores
    # Only differences from the best class reach the probabilities.
    errors = errors + np.take_along_axis(errors, best, axis=2)
    # A class that trails by g has a probability below exp(-g), which is below 1 / (1 + g).
    matters = (gaps > 0) & (gaps - 10 * errors < _OUT_OF_THE_RUNNING)
    proba_risk = worst(np.where(matters, errors / (1 + gaps), 0)) / allowance(problem)
    proba = softmax(scores, axis=2).astype(problem.features.dtype, copy=False)
    return Answer({"predict": labels, "predict_proba": proba}, np.maximum(risk, proba_risk))


def _cost(size: Size) -> Cost:
    per_row = size.columns * ELEMENT
    refit = CALL + size.rows * (per_row * (18 if size.scaled else 8) + size.outputs * 5 * ELEMENT)
    split = (size.left_out + 2) * size.outputs * (6 * per_row + 30 * ELEMENT)
    return Cost(refit, CALL + size.rows * 10 * per_row, split)


FAMILY = Family(
    "downdated class moments",
    {GaussianNB: {"priors": anything, "var_smoothing": at_least(0)}},
    _Solver,
    _cost,
    absorbs=Variation.SCALES,
)
