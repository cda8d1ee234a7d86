"""The path of PLS regression over ``n_components``.

Components are found one by one, and each adds a term to the prediction. With weights W and loadings
P, the rotations are ``W inv(P'W)``. ``P'W`` is upper triangular, so the rotations of fewer
components are the first columns of those of more.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from dcv.core.arrays import FloatArray
from dcv.shortcuts.base import FromLargest, Grid, Path, Responses, count, free

_OFF_TRIANGLE = 1e-11
_WORST_CONDITION = 1e3


class LatentComponents(FromLargest):
    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        return bool(estimator.n_components <= min(np.shape(X)))

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        model = self.largest.estimator
        self._x_mean, x_scale = _moments(grid.X, model.scale)
        self._y_mean, y_scale = _moments(grid.y, model.scale)
        inverse = _leading_inverse(model.x_loadings_.T @ model.x_weights_)
        self._rotations = model.x_weights_[:, : len(inverse)] @ inverse / x_scale[:, None]
        self._loadings = model.y_loadings_.T * y_scale

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        X = np.asarray(X)
        # Narrow floats are centred in their own precision, as by the estimator.
        centred = X.astype(X.dtype if X.dtype.kind == "f" else np.float64)
        centred -= self._x_mean
        scores, is_flat = centred @ self._rotations, np.ndim(self.grid.y) == 1
        for size in self.values:
            if size > scores.shape[1]:
                yield {}
                continue
            predicted = scores[:, :size] @ self._loadings[:size] + self._y_mean
            yield {"predict": predicted[:, 0] if is_flat else predicted}


def _moments(data: Any, is_scaled: bool) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the scale by which the estimator standardises each column."""
    columns = np.array(data, dtype=np.float64).reshape(len(data), -1)
    mean = columns.mean(axis=0)
    columns -= mean
    scale = columns.std(axis=0, ddof=1) if is_scaled else np.ones_like(mean)
    return mean, np.where(scale == 0, 1, scale)


def _leading_inverse(product: FloatArray) -> FloatArray:
    """Invert the largest leading block of ``P'W`` that is triangular and well conditioned.

    Once the rank of X or the residual of y is used up, further components are rounding noise.
    """
    errors = np.abs(np.tril(product) - np.eye(len(product))).max(axis=1)
    size = _n_leading(errors < _OFF_TRIANGLE)
    upper = np.triu(product[:size, :size])
    inverse = np.linalg.inv(upper)
    size = _n_leading(np.abs(upper).sum(axis=0) * np.abs(inverse).sum(axis=0) < _WORST_CONDITION)
    return inverse[:size, :size]


def _n_leading(flags: Any) -> int:
    """Count the true flags before the first false one."""
    return int(np.logical_and.accumulate(flags).sum())


_COVERED = {"n_components": count, **free("copy max_iter scale tol")}
PATHS = [Path(("n_components",), {PLSRegression: _COVERED}, LatentComponents)]
