"""From scikit-learn's linear estimators to penalised least squares, and back."""

import numpy as np
from sklearn.linear_model import LinearRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.problem import Features, Problem
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.models.linear.design import Design, TallBasis, WideBasis
from dcv.shortcuts.models.linear.fits import Fits, rescaling
from dcv.shortcuts.models.linear.responses import answer_from, numeric_target, row_weights
from dcv.shortcuts.models.linear.tall import Tall
from dcv.shortcuts.models.linear.wide import Wide

_ROUNDINGS = 4
_NEGLIGIBLE = 1e-10


class LeastSquares:
    def __init__(self, problem: Problem) -> None:
        self._problem, features, estimator = problem, problem.features, problem.estimator
        if (weights := row_weights(problem)) is features.weights:
            design, basis = features.once(_decompose, weights, estimator)
        else:  # class weights change with a permuted target
            design, basis = _decompose(features, weights, estimator)
        self._design, self._basis = design, basis
        y = numeric_target(problem)
        self._y_mean = np.average(y, 0, design.weights) * design.is_centred
        self._y = y - self._y_mean
        self._alphas = [float(getattr(each, "alpha", 0)) for each in problem.estimators]
        self._core = (
            Wide(design, basis, self._y, self._alphas)
            if isinstance(basis, WideBasis)
            else Tall(design, basis, self._y, self._alphas)
        )
        self._slack_needed = self._slack_that_keeps_the_rank() if 0 in self._alphas else 0.0
        new = features.shared.new
        self._new = None if new is None else design.taken(new)
        ridges = [] if self._new is None else self._core.ridges
        self._new_reach = [ridge.reach_of(self._new) for ridge in ridges]  # type: ignore[arg-type]

    def block_size(self, n_left_out: int) -> int:
        n_outputs, n_new = self._y.shape[1], 0 if self._new is None else len(self._new)
        vectors = max(n_left_out, n_outputs) * max(self._design.n_columns, 16)
        return per_block(vectors + n_new * n_outputs // 4)

    def answer(self, left_out: IntArray) -> list[Answer]:
        rows, ratios = self._design.rows(left_out), self._ratios(left_out)
        fits = self._core.fits(left_out, rows)
        return [self._answer(at, each, left_out, rows, ratios) for at, each in enumerate(fits)]

    def slopes(self, left_out: IntArray) -> Array:
        """Return each split's coefficients on the features, as (splits, outputs, columns)."""
        design, scaling = self._design, self._problem.features.scaling
        fits = next(self._core.fits(left_out, design.rows(left_out)))
        used = fits.coefficients() + self._rescaling(0, fits, self._ratios(left_out))[0]
        slopes = np.zeros((*used.shape[:2], design.features.X.shape[1]))
        slopes[..., design.used] = used if scaling is None else used / scaling.scale[design.used]
        return slopes

    def _ratios(self, left_out: IntArray) -> Array | None:
        scaling = self._problem.features.scaling
        return None if scaling is None else scaling.ratios(left_out)[:, self._design.used]

    def _rescaling(self, at: int, fits: Fits, ratios: Array | None) -> tuple[Array, Array]:
        alpha, is_wide = self._alphas[at], self._design.is_wide
        if ratios is None or not (alpha or is_wide):  # then the scales make no difference
            return np.zeros((1, 1, self._design.n_columns)), np.zeros((1, 1))
        smallest = 0 if is_wide else self._basis.values[-1]
        strength = alpha / (smallest**2 + alpha) / fits.slack if smallest else np.ones(1)
        return rescaling(fits, ratios, np.minimum(strength, 1))

    def _answer(
        self, at: int, fits: Fits, left_out: IntArray, rows: Array, ratios: Array | None
    ) -> Answer:
        design, problem, values = self._design, self._problem, fits.values
        errors = self._errors(at, fits.sensitivity, fits.slack, ratios)
        change, missing = self._rescaling(at, fits, ratios)
        if ratios is not None:
            moved = rows - design.training_mean(rows, left_out) if design.is_centred else rows
            values = values + moved @ change.mT
            errors = errors + lengths(moved)[..., None] * missing[:, None]
        if problem.estimator.fit_intercept:
            values = values + self._y_mean
        elif design.is_centred:
            values = values - design.training_mean(self._y[left_out], left_out)
        answer = answer_from(problem, values, errors)
        if self._new is None:
            return answer
        # A split's prediction for its first row, and its coefficients, give all the others.
        coefficients = fits.coefficients() + change
        of_new = self._new @ coefficients.mT + (values[:, :1] - rows[:, :1] @ coefficients.mT)
        sensitivity = fits.looseness * self._new_reach[at]
        distance = lengths(self._new).max() + lengths(rows[:, :1])[..., None]
        errors = 2 * errors[:, :1] + self._errors(at, sensitivity, fits.slack, ratios)
        return answer.with_new(answer_from(problem, of_new, errors + distance * missing[:, None]))

    def _errors(self, at: int, sensitivity: Array, slack: Array, ratios: Array | None) -> Array:
        design, features = self._design, self._problem.features
        errors = _ROUNDINGS * features.eps * sensitivity
        if ratios is not None:
            # New scales multiply each squared singular value, and each penalty, by a factor between
            # the extreme ratios. So the inverse grows by at most 1 / min(ratios).
            slack = slack * ratios.min(axis=1) / ratios.max(axis=1)
            errors = errors / np.minimum(ratios.min(axis=1), 1)[:, None, None]
        if not self._alphas[at]:
            errors = np.where(slack[:, None, None] > self._slack_needed, errors, np.nan)
        # An error in a mean that a refit subtracts goes straight into the intercept, times the
        # column's coefficient.
        offsets = np.abs(self._core.ridges[at].coefficients) @ design.offsets[design.used]
        return np.asarray(errors + features.mean_eps * (offsets + abs(self._y_mean)))

    def _slack_that_keeps_the_rank(self) -> float:
        """Without a penalty, a split must clearly keep and cut the same axes as all the rows."""
        design, features, estimator = self._design, self._problem.features, self._problem.estimator
        values = self._basis.values[self._basis.values > 0]
        has_empty_axes = design.is_wide or len(values) < features.X.shape[1]
        tol = getattr(estimator, "tol", max(features.X.shape) * features.eps)  # none in 1.6
        cut = tol * values[0] if type(estimator) is LinearRegression else 0.0
        offsets = features.mean_eps * lengths(design.offsets) * np.sqrt(design.moments.total)
        noise = features.eps * values[0] + offsets + self._basis.residue
        if design.is_wide and len(values) < len(self._basis.values):
            return np.inf
        if self._basis.residue > _NEGLIGIBLE * values[-1] or (has_empty_axes and not cut):
            return np.inf
        # A split's singular values are at least sqrt(slack) times these. The smallest real one must
        # stay above twice the cut, and the noise along an empty axis below half of it.
        closeness = max(cut / values[-1], noise / cut if has_empty_axes else 0)
        return float(4 * closeness**2)


def _decompose(
    features: Features, weights: Array | None, estimator: LinearRegression
) -> tuple[Design, TallBasis | WideBasis]:
    design = Design(features, weights, bool(estimator.fit_intercept))
    return design, WideBasis(design) if design.is_wide else TallBasis(design)
