"""The objective that an estimator minimises, and its derivatives for many fits at once."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    NoShortcut,
    OnDoubles,
    ParamSpec,
    at_least,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
)
from dcv.shortcuts.linalg.blocks import row_blocks, times
from dcv.shortcuts.models.logistic.newton import Newton

ROWS_AT_ONCE = 1024
MAX_COEFFICIENTS = 4000
_LAST_NEWTON_STEP = 1e-7
"""Newton's method ends with a step that moves no row's score by more than this."""


L1_L2_SOLVERS = ("auto", "newton-cd", "newton-cd-gram", "saga")
"""These take any mix of the L1 and L2 penalties. Only saga exists before scikit-learn 1.10."""

COMMON: ParamSpec = {
    "fit_intercept": flag,
    "intercept_scaling": either(positive, one_of("deprecated")),
    "max_iter": count,
    "tol": at_least(0),
    **free("class_weight random_state verbose"),
}
COVERED: ParamSpec = {
    **COMMON,
    "alpha": at_least(0),
    "C": either(positive, one_of("deprecated", np.inf)),
    "penalty": one_of("deprecated", "l1", "l2", "elasticnet", None),
    "l1_ratio": lambda ratio: ratio is None or (at_least(0)(ratio) and ratio <= 1),
    "dual": one_of(False, "deprecated"),
    "multi_class": one_of("deprecated"),
    "solver": one_of("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", *L1_L2_SOLVERS),
    **free("warm_start n_jobs"),
}
"""The parameters of ``LogisticRegression``. ``COMMON`` are those that ``LinearSVC`` has too."""


class Settings(NamedTuple):
    """Describes the objective: the sum of the rows' losses + l1 |θ| + l2 ‖θ‖² / 2."""

    l1: float
    l2: float
    is_hinge: bool
    """Whether the loss is the squared hinge, and not the log loss."""
    constant: float
    """The intercept is the coefficient of a column with this value."""
    has_free_intercept: bool
    """Whether there is an intercept without a penalty. liblinear penalises its intercept."""

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        is_hinge = type(estimator) is LinearSVC
        is_liblinear = is_hinge or estimator.solver == "liblinear"
        penalty = getattr(estimator, "penalty", "deprecated")
        ratio = {"l1": 1, "l2": 0, None: 0}.get(penalty, getattr(estimator, "l1_ratio", 0) or 0)
        # From scikit-learn 1.10, alpha takes the place of C.
        strength = estimator.alpha if estimator.C == "deprecated" else 1 / estimator.C
        strength *= penalty is not None
        if is_liblinear:
            can_solve = ratio in (0, 1) and strength > 0
        else:
            can_solve = not ratio or estimator.solver in L1_L2_SOLVERS
        if penalty == "elasticnet":
            can_solve = estimator.solver == "saga" and estimator.l1_ratio is not None
        has_both = estimator.C != "deprecated" and getattr(estimator, "alpha", 1) != 1
        if not can_solve or has_both:
            raise NoShortcut("the solver does not take this penalty")
        is_scaled = is_liblinear and estimator.intercept_scaling != "deprecated"
        constant = estimator.fit_intercept * (estimator.intercept_scaling if is_scaled else 1)
        is_free = estimator.fit_intercept and not is_liblinear
        return cls(strength * ratio, strength * (1 - ratio), is_hinge, constant, is_free)

    def by_column(self, n_columns: int) -> tuple[Array, Array]:
        """Return the L1 and the L2 penalty of each column. The last column is the constant."""
        is_penalised = np.append(np.ones(n_columns - 1), not self.has_free_intercept)
        l1, l2 = self.l1 * is_penalised, self.l2 * is_penalised
        l2[-1] += not self.constant  # without an intercept, that column is zero
        return l1, l2


def converged(estimator: Any) -> Any:
    """Return an estimator that minimises the same objective, as closely as scikit-learn can."""
    settings = Settings.of(estimator)
    if settings.is_hinge:
        return estimator.set_params(dual=False, tol=1e-10, max_iter=1000)
    if settings.l1:
        max_iter = 1000 if estimator.solver == "liblinear" else 10_000
        return estimator.set_params(tol=1e-8, max_iter=max_iter)
    estimator.set_params(solver="newton-cholesky", tol=1e-13, max_iter=1000)
    if settings.has_free_intercept or not settings.constant:
        return estimator
    # A constant column gives the intercept the penalty that it has under liblinear.
    return OnDoubles(estimator.set_params(fit_intercept=False), settings.constant)


def tolerance(estimator: Any) -> float:
    """Return the relative error within which the ``converged`` estimator finds the optimum."""
    settings = Settings.of(estimator)
    return 1e-4 if settings.l1 or settings.is_hinge else 1e-6


class Objective:
    """The weighted sum of the losses of the rows of X, shape (n_rows, n_columns).

    Parameters have shape (..., n_classes - 1, n_columns), and the classes' log-odds are ``contrasts
    @ parameters @ x``.
    """

    def __init__(
        self, X: Array, codes: IntArray, weights: Array, is_hinge: bool, *, by_class: bool = False
    ) -> None:
        """With ``by_class``, each of many classes has its own parameters, as L1 penalties need."""
        self.X, self.codes, self.weights, self._is_hinge = X, codes, weights, is_hinge
        self.n_classes, self._signs = int(codes.max()) + 1, 2.0 * codes - 1
        if self.n_classes == 2:
            self.contrasts = np.array([[0.0], [1.0]])
        else:  # orthonormal contrasts leave an L2 penalty as it is, and log-odds that add up to 0
            self.contrasts = (
                np.eye(self.n_classes) if by_class else linalg.helmert(self.n_classes).T
            )
        self.shape = self.contrasts.shape[1], X.shape[1]

    @cached_property
    def _row_blocks(self) -> list[tuple[int, Array, Array]]:
        # Each block has rows of one class, so that a split can give each class its own weight.
        members = (np.flatnonzero(self.codes == code) for code in range(self.n_classes))
        return [
            (code, np.ascontiguousarray(self.X[rows].T), self.X[rows] * self.weights[rows, None])
            for code, rows_of_class in enumerate(members)
            for rows in np.array_split(rows_of_class, -(-len(rows_of_class) // ROWS_AT_ONCE))
        ]

    def gradients(self, parameters: Array) -> Iterator[tuple[int, Array]]:
        """Yield the gradient in parts that add up, each with the class of the rows in it.

        Nearly all of the shortcut's time goes here, which is why the arrays are changed in place.
        """
        if self.n_classes == 2:
            for code, columns, weighted in self._row_blocks:
                sign = 1 if code else -1
                margins = times(sign * parameters, columns)
                if self._is_hinge:  # the derivative is 2 sign min(margin - 1, 0)
                    yield code, 2 * sign * times(np.minimum(margins - 1, 0, out=margins), weighted)
                else:  # it is -sign / (1 + exp(margin))
                    np.exp(margins, out=margins)
                    margins += 1
                    yield code, times(np.divide(-sign, margins, out=margins), weighted)
            return
        by_class = self.contrasts @ parameters
        for code, columns, weighted in self._row_blocks:
            proba = times(by_class, columns)
            proba -= proba.max(axis=-2, keepdims=True)
            np.exp(proba, out=proba)
            proba /= proba.sum(axis=-2, keepdims=True)
            proba[..., code, :] -= 1  # the derivative is the softmax less the true class
            yield code, self.contrasts.T @ times(proba, weighted)

    def gradient_of(self, rows: IntArray, parameters: Array, weights: Array) -> Array:
        """Return each split's gradient over only its own ``rows``, shape (n_splits, n_rows)."""
        if self._is_hinge:
            residuals = -2 * self._shortfalls(parameters, rows)
        else:
            proba = np.exp(self._log_proba(parameters, rows))
            residuals = proba @ self.contrasts - self.contrasts[self.codes[rows]]
        return np.asarray((weights[..., None] * residuals).mT @ self.X[rows])

    def hessian_factors(self, parameters: Array, rows: IntArray | slice) -> Array:
        """Return J, shape (..., n_vectors, n_parameters), where J'J is these rows' Hessian."""
        proba = np.exp(self._log_proba(parameters, rows))
        if self._is_hinge:
            roots = np.sqrt(2) * (self._shortfalls(parameters, rows) != 0)[..., None]
        elif self.n_classes == 2:
            roots = np.sqrt(proba.prod(axis=-1))[..., None, None]
        else:
            centred = self.contrasts - (proba @ self.contrasts)[..., None, :]
            roots = np.sqrt(proba)[..., None] * centred
        weighted = self.X[rows] * np.sqrt(self.weights[rows])[..., None]
        vectors = roots[..., None] * weighted[..., None, None, :]
        return np.asarray(vectors.reshape(*weighted.shape[:-2], -1, parameters.size))

    def minimum(self, l1: Array, l2: Array) -> tuple[Array, Array]:
        """Return the optimum and its Hessian by Newton's method, with these penalties by column."""
        newton = Newton(self, _LAST_NEWTON_STEP)
        parameters = newton.minimise(l1, l2)
        return parameters, self.hessian(newton.scores) + np.diag(np.tile(l2, len(parameters)))

    def scores(self, parameters: Array) -> Array:
        """Return one fit's scores, shape (n_contrasts, n_rows), less any shift of all classes."""
        scores = parameters.reshape(self.shape) @ self.X.T
        return np.asarray(scores - scores.mean(axis=0) if len(scores) == self.n_classes else scores)

    def loss_and_gradient(self, scores: Array) -> tuple[float, Array]:
        """Return the loss at one fit's scores, and its gradient as a vector."""
        if self.n_classes > 2:
            proba, log_proba = _softmax(self.contrasts @ scores)
            truth = self.codes, np.arange(len(self.codes))
            proba[truth] -= 1
            losses, slopes = -log_proba[truth], self.contrasts.T @ proba
        elif self._is_hinge:
            shortfalls = np.maximum(1 - self._signs * scores[0], 0)
            losses, slopes = shortfalls**2, -2 * self._signs * shortfalls
        else:
            margins = self._signs * scores[0]
            losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
            slopes = self._signs * np.expm1(-losses)
        return float(self.weights @ losses), ((slopes * self.weights) @ self.X).ravel()

    def hessian(self, scores: Array) -> Array:
        """Return the Hessian of the loss at one fit's scores."""
        if self.n_classes == 2:
            odds = np.exp(-np.abs(scores[0]))
            is_inside = self._signs * scores[0] < 1
            return self._gram(2.0 * is_inside if self._is_hinge else odds / (1 + odds) ** 2)
        proba, _ = _softmax(self.contrasts @ scores)
        means, hessian = self.contrasts.T @ proba, np.empty(self.shape * 2)
        for a, b in combinations_with_replacement(range(len(means)), 2):
            covariances = (self.contrasts[:, a] * self.contrasts[:, b]) @ proba - means[a] * means[
                b
            ]
            weighted = self.X.T * (covariances * self.weights)
            hessian[a, :, b] = hessian[b, :, a] = weighted @ self.X
        return hessian.reshape(len(means) * self.shape[1], -1)

    def _gram(self, curvatures: Array) -> Array:
        roots = np.sqrt(curvatures * self.weights)[:, None]
        parts = (self.X[rows] * roots[rows] for rows in row_blocks(self.X))
        return np.asarray(sum(part.T @ part for part in parts))

    def tolerance(self, hessian: Array) -> Array:
        """Return the size at which each derivative counts as zero."""
        return np.asarray(1e-12 * np.sqrt(self.weights.sum() * (np.diag(hessian) + 1e-12)))

    def _shortfalls(self, parameters: Array, rows: IntArray | slice) -> Array:
        """Return how far each row's score would have to move to reach its side of the margin."""
        signs = 2 * self.codes[rows][..., None] - 1
        return np.asarray(signs * np.maximum(1 - signs * (self.X[rows] @ parameters.mT), 0))

    def _log_proba(self, parameters: Array, rows: IntArray | slice) -> Array:
        return np.asarray(log_softmax(self.X[rows] @ (self.contrasts @ parameters).mT, axis=-1))


def _softmax(log_odds: Array) -> tuple[Array, Array]:
    """Return the probabilities and their logarithms, with the classes on the first axis."""
    log_odds = log_odds - log_odds.max(axis=0)
    odds = np.exp(log_odds)
    totals = odds.sum(axis=0)
    return odds / totals, log_odds - np.log(totals)
