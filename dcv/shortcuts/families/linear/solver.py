"""From scikit-learn's linear estimators to penalised least squares, and back."""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.answers import Answer, allowance, margin_risk, number_risk, winners
from dcv.shortcuts.costs import per_block
from dcv.shortcuts.downdate import lengths
from dcv.shortcuts.families.linear.design import Design, TallBasis, WideBasis
from dcv.shortcuts.families.linear.fits import Fits, rescaling
from dcv.shortcuts.families.linear.tall import Tall
from dcv.shortcuts.families.linear.wide import Wide
from dcv.shortcuts.parameters import NoShortcut
from dcv.shortcuts.problem import Features, Problem

_ROUNDINGS = 4
_NEGLIGIBLE = 1e-10


class LeastSquares:
    def __init__(self, problem: Problem) -> None:
        self._problem, features, estimator = problem, problem.features, problem.estimator
        if getattr(estimator, "class_weight", None):  # the weights change with a permuted target
            by_class = compute_sample_weight(estimator.class_weight, problem.target.values)
            design, basis = _decompose(features, problem.weights * by_class, estimator)
        else:
            design, basis = features.once(_decompose, features.weights, estimator)
        self._design, self._basis = design, basis
        y = _signs(problem) if problem.classifies else problem.numbers
        self._y_mean = np.average(y, 0, design.weights) * design.is_centred
        self._y = y - self._y_mean
        self._alphas = [float(getattr(each, "alpha", 0)) for each in problem.estimators]
        self._core = (
            Wide(design, basis, self._y, self._alphas)
            if isinstance(basis, WideBasis)
            else Tall(design, basis, self._y, self._alphas)
        )
        self._slack_needed = self._slack_that_keeps_the_rank() if 0 in self._alphas else 0.0

    def block_size(self, n_left_out: int) -> int:
        return per_block(max(n_left_out, self._y.shape[1]) * max(self._design.n_columns, 16))

    def answer(self, left_out: IntArray) -> list[Answer]:
        design, scaling = self._design, self._problem.features.scaling
        rows = design.rows(left_out)
        ratios = None if scaling is None else scaling.ratios(left_out)[:, design.used]
        fits = self._core.fits(left_out, rows)
        return [self._answer(at, each, left_out, rows, ratios) for at, each in enumerate(fits)]

    def slopes(self, left_out: IntArray) -> Array:
        """Return each split's coefficients on the features, as (splits, outputs, columns)."""
        design, scaling = self._design, self._problem.features.scaling
        fits = next(self._core.fits(left_out, design.rows(left_out)))
        used = fits.coefficients()
        if scaling is not None:
            ratios = scaling.ratios(left_out)[:, design.used]
            if self._alphas[0] or design.is_wide:
                used = used + self._rescaling(self._alphas[0], fits, ratios)[0]
            used = used / scaling.scale[design.used]
        slopes = np.zeros((*used.shape[:2], design.features.X.shape[1]))
        slopes[..., design.used] = used
        return slopes

    def _rescaling(self, alpha: float, fits: Fits, ratios: Array) -> tuple[Array, Array]:
        smallest = 0 if self._design.is_wide else self._basis.values[-1]
        strength = alpha / (smallest**2 + alpha) / fits.slack if smallest else np.ones(1)
        return rescaling(fits, ratios, np.minimum(strength, 1))

    def _answer(
        self, at: int, fits: Fits, left_out: IntArray, rows: Array, ratios: Array | None
    ) -> Answer:
        design, features, alpha = self._design, self._problem.features, self._alphas[at]
        values, errors = fits.values, _ROUNDINGS * features.eps * fits.sensitivity
        slack = fits.slack
        if ratios is not None:
            # New scales multiply each squared singular value, and each penalty, by a factor between
            # the extreme ratios. So the inverse grows by at most 1 / min(ratios).
            slack = slack * ratios.min(axis=1) / ratios.max(axis=1)
            errors = errors / np.minimum(ratios.min(axis=1), 1)[:, None, None]
        if ratios is not None and (alpha or design.is_wide):  # else the scales make no difference
            change, missing = self._rescaling(alpha, fits, ratios)
            if design.is_centred:
                rows = rows - design.training_mean(rows, left_out)
            values = values + rows @ change.mT
            errors = errors + lengths(rows)[..., None] * missing[:, None]
        if not alpha:
            errors = np.where(slack[:, None, None] > self._slack_needed, errors, np.nan)
        if self._problem.estimator.fit_intercept:
            values = values + self._y_mean
        elif design.is_centred:
            values = values - design.training_mean(self._y[left_out], left_out)
        # An error in a mean that a refit subtracts goes straight into the intercept, times the
        # column's coefficient.
        offsets = np.abs(self._core.ridges[at].coefficients) @ design.offsets[design.used]
        return self._responses(values, errors + features.mean_eps * (offsets + abs(self._y_mean)))

    def _responses(self, values: Array, errors: Array) -> Answer:
        problem = self._problem
        risk = number_risk(problem, values, errors, allowance(problem))
        keeps_column = type(problem.estimator) is LinearRegression
        numbers = values.astype(problem.features.dtype, copy=False)
        if not problem.classifies:
            return Answer({"predict": problem.shaped(numbers, keeps_column=keeps_column)}, risk)
        if problem.target.is_single_label:
            labels, label_risk = winners(problem, values, errors)
        else:
            labels, label_risk = (values > 0).astype(int), margin_risk(values, errors)
        decisions = problem.shaped(numbers, keeps_column=False)
        responses = {"predict": labels, "decision_function": decisions}
        return Answer(responses, np.maximum(risk, label_risk))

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


def _signs(problem: Problem) -> Array:
    """Return a column of -1 and 1 for each class or label. Two classes give one column."""
    if problem.target.is_single_label:
        first = 1 if problem.n_classes == 2 else 0
        return np.where(problem.codes[:, None] == np.arange(first, problem.n_classes), 1.0, -1.0)
    values = problem.target.values
    if not is_multilabel(values) or not np.isin(values, (0, 1)).all():
        raise NoShortcut("y has several outputs that are not all 0 or 1")
    return np.where(values == 1, 1.0, -1.0)
