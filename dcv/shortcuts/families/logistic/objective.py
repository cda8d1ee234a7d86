"""The penalised log loss, and its derivatives for one fit or for many at once."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg
from scipy.special import log_softmax

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.costs import per_block
from dcv.shortcuts.downdate import times
from dcv.shortcuts.parameters import NoShortcut

ROWS_AT_ONCE = 1024
_MOST_NEWTON_STEPS = 100
_LAST_NEWTON_STEP = 1e-7


class Objective:
    """Parameters are (contrasts between the classes, columns), behind any leading axes."""

    def __init__(self, X: Array, codes: IntArray, weights: Array, penalty: Array) -> None:
        self.X, self.codes, self.weights, self.penalty = X, codes, weights, penalty
        self.n_classes = int(codes.max()) + 1
        # Orthonormal contrasts leave the penalty as it is, and the log-odds adding up to zero.
        is_binary = self.n_classes == 2
        self.contrasts = np.array([[0.0], [1.0]]) if is_binary else linalg.helmert(self.n_classes).T
        self.shape = self.n_classes - 1, X.shape[1]
        members = (np.flatnonzero(codes == code) for code in range(self.n_classes))
        self._pieces = [
            (code, np.ascontiguousarray(X[rows].T), X[rows] * weights[rows, None])
            for code, every in enumerate(members)
            for rows in np.array_split(every, -(-len(every) // ROWS_AT_ONCE))
        ]

    def gradients(self, parameters: Array) -> Iterator[tuple[int, Array]]:
        """Give the unpenalised gradient in parts, each with the class of the rows it sums over."""
        if self.n_classes == 2:
            for code, columns, weighted in self._pieces:
                sign = 1 if code else -1
                wrong = times(sign * parameters, columns)
                np.exp(wrong, out=wrong)
                wrong += 1
                yield code, times(np.divide(-sign, wrong, out=wrong), weighted)
            return
        by_class = self.contrasts @ parameters
        for code, columns, weighted in self._pieces:
            proba = times(by_class, columns)
            proba -= proba.max(axis=-2, keepdims=True)
            np.exp(proba, out=proba)
            proba /= proba.sum(axis=-2, keepdims=True)
            proba[..., code, :] -= 1
            yield code, self.contrasts.T @ times(proba, weighted)

    def gradient_of(self, rows: IntArray, parameters: Array, weights: Array) -> Array:
        """Return each split's gradient over its (splits, rows) alone."""
        proba = np.exp(self._log_proba(parameters, rows))
        residuals = proba @ self.contrasts - self.contrasts[self.codes[rows]]
        return np.asarray((weights[..., None] * residuals).mT @ self.X[rows])

    def curvature(self, parameters: Array, rows: IntArray | slice) -> Array:
        """Vectors whose outer products add up to these rows' share of the Hessian."""
        proba = np.exp(self._log_proba(parameters, rows))
        if self.n_classes == 2:
            roots = np.sqrt(proba.prod(axis=-1))[..., None, None]
        else:
            centred = self.contrasts - (proba @ self.contrasts)[..., None, :]
            roots = np.sqrt(proba)[..., None] * centred
        weighted = self.X[rows] * np.sqrt(self.weights[rows])[..., None]
        vectors = roots[..., None] * weighted[..., None, None, :]
        return np.asarray(vectors.reshape(*weighted.shape[:-2], -1, parameters.size))

    def minimum(self) -> tuple[Array, Array]:
        """Minimise by Newton's method. Return the parameters and the Hessian's Cholesky factor."""
        parameters = np.zeros(self.shape)
        for _ in range(_MOST_NEWTON_STEPS):
            gradient = self.penalty * parameters + sum(g for _, g in self.gradients(parameters))
            factor = linalg.cholesky(self._hessian(parameters))
            step = linalg.cho_solve((factor, False), gradient.ravel()).reshape(self.shape)
            if np.abs(self.X @ step.T).max() < _LAST_NEWTON_STEP:
                return parameters - step, factor
            ceiling = self._loss(parameters) * (1 + 1e-12)
            while self._loss(parameters - step) > ceiling:
                step /= 2
            parameters = parameters - step
        raise NoShortcut("the fit on all the rows does not converge")

    def _log_proba(self, parameters: Array, rows: IntArray | slice) -> Array:
        return np.asarray(log_softmax(self.X[rows] @ (self.contrasts @ parameters).mT, axis=-1))

    def _loss(self, parameters: Array) -> float:
        of_truth = self._log_proba(parameters, slice(None))[np.arange(len(self.X)), self.codes]
        return float((self.penalty * parameters**2).sum() / 2 - self.weights @ of_truth)

    def _hessian(self, parameters: Array) -> Array:
        hessian = np.diag(np.tile(self.penalty, len(parameters)))
        step = max(256, per_block(parameters.size * self.n_classes))
        for start in range(0, len(self.X), step):
            vectors = self.curvature(parameters, slice(start, start + step))
            hessian += vectors.T @ vectors
        return hessian
