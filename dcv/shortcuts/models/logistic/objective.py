"""The objective that an estimator minimises, and its derivatives for many fits at once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import NoShortcut, OnDoubles
from dcv.shortcuts.linalg.active_set import Programs
from dcv.shortcuts.linalg.blocks import per_block, times

ROWS_AT_ONCE = 1024
_MAX_NEWTON_STEPS = 100
_LAST_NEWTON_STEP = 1e-7
"""Newton's method ends with a step that moves no row's score by more than this."""


L1_L2_SOLVERS = ("auto", "newton-cd", "newton-cd-gram", "saga")
"""These take any mix of the L1 and L2 penalties. Only saga exists before scikit-learn 1.10."""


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
        if not can_solve or (penalty == "elasticnet" and estimator.solver != "saga"):
            raise NoShortcut("the solver does not take this penalty")
        is_scaled = is_liblinear and estimator.intercept_scaling != "deprecated"
        constant = estimator.fit_intercept * (estimator.intercept_scaling if is_scaled else 1)
        is_free = estimator.fit_intercept and not is_liblinear
        return cls(strength * ratio, strength * (1 - ratio), is_hinge, constant, is_free)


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

    def __init__(self, X: Array, codes: IntArray, weights: Array, is_hinge: bool) -> None:
        self.X, self.codes, self.weights, self._is_hinge = X, codes, weights, is_hinge
        self.n_classes = int(codes.max()) + 1
        # Orthonormal contrasts leave the penalty as it is, and the log-odds adding up to zero.
        is_binary = self.n_classes == 2
        self.contrasts = np.array([[0.0], [1.0]]) if is_binary else linalg.helmert(self.n_classes).T
        self.shape = self.n_classes - 1, X.shape[1]
        # Each block has rows of one class, so that a split can give each class its own weight.
        members = (np.flatnonzero(codes == code) for code in range(self.n_classes))
        self._row_blocks = [
            (code, np.ascontiguousarray(X[rows].T), X[rows] * weights[rows, None])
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

        def loss(at: Array) -> float:
            return self._loss(at) + float((l2 * at**2 / 2 + l1 * np.abs(at)).sum())

        parameters = np.zeros(self.shape)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = l2 * parameters + sum(part for _, part in self.gradients(parameters))
            hessian = self._hessian(parameters, l2)
            if l1.any():
                targets, tolerance = parameters @ hessian - gradient, self.tolerance(hessian)
                lasso = Programs(hessian[None], targets, l1, tolerance)
                step = parameters - lasso.solve(parameters).x
            else:
                step = linalg.cho_solve(linalg.cho_factor(hessian), gradient.ravel())
                step = step.reshape(self.shape)
            if not np.isfinite(step).all():
                break
            if np.abs(self.X @ step.T).max() < _LAST_NEWTON_STEP:
                return parameters - step, hessian
            ceiling = loss(parameters) * (1 + 1e-12)
            while loss(parameters - step) > ceiling:
                step /= 2
            parameters = parameters - step
        raise NoShortcut("the fit on all the rows does not converge")

    def tolerance(self, hessian: Array) -> Array:
        """Return the size at which each derivative counts as zero."""
        return np.asarray(1e-12 * np.sqrt(self.weights.sum() * (np.diag(hessian) + 1e-12)))

    def _shortfalls(self, parameters: Array, rows: IntArray | slice) -> Array:
        """Return how far each row's score would have to move to reach its side of the margin."""
        signs = 2 * self.codes[rows][..., None] - 1
        return np.asarray(signs * np.maximum(1 - signs * (self.X[rows] @ parameters.mT), 0))

    def _log_proba(self, parameters: Array, rows: IntArray | slice) -> Array:
        return np.asarray(log_softmax(self.X[rows] @ (self.contrasts @ parameters).mT, axis=-1))

    def _loss(self, parameters: Array) -> float:
        if self._is_hinge:
            return float(self.weights @ self._shortfalls(parameters, slice(None))[:, 0] ** 2)
        of_truth = self._log_proba(parameters, slice(None))[np.arange(len(self.X)), self.codes]
        return float(-self.weights @ of_truth)

    def _hessian(self, parameters: Array, l2: Array) -> Array:
        hessian = np.diag(np.tile(l2, len(parameters)))
        step = max(256, per_block(parameters.size * self.n_classes))
        for start in range(0, len(self.X), step):
            vectors = self.hessian_factors(parameters, slice(start, start + step))
            hessian += vectors.T @ vectors
        return hessian
