"""The path of ridge over ``alpha``, and what it has in common with that of the lasso.

With X and Y centred and weighted, the coefficients are ``inv(X'X + alpha I) X'Y``, or for a wide X
``X' inv(XX' + alpha I) Y``. The products are formed once, and each penalty is one small solve. A
candidate is left to its own fit wherever rounding could show: see the limits below.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from dcv.core.arrays import Array, FloatArray
from dcv.shortcuts.base import (
    Grid,
    Path,
    PathSolver,
    Responses,
    at_least,
    free,
    one_of,
)

_EPS = np.finfo(np.float64).eps
_WORST_CONDITION = 1e6
_WORST_ROUNDING = 1e-10
_CLOSEST_MARGIN = 1e-7
_SOLVES_PER_SPECTRUM = 10
_SMALLEST_PENALTY = 1e-18  # below it, the cut-off of the "svd" solver could show


class LinearPath(PathSolver):
    """Base for penalised least squares. The real fit serves the audit, and gives classes."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self._model = model = grid.fit(len(grid.candidates) - 1).estimator
        self._classes = getattr(model, "classes_", None)
        X, Y, weights = _in_double(grid.X), self._targets(), self._weights()
        self._scale = np.abs(Y).max(axis=0)
        self._x_mean, self._y_mean = (
            np.average(part, axis=0, weights=weights) * model.fit_intercept for part in (X, Y)
        )
        X, Y = X - self._x_mean, Y - self._y_mean
        if weights is not None:
            X, Y = X * np.sqrt(weights)[:, None], Y * np.sqrt(weights)[:, None]
        # In float32 a separate fit's own rounding would show.
        is_double = model.coef_.dtype == np.float64
        self._coefs = list(self._solutions(X, Y)) if is_double else [None] * len(grid.candidates)

    def _solutions(self, X: FloatArray, Y: FloatArray) -> Iterator[FloatArray | None]:
        """Yield each candidate's coefficients, shape (n_columns, n_outputs), or None if unsure.

        X and Y are centred, and each row is times the square root of its weight.
        """
        raise NotImplementedError

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        X = _in_double(X)
        largest_input, centred = np.abs(X).max(axis=0) + np.abs(self._x_mean), X - self._x_mean
        # Far from the origin, the estimator's prediction is a difference of large numbers; far
        # from the training rows, it magnifies the rounding in every coefficient.
        rounding = _EPS * (largest_input + self._reach(np.abs(centred).max(axis=0)))
        for coef in self._coefs:
            if coef is None or (rounding @ np.abs(coef) > _WORST_ROUNDING * self._scale).any():
                yield {}
                continue
            values = centred @ coef + self._y_mean
            values = values[:, 0] if values.shape[1] == 1 else values
            yield {"predict": values} if self._classes is None else _decide(values, self._classes)

    def _reach(self, farthest: FloatArray) -> Any:
        """Return how far rows magnify each coefficient's rounding, from each column's farthest."""
        return farthest.max()

    def _targets(self) -> FloatArray:
        """Return Y, shape (n_rows, n_outputs). A classifier has -1 or 1 for each class."""
        y, classes = np.asarray(self.grid.y), self._classes
        if classes is None:
            return y.astype(np.float64).reshape(len(y), -1)
        return np.where(y[:, None] == (classes[1:] if len(classes) == 2 else classes), 1.0, -1.0)

    def _weights(self) -> FloatArray | None:
        given = self.grid.sample_weight
        weights = None if given is None else np.asarray(given, np.float64)
        if by_class := getattr(self._model, "class_weight", None):
            return np.asarray(
                compute_sample_weight(by_class, self.grid.y) * (1 if weights is None else weights)
            )
        return weights


class Penalties(LinearPath):
    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        # Sparse rows go to an iterative solver.
        return not sparse.issparse(X) and PathSolver.covers(estimator, X, y)

    def _solutions(self, X: FloatArray, Y: FloatArray) -> Iterator[FloatArray | None]:
        is_wide, alphas = X.shape[1] > X.shape[0], [alpha for (alpha,) in self.grid.candidates]
        gram, right = (X @ X.T, Y) if is_wide else (X.T @ X, X.T @ Y)
        by_spectrum = _spectral_solutions(gram, alphas, right)
        for alpha in alphas:
            found = (
                by_spectrum[alpha] if alpha in by_spectrum else _solve(gram, float(alpha), right)
            )
            yield X.T @ found if is_wide and found is not None else found


def _in_double(X: Any) -> FloatArray:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def _spectral_solutions(
    gram: FloatArray, alphas: Sequence[Any], right: FloatArray
) -> dict[Any, FloatArray]:
    """Solve by one eigendecomposition, if that pays, for the penalties where it is accurate."""
    if len(alphas) < _SOLVES_PER_SPECTRUM:
        return {}
    spectrum, vectors = np.linalg.eigh(gram)
    rotated = vectors.T @ right
    return {
        alpha: vectors @ (rotated / (spectrum[:, None] + alpha))
        for alpha in alphas
        if spectrum[-1] + alpha < _WORST_CONDITION * (spectrum[0] + alpha)
    }


def _solve(gram: FloatArray, alpha: float, right: FloatArray) -> FloatArray | None:
    """Return ``inv(gram + alpha I) right``, or None if rounding would show in it."""
    # Cholesky's accuracy depends on the condition of the matrix scaled to a unit diagonal.
    scale = 1 / np.sqrt(gram.diagonal() + alpha)[:, None]
    matrix = gram * scale
    matrix *= scale.T
    np.fill_diagonal(matrix, 1)
    norm = lapack.dlange("1", matrix.T)
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    rcond = 0 if failed else lapack.dpocon(factor, norm)[0]
    # SciPy warns by the condition of the unscaled matrix, and a candidate must get its warning.
    may_warn = rcond * (scale.min() / scale.max()) ** 2 < 10 * _EPS
    if may_warn or not rcond > 1 / _WORST_CONDITION:
        return None
    solution: FloatArray = lapack.dpotrs(factor, right * scale)[0] * scale
    return solution


def _decide(values: FloatArray, classes: Array) -> Responses:
    """Return a classifier's responses, or none if rounding could change a label."""
    scores = np.column_stack([-values, values]) if values.ndim == 1 else values
    margin = _CLOSEST_MARGIN * max(1, float(np.abs(scores).max()))
    contenders = scores >= scores.max(axis=1, keepdims=True) - margin
    if len(classes) < 2 or contenders.sum() != len(scores):
        return {}
    return {"predict": classes[scores.argmax(axis=1)], "decision_function": values}


_COVERED = {
    "alpha": at_least(_SMALLEST_PENALTY),
    "positive": one_of(False),
    "solver": one_of("auto", "cholesky", "svd"),
    **free("class_weight copy_X fit_intercept max_iter random_state tol"),
}
_ESTIMATORS = dict.fromkeys([Ridge, RidgeClassifier], _COVERED)
PATHS = [Path(("alpha",), _ESTIMATORS, Penalties, nested=("alpha",))]
