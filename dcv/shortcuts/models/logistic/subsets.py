"""Logistic regression on many subsets of the columns, by Newton steps for all of them at once.

Each subset starts from the optimum of a subset that differs in a column, and is a few steps away.
Parameters have the shape (n_subsets, n_contrasts, n_columns + 1), with the intercept last, and the
classes' log-odds are ``contrasts @ parameters @ x``, as in ``objective``.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg
from scipy.special import log_softmax

from dcv.core.arrays import FloatArray, IntArray
from dcv.shortcuts.base import NoShortcut
from dcv.shortcuts.base.subsets import SplitRows, SubsetFits, SubsetSolver
from dcv.shortcuts.models.logistic.objective import Settings

_MOST_COEFFICIENTS = 64  # with more, the Hessians cost more than a refit's gradients
_CELLS_AT_ONCE = 2**18
_MOST_STEPS = 40
_LAST_STEP = 1e-4
"""The last step moves no row's log-odds by more than this, and leaves an error of its square."""
_WORST_CONDITION = 1e10


class NewtonSubsets(SubsetSolver):
    """Holds one split's rows, and the latest optimum, from which the next subsets start."""

    def __init__(self, rows: SplitRows) -> None:
        super().__init__(rows)
        settings = Settings.of(rows.estimator)
        is_binary = rows.n_classes == 2
        if settings.l1 or settings.is_hinge:
            raise NoShortcut("an L1 penalty or the hinge loss is not covered on subsets")
        if not is_binary and rows.estimator.solver == "liblinear":
            raise NoShortcut("liblinear is covered only for two classes")
        mean = np.average(rows.X, axis=0, weights=rows.weights) * settings.has_free_intercept
        self._X, self._test = (
            np.vstack([(X - mean).T, np.full(len(X), float(settings.constant))])
            for X in (rows.X, rows.X_test)
        )
        self._codes, self._weights, self._has_penalty = rows.y, rows.weights, settings.l2 > 0
        self._penalties = np.full(len(self._X), float(settings.l2))
        # Without an intercept its column is zero, and any penalty keeps its coefficient there.
        self._penalties[-1] = settings.l2 * (not settings.has_free_intercept) + (
            not settings.constant
        )
        # Two classes have one decision value, which is that of the second.
        self._contrasts = np.ones((1, 1)) if is_binary else linalg.helmert(rows.n_classes).T
        self._start = np.zeros((rows.n_classes - 1, len(self._X)))

    def adding(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        self._start_from(columns)
        return self._optima(np.column_stack([np.tile(columns, (len(changed), 1)), changed]))[0]

    def dropping(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        self._start_from(columns)
        return self._optima(np.array([columns[columns != each] for each in changed]))[0]

    def eliminating(
        self, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], SubsetFits]:
        fits = self._start_from(columns)
        if np.isnan(fits.errors[0]):
            return [], self._unanswered(0)
        squares = (self._start[:, columns] ** 2).sum(axis=0)  # the contrasts are orthonormal
        return [columns[squares.argsort(kind="stable")[: counts[0]]]], fits

    def _start_from(self, columns: IntArray) -> SubsetFits:
        """Fit one subset, and have later ones start from its optimum."""
        fits, parameters = self._optima(columns[None])
        self._start[:] = 0
        if fits.errors[0] == 0:
            self._start[:, np.append(columns, -1)] = parameters[0]
        return fits

    def _optima(self, subsets: IntArray) -> tuple[SubsetFits, FloatArray]:
        """Fit subsets of one size, shape (n_subsets, n_columns), and return the parameters too."""
        subsets = np.column_stack([subsets, np.full(len(subsets), -1)])
        fits, parameters = self._unanswered(len(subsets)), self._start[:, subsets].swapaxes(0, 1)
        if parameters[0].size > _MOST_COEFFICIENTS:
            return fits, parameters
        step = max(1, _CELLS_AT_ONCE // (subsets.shape[1] * self._X.shape[1]))
        for block in (slice(at, at + step) for at in range(0, len(subsets), step)):
            parameters[block] = self._newton(subsets[block], parameters[block])
            values = self._contrasts @ parameters[block] @ self._test[subsets[block]]
            fits.values[block] = values.swapaxes(1, 2)
        fits.errors[np.isfinite(parameters).all(axis=(1, 2))] = 0
        return fits, parameters

    def _newton(self, subsets: IntArray, start: FloatArray) -> FloatArray:
        """Return each subset's optimum, or NaN if it has none or the steps do not reach it."""
        optima, active = np.full(start.shape, np.nan), np.arange(len(subsets))
        X, penalties = self._X[subsets], self._penalties[subsets][:, None]
        best, lowest, steps = np.zeros(start.shape), np.full(len(X), np.inf), -start
        for _ in range(_MOST_STEPS):
            tried = best - steps
            losses, gradients, hessians = self._derivatives(X, penalties, tried)
            is_better = losses <= lowest * (1 + 1e-12)
            best[is_better], lowest[is_better] = tried[is_better], losses[is_better]
            steps /= 2  # for those that went too far
            steps[is_better] = _solve(hessians[is_better], gradients[is_better])
            moves = np.abs(steps @ X).max(axis=(1, 2))
            is_done = is_better & ~(moves > _LAST_STEP)  # a NaN step ends in a NaN optimum
            if is_done.any():
                optima[active[is_done]] = (best - steps)[is_done]
                if not self._has_penalty:
                    optima[active[is_done][_lack_rank(hessians[is_done])]] = np.nan
                if is_done.all():
                    break
                active, X, penalties, best, lowest, steps = (
                    each[~is_done] for each in (active, X, penalties, best, lowest, steps)
                )
        return optima

    def _derivatives(
        self, X: FloatArray, penalties: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each subset's objective, its gradient and its Hessian, which is a matrix."""
        n_subsets, n_contrasts, width = parameters.shape
        by_row = self._of_two_classes if n_contrasts == 1 else self._of_many_classes
        losses, slopes, curvatures = by_row(parameters @ X)
        rows = X.swapaxes(1, 2)
        hessians = np.empty((n_subsets, n_contrasts, width, n_contrasts, width))
        for (a, b), curvature in curvatures.items():
            block = (X * (curvature * self._weights)[:, None]) @ rows
            hessians[:, a, :, b] = hessians[:, b, :, a] = block
        matrices = hessians.reshape(n_subsets, n_contrasts * width, -1)
        np.einsum("sii->si", matrices)[:] += np.tile(penalties[:, 0], n_contrasts)
        objectives = losses @ self._weights + (penalties * parameters**2).sum(axis=(1, 2)) / 2
        return objectives, (slopes * self._weights) @ rows + penalties * parameters, matrices

    def _of_two_classes(
        self, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray, dict[tuple[int, ...], FloatArray]]:
        """Return each row's loss, and its first and second derivatives by the scores."""
        signs = 1.0 - 2 * self._codes
        against = np.exp(scores[:, 0] * signs)  # the odds against the true class
        right = 1 / (1 + against)
        wrong = against * right
        return -np.log(right), (wrong * signs)[:, None], {(0, 0): right * wrong}

    def _of_many_classes(
        self, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray, dict[tuple[int, ...], FloatArray]]:
        contrasts = self._contrasts
        log_proba = log_softmax(contrasts @ scores, axis=1)
        proba = np.exp(log_proba)
        means = contrasts.T @ proba
        curvatures: dict[tuple[int, ...], FloatArray] = {
            (a, b): (contrasts[:, a] * contrasts[:, b]) @ proba - means[:, a] * means[:, b]
            for a, b in combinations_with_replacement(range(scores.shape[1]), 2)
        }
        losses = -log_proba[:, self._codes, np.arange(len(self._codes))]
        return losses, means - contrasts[self._codes].T, curvatures


def _solve(hessians: FloatArray, gradients: FloatArray) -> FloatArray:
    """Return the Newton steps, in the shape of the gradients. A singular Hessian gives NaN."""
    try:
        steps = np.linalg.solve(hessians, gradients.reshape(*hessians.shape[:2], 1))
    except np.linalg.LinAlgError:
        if len(hessians) == 1:
            return np.full(gradients.shape, np.nan)
        steps = np.array(
            [_solve(h[None], g[None]) for h, g in zip(hessians, gradients, strict=True)]
        )
    return steps.reshape(gradients.shape)


def _lack_rank(hessians: FloatArray) -> FloatArray:
    """Mark the matrices that are nearly singular once they are scaled to a unit diagonal."""
    roots = np.sqrt(np.einsum("sii->si", hessians))
    spectra = np.linalg.eigvalsh(np.nan_to_num(hessians / roots[:, None] / roots[:, :, None]))
    return np.asarray(spectra[:, 0] * _WORST_CONDITION <= spectra[:, -1])
