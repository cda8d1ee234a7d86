"""More rows than columns: take the left-out rows' share out of the normal equations."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import combine, lengths, row_blocks, times
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.models.linear.design import Design, TallBasis
from dcv.shortcuts.models.linear.fits import Fits


class Tall:
    """Works along the singular axes, with the intercept as one more."""

    def __init__(self, design: Design, basis: TallBasis, y: Array, alphas: Sequence[float]) -> None:
        self._design, self._y = design, y
        self._axes = np.pad(basis.axes, ((0, 0), (0, 1)))
        weighted = y * design.weights[:, None]
        moments = sum(
            weighted[rows].T @ design.rows(rows) for rows in row_blocks(design.features.X)
        )
        projected = moments @ self._axes
        y_lengths = np.sqrt(np.einsum("ro,ro->o", weighted, y))
        self.ridges = [_Ridge(design, basis, alpha, projected, y_lengths) for alpha in alphas]

    def fits(self, left_out: IntArray, rows: Array) -> Iterator[Fits]:
        along = times(rows, self._axes)
        along[..., -1] = 1
        y, weights = self._y[left_out], self._design.weights[left_out][..., None]
        squares = along**2
        return (ridge.fits(along, squares, y, weights) for ridge in self.ridges)


class _Ridge:
    """One penalty. Multiplying by ``gain`` turns the penalised Gram matrix into the identity."""

    def __init__(
        self, design: Design, basis: TallBasis, alpha: float, projected: Array, y_lengths: Array
    ) -> None:
        penalised = basis.values**2 + alpha
        inverse = np.append(np.where(penalised > 0, 1 / penalised, 0), 0)
        inverse[-1] = design.is_centred / design.moments.total
        self._alpha, self._inverse, self._gain = alpha, inverse, np.sqrt(inverse)
        self._to_columns = (np.pad(basis.axes, ((0, 0), (0, 1))) * self._gain).T
        # Along an empty axis, the shortest solution depends on each split's scales.
        is_scaled = design.features.scaling is not None
        self._open_axes = basis.axes[:, (penalised == 0) & is_scaled]
        self._solution = projected * self._gain
        self.coefficients: Array = self._solution @ self._to_columns
        self._root_condition = np.sqrt(1 + basis.reach @ inverse[:-1])
        self._size = lengths(self.coefficients * basis.column_lengths) + y_lengths

    def fits(self, along: Array, squares: Array, y: Array, weights: Array) -> Fits:
        fitted = times(along, (self._solution * self._gain).T)
        residuals = y - fitted
        leverage = times(squares, self._inverse)[..., None]
        downdate = cache(lambda: Downdate(along * (self._gain * np.sqrt(weights))))

        @cache
        def step() -> Array:
            return downdate().solve(combine((weights * residuals).mT, along) * self._gain)

        def shrink(vectors: Array) -> Array:
            solved = downdate().solve(times(vectors, self._to_columns.T))
            return times(solved, self._alpha * self._to_columns)

        def coefficients() -> Array:
            return times(self._solution - step(), self._to_columns)

        if along.shape[1] == 1:  # the same in closed form, with no pass over the columns
            slack = np.maximum(1 - weights * leverage, 0)
            pull = weights * residuals / slack
            values, moved = fitted - leverage * pull, np.sqrt(leverage) * np.abs(pull)
        else:
            slack = downdate().slack[:, None, None]
            values, moved = fitted - along @ (step() * self._gain).mT, lengths(step())[:, None]
        # A fit solves A b = g. With d the lengths of the columns, rounding moves A[j, k] by about
        # eps d[j] d[k], and g[j] by eps d[j] |y|. So g - A b is off by a vector v whose entries, of
        # unrelated signs, are about eps d[j] (|d * b| + |y|); the bracket is `_size`. The
        # prediction moves by x' inv(A) v, which is at most sqrt(leverage) sqrt(v' inv(A) v); and
        # v' inv(A) v is about (eps size)² sum(d² diag(inv(A))), where the sum is the condition.
        # Leaving rows out enlarges inv(A) by at most 1 / slack, and |d * b| by at most
        # root_condition * moved.
        looseness = self._root_condition / slack * (self._size + self._root_condition * moved)
        sensitivity = np.sqrt(leverage) * looseness
        return Fits(values, sensitivity, looseness, slack[:, 0, 0], coefficients, shrink)

    def reach_of(self, rows: Array) -> float:
        """Return the root of the highest leverage that any of these rows would have."""
        if lengths(rows @ self._open_axes).max(initial=0) > 1e-12 * lengths(rows).max():
            return np.inf
        return float(np.sqrt(lengths(rows @ self._to_columns.T).max() ** 2 + self._inverse[-1]))
