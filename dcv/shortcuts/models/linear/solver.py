"""Answers every split and every penalty from one singular value decomposition of all the rows.

``tall`` or ``wide`` takes the left-out rows out of the fit, with the columns scaled as on all the
rows. This module corrects that for each split's own scaler, puts the target's mean back, predicts
``X_new`` and adds up the error bounds. Steps that do more than shift and scale each column need
``normal_equations``.
"""

import numpy as np
from sklearn.linear_model import LinearRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Answer, Features, Problem
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.models.linear.design import Design, Fits
from dcv.shortcuts.models.linear.responses import answer_from, numeric_target, row_weights
from dcv.shortcuts.models.linear.tall import TallRidges, TallSVD
from dcv.shortcuts.models.linear.wide import WideRidges, WideSVD

_SAFETY_FACTOR = 4
_NEGLIGIBLE = 1e-10
# These limit the iteration that corrects for a scaler.
_MOST_STEPS, _SLOWEST_RATE, _CONVERGED = 100, 0.9, 1e-12


class LeastSquares:
    """The solver. In its methods, ``model`` is a position among the problem's estimators."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        weights, has_intercept = row_weights(problem), bool(problem.estimator.fit_intercept)
        if weights is features.weights:
            design, svd = features.once(_decompose, weights, has_intercept)
        else:  # class weights change with a permuted target
            design, svd = _decompose(features, weights, has_intercept)
        self._design, self._svd = design, svd
        y = numeric_target(problem)
        self._y_mean = np.average(y, 0, design.weights) * design.is_centred
        self._y = y - self._y_mean
        self._alphas = [float(getattr(each, "alpha", 0)) for each in problem.estimators]
        self._full = (
            WideRidges(design, svd, self._y, self._alphas)
            if isinstance(svd, WideSVD)
            else TallRidges(design, svd, self._y, self._alphas)
        )
        self._least_slack = self._slack_that_keeps_the_rank() if 0 in self._alphas else 0.0
        new = features.shared.new
        self._new = new = None if new is None else design.transform(new)
        self._new_gains = [] if new is None else [ridge.gain(new) for ridge in self._full.ridges]

    def block_size(self, n_left_out: int) -> int:
        n_outputs, n_new = self._y.shape[1], 0 if self._new is None else len(self._new)
        vectors = max(n_left_out, n_outputs) * max(self._design.n_columns, 16)
        return per_block(vectors + n_new * n_outputs // 4)

    def answer(self, left_out: IntArray) -> list[Answer]:
        rows, ratios = self._design.rows(left_out), self._variance_ratios(left_out)
        by_model = enumerate(self._full.fits(left_out, rows))
        return [self._answer(model, fits, left_out, rows, ratios) for model, fits in by_model]

    def slopes(self, left_out: IntArray) -> Array:
        """Return the first model's coefficients on X, (n_splits, n_outputs, n_features)."""
        design = self._design
        fits = next(self._full.fits(left_out, design.rows(left_out)))
        change, _ = self._scale_correction(0, fits, self._variance_ratios(left_out))
        used = fits.coefficients() + change
        slopes = np.zeros((*used.shape[:2], design.features.X.shape[1]))
        slopes[..., design.used] = used if design.scale is None else used / design.scale
        return slopes

    def _variance_ratios(self, left_out: IntArray) -> Array | None:
        scaling = self._problem.features.scaling
        return None if scaling is None else scaling.ratios(left_out)[:, self._design.used]

    def _scale_correction(
        self, model: int, fits: Fits, ratios: Array | None
    ) -> tuple[Array, Array]:
        """Return what ``_correct_scales`` does, or zeros if the scales make no difference."""
        alpha, is_wide = self._alphas[model], self._design.is_wide
        if ratios is None or not (alpha or is_wide):
            return np.zeros((1, 1, self._design.n_columns)), np.zeros((1, 1))
        smallest = 0 if is_wide else self._svd.values[-1]
        shrink_norm = alpha / (smallest**2 + alpha) / fits.slack if smallest else np.ones(1)
        return _correct_scales(fits, ratios, np.minimum(shrink_norm, 1))

    def _answer(
        self, model: int, fits: Fits, left_out: IntArray, rows: Array, ratios: Array | None
    ) -> Answer:
        design, problem, values = self._design, self._problem, fits.predictions
        errors = self._errors(model, fits.sensitivity, fits.slack, ratios)
        change, remainder = self._scale_correction(model, fits, ratios)
        if ratios is not None:
            own = rows - self._mean_shift(left_out, rows) if design.is_centred else rows
            values = values + own @ change.mT
            errors = errors + lengths(own)[..., None] * remainder[:, None]
        if problem.estimator.fit_intercept:
            values = values + self._y_mean
        elif design.is_centred:  # centred columns have the same slopes without an intercept
            values = values - self._mean_shift(left_out, self._y[left_out])
        answer = answer_from(problem, values, errors)
        if self._new is None:
            return answer

        # A split's prediction for its first left-out row, and its slopes, give all the others.
        coefficients = fits.coefficients() + change
        of_new = self._new @ coefficients.mT + (values[:, :1] - rows[:, :1] @ coefficients.mT)
        sensitivity = fits.perturbation * self._new_gains[model]
        distance = lengths(self._new).max() + lengths(rows[:, :1])[..., None]
        errors = 2 * errors[:, :1] + self._errors(model, sensitivity, fits.slack, ratios)
        return answer.with_new(answer_from(problem, of_new, errors + distance * remainder[:, None]))

    def _mean_shift(self, left_out: IntArray, deviations: Array) -> Array:
        return self._design.moments.mean_shift(left_out, deviations)[:, None]

    def _errors(self, model: int, sensitivity: Array, slack: Array, ratios: Array | None) -> Array:
        """Turn sensitivities into absolute errors, or NaN where a refit's rank may differ."""
        design, features = self._design, self._problem.features
        errors = _SAFETY_FACTOR * features.eps * sensitivity
        if ratios is not None:
            # New scales multiply each squared singular value, and each penalty, by a factor between
            # the extreme ratios. So the inverse grows by at most 1 / min(ratios).
            slack = slack * ratios.min(axis=1) / ratios.max(axis=1)
            errors = errors / np.minimum(ratios.min(axis=1), 1)[:, None, None]
        if not self._alphas[model]:
            errors = np.where(slack[:, None, None] > self._least_slack, errors, np.nan)
        # Equation (5.5), with the coefficients of the fit on all the rows.
        slopes = np.abs(self._full.ridges[model].coefficients)
        intercept_size = slopes @ design.subtracted_means[design.used] + np.abs(self._y_mean)
        return np.asarray(errors + features.mean_eps * intercept_size)

    def _slack_that_keeps_the_rank(self) -> float:
        """Return the slack above which an unpenalised refit has our rank: equation (5.9)."""
        design, svd, features = self._design, self._svd, self._problem.features
        estimator, values = self._problem.estimator, svd.values[svd.values > 0]
        # LinearRegression has no tol in scikit-learn 1.6.
        tol = getattr(estimator, "tol", max(features.X.shape) * features.eps)
        cutoff = tol * values[0] if type(estimator) is LinearRegression else 0.0
        has_null_space = design.is_wide or len(values) < features.X.shape[1]
        if design.is_wide and len(values) < len(svd.values):
            return np.inf
        if svd.null_norm > _NEGLIGIBLE * values[-1] or (has_null_space and not cutoff):
            return np.inf
        means_norm = lengths(design.subtracted_means) * np.sqrt(design.moments.total)
        noise = features.eps * values[0] + features.mean_eps * means_norm + svd.null_norm
        return float(4 * max(cutoff / values[-1], noise / cutoff if has_null_space else 0) ** 2)


def _decompose(
    features: Features, weights: Array | None, has_intercept: bool
) -> tuple[Design, TallSVD | WideSVD]:
    design = Design(features, weights, has_intercept)
    return design, WideSVD(design) if design.is_wide else TallSVD(design)


def _correct_scales(fits: Fits, ratios: Array, shrink_norm: Array) -> tuple[Array, Array]:
    """Return how each split's own scaler changes the coefficients, and an error bound for that.

    To divide a column by another scale is to multiply its penalty by the ratio of the variances,
    given in ``ratios``, (n_splits, n_columns). So the coefficients are the fixed point of
    ``b = b0 - shrink((ratios - 1) * b)``: equation (5.7). The bound is on the norm of the error,
    (n_splits, n_outputs), and is NaN where the iteration may not contract.
    """
    excess = (ratios - 1)[:, None]
    rate = np.abs(excess).max(axis=2) * shrink_norm[:, None]
    rate = np.where(rate < _SLOWEST_RATE, rate, np.nan)
    start = fits.coefficients()
    enough = _CONVERGED * lengths(start)
    change = np.zeros_like(start)
    for _ in range(_MOST_STEPS):
        previous, change = change, -fits.shrink(excess * (start + change))
        remainder = lengths(change - previous) * rate / (1 - rate)  # equation (5.8)
        if not np.any(remainder > enough):
            break
    return change, remainder
