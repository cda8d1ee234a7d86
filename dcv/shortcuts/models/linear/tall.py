"""Ridge regression with more rows than columns, by downdating the normal equations.

In the basis of the right singular vectors, the penalised Gram matrix is diagonal for every penalty.
The intercept is one more coordinate, the last, which is 1 for every row and has no penalty. A split
then follows from the Sherman-Morrison-Woodbury identity: equations (5.2) to (5.4).
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from scipy import linalg

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import combine, lengths, row_blocks, times
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.linear.design import Design, Fits


class TallSVD:
    """The singular ``values``, descending, and right singular vectors ``V`` of the weighted design.

    They come from the Gram matrix, which takes one pass over the rows and no copy of them.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        gram = np.asarray(sum(block.T @ block for block in self._blocks()))
        self.column_lengths: Array = np.sqrt(np.diag(gram))
        self.values, self.V = _svd_from_gram(gram, self.column_lengths)
        self.noise: Array = self.column_lengths**2 @ self.V**2
        """The Gram matrix's rounding error along each singular vector, in units of eps."""

    @cached_property
    def null_norm(self) -> float:
        """The true norm of the design along the vectors whose values were taken for zero."""
        null_space = self.V[:, self.values == 0]
        if not null_space.size:
            return 0.0
        return float(np.sqrt(sum(np.square(block @ null_space).sum() for block in self._blocks())))

    def _blocks(self) -> Iterator[Array]:
        return map(self._design.weighted_rows, row_blocks(self._design.features.X))


def _svd_from_gram(gram: Array, column_lengths: Array) -> tuple[Array, Array]:
    """Return singular values and vectors that are accurate whatever the scales of the columns.

    The rank is decided on the Gram matrix with a unit diagonal. Its square root, with the scales
    put back, has the singular values of the design.
    """
    scales = np.where(column_lengths > 0, column_lengths, 1)
    values, vectors = np.linalg.eigh(gram / np.outer(scales, scales))
    is_nonzero = values > 8 * EPS * values[-1]
    root = (vectors[:, is_nonzero] * np.sqrt(values[is_nonzero])).T * scales
    # Householder reflections keep small columns' digits if the large ones come first.
    order = np.argsort(-scales, kind="stable")
    _, singular, right = linalg.svd(root[:, order], lapack_driver="gesvd")
    return np.pad(singular, (0, len(gram) - len(singular))), right.T[np.argsort(order)]


class TallRidges:
    """The fits of ``y``, (n_rows, n_outputs) and centred if the design is, at several penalties."""

    def __init__(self, design: Design, svd: TallSVD, y: Array, alphas: Sequence[float]) -> None:
        self._design, self._y = design, y
        self._V = np.pad(svd.V, ((0, 0), (0, 1)))
        weighted = y * design.weights[:, None]
        cross = sum(weighted[r].T @ design.rows(r) for r in row_blocks(design.features.X)) @ self._V
        y_lengths = np.sqrt(np.einsum("ro,ro->o", weighted, y))
        self.ridges = [_Ridge(design, svd, alpha, cross, y_lengths) for alpha in alphas]

    def fits(self, left_out: IntArray, rows: Array) -> Iterator[Fits]:
        """Yield the fits at each penalty. ``rows`` are the left-out rows of the design."""
        rotated = times(rows, self._V)
        rotated[..., -1] = 1
        y, weights = self._y[left_out], self._design.weights[left_out][..., None]
        squares = rotated**2
        return (ridge.fits(rotated, squares, y, weights) for ridge in self.ridges)


class _Ridge:
    """The fit on all the rows at one penalty. A is its penalised Gram matrix."""

    def __init__(
        self, design: Design, svd: TallSVD, alpha: float, cross: Array, y_lengths: Array
    ) -> None:
        penalised = svd.values**2 + alpha
        of_columns = np.where(penalised > 0, 1 / penalised, 0)
        # The diagonal of inv(A), and its root, which whitens a rotated row.
        self._inverse = np.append(of_columns, design.is_centred / design.moments.total)
        self._alpha, self._whitening = alpha, np.sqrt(self._inverse)
        self._to_columns = (np.pad(svd.V, ((0, 0), (0, 1))) * self._whitening).T
        self._solution = cross * self._whitening
        self.coefficients: Array = self._solution @ self._to_columns
        # Along the null space, the solution of least norm depends on each split's scales.
        self._undetermined = svd.V[:, (penalised == 0) & (design.scale is not None)]
        self._root_condition = np.sqrt(1 + svd.noise @ of_columns)
        self._size = lengths(self.coefficients * svd.column_lengths) + y_lengths

    def fits(self, rotated: Array, squares: Array, y: Array, weights: Array) -> Fits:
        """Take out these rows, which are in the basis V, and of which ``squares`` is the square."""
        fitted = times(rotated, (self._solution * self._whitening).T)
        residuals = y - fitted
        leverage = times(squares, self._inverse)[..., None]  # per unit of weight
        downdate = cache(lambda: Downdate(rotated * (self._whitening * np.sqrt(weights))))

        @cache
        def step() -> Array:
            """Return what the whitened solution loses with the rows: equation (5.2)."""
            return downdate().solve(combine((weights * residuals).mT, rotated) * self._whitening)

        def shrink(vectors: Array) -> Array:
            solved = downdate().solve(times(vectors, self._to_columns.T))
            return times(solved, self._alpha * self._to_columns)

        def coefficients() -> Array:
            return times(self._solution - step(), self._to_columns)

        if rotated.shape[1] == 1:  # equation (5.3), which needs no further pass over the columns
            slack = np.maximum(1 - weights * leverage, 0)
            press = weights * residuals / slack  # the weighted leave-one-out residuals
            predictions, step_length = fitted - leverage * press, np.sqrt(leverage) * np.abs(press)
        else:
            slack = downdate().slack[:, None, None]
            predictions = fitted - rotated @ (step() * self._whitening).mT
            step_length = lengths(step())[:, None]
        # Equation (5.4).
        size = self._size + self._root_condition * step_length
        perturbation = self._root_condition / slack * size
        sensitivity = np.sqrt(leverage) * perturbation
        return Fits(predictions, sensitivity, perturbation, slack[:, 0, 0], coefficients, shrink)

    def gain(self, rows: Array) -> float:
        """Return the root of the highest leverage that any of these new rows would have."""
        if lengths(rows @ self._undetermined).max(initial=0) > 1e-12 * lengths(rows).max():
            return np.inf
        return float(np.sqrt(lengths(rows @ self._to_columns.T).max() ** 2 + self._inverse[-1]))
