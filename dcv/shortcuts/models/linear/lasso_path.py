"""The path of the lasso and the elastic net over ``alpha`` and ``l1_ratio``.

Coordinate descent needs only X'X and X'y, and takes the same steps with them as with the rows. So
scikit-learn's own solver runs on one Gram matrix for all the candidates. Each starts from zero, as
its fit would, and thus stops at the same point and with the same warning.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import ElasticNet, Lasso, enet_path

from dcv.core.arrays import BoolArray, FloatArray
from dcv.fitting.warning_log import catching
from dcv.shortcuts.base import Grid, NoShortcut, Path, at_least, flag, free, one_of, positive
from dcv.shortcuts.linalg.blocks import lengths
from dcv.shortcuts.models.linear.path import LinearPath

_MOST_GRAM_COLUMNS = 3000
_MOST_DENSE_CELLS = 2**24
# A quick fit takes as long as so many of a Gram matrix's products, for each cell and for the call.
_PRODUCTS_PER_CELL, _PRODUCTS_PER_CALL = 300, 2e7
_FEWEST_WITHOUT_GRAM = 6  # candidates, which then share only the checks and the centring
# Below these, rounding in the duality gap could decide at which step the solver stops.
_SMALLEST_TOL = 1e-10
_SMALLEST_L1_SHARE = 1e-10
# A fit never centres sparse rows, so its rounding shows if a mean is this many standard deviations.
_MOST_SPARSE_OFFSET = 300


class _Descents(LinearPath):
    def __init__(self, grid: Grid) -> None:
        self._is_sparse = sparse.issparse(grid.X)
        X = grid.X if self._is_sparse else np.asarray(grid.X)
        self._has_gram = X.ndim == 2 and _gram_pays(X, len(grid.candidates))
        if not self._has_gram and (self._is_sparse or len(grid.candidates) < _FEWEST_WITHOUT_GRAM):
            raise NoShortcut("a Gram matrix would not pay")
        super().__init__(grid)

    def cost(self, at: int) -> float:
        return -float(self.grid.candidates[at][0])

    def _weights(self) -> FloatArray | None:
        weights = super()._weights()
        return None if weights is None else weights / weights.mean()

    def _varies(self) -> BoolArray:
        return np.asarray(self._lengths > 1e-10 * np.abs(self._x_mean))

    def _reach(self, farthest: FloatArray) -> Any:
        # Coordinate descent rounds each column on its own scale. A constant one has none.
        varies = self._varies()
        return self._lengths * (farthest[varies] / self._lengths[varies]).max(initial=0)

    def _solutions(self, X: FloatArray, Y: FloatArray) -> Iterator[FloatArray | None]:
        model, last = self._model, len(self.grid.candidates) - 1
        is_repeatable = model.selection == "cyclic" or isinstance(model.random_state, Integral)
        self._lengths = lengths(X.T)
        is_far = np.abs(self._x_mean) * np.sqrt(len(X)) > _MOST_SPARSE_OFFSET * self._lengths
        if not is_repeatable or (self._is_sparse and is_far[self._varies()].any()):
            yield from (None for _ in self.grid.candidates)
            return
        gram = X.T @ X if self._has_gram else False
        X, Y = X if gram is not False else np.asfortranarray(X), np.ascontiguousarray(Y.T)
        cross = Y @ X
        names = "max_iter", "positive", "random_state", "selection", "tol"
        options = {name: getattr(model, name) for name in names}
        options |= {"precompute": gram, "check_input": False}

        def solve(alpha: float, l1_ratio: float = 1.0) -> FloatArray | None:
            if 0 < alpha * l1_ratio * len(X) < _SMALLEST_L1_SHARE * np.abs(cross).max():
                return None
            try:
                paths = [
                    enet_path(X, y, l1_ratio=l1_ratio, alphas=[alpha], Xy=Xy, **options)
                    for y, Xy in zip(Y, cross, strict=True)
                ]
            except Warning:  # the caller's filters make it an error, which is the candidate's own
                return None
            coefs = np.hstack([coef for _, coef, _ in paths])
            return coefs if np.isfinite(coefs).all() else None

        for at, setting in enumerate(self.grid.candidates):
            with catching() if at == last else nullcontext():  # its real fit has warned
                coefs = solve(*setting)
            yield coefs


def _gram_pays(X: Any, n_candidates: int) -> bool:
    """Tell whether a Gram matrix is quick to make and to step on, even beside fits of few steps."""
    (n_rows, n_columns), stored = X.shape, X.size
    products = n_rows * n_columns**2
    if sparse.issparse(X):  # it is made dense first
        if n_rows * n_columns > _MOST_DENSE_CELLS:
            return False
        products += n_rows * n_columns * _PRODUCTS_PER_CELL
    spared = n_candidates * (stored * _PRODUCTS_PER_CELL + _PRODUCTS_PER_CALL)
    return bool(products <= spared and n_columns**2 <= min(4 * stored, _MOST_GRAM_COLUMNS**2))


_COVERED = {
    "alpha": positive,
    "precompute": flag,
    "selection": one_of("cyclic", "random"),
    "tol": at_least(_SMALLEST_TOL),
    **free("copy_X fit_intercept max_iter positive random_state warm_start"),
}
_RATIO = {"l1_ratio": lambda ratio: at_least(0)(ratio) and ratio <= 1}
PATHS = [
    Path(("alpha",), {Lasso: _COVERED}, _Descents),
    Path(("alpha", "l1_ratio"), {ElasticNet: _COVERED | _RATIO}, _Descents),
]
