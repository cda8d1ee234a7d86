"""At least as many columns as rows: the same fits, from the kernel of the rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import combine, lengths, times
from dcv.shortcuts.linalg.dual import DualFits, DualRidge
from dcv.shortcuts.models.linear.design import Design, WideBasis
from dcv.shortcuts.models.linear.fits import Fits


class Wide:
    def __init__(self, design: Design, basis: WideBasis, y: Array, alphas: Sequence[float]) -> None:
        self._design, self._y = design, y
        projected = (y * design.root_weights[:, None]).T @ basis.left
        self.ridges = [_Ridge(basis, alpha, projected) for alpha in alphas]

    def fits(self, left_out: IntArray, rows: Array) -> Iterator[Fits]:
        y, roots = self._y[left_out], self._design.root_weights[left_out][..., None]
        return (ridge.fits(left_out, y, roots) for ridge in self.ridges)


class _Ridge:
    def __init__(self, basis: WideBasis, alpha: float, projected: Array) -> None:
        values = basis.values
        # With a penalty scikit-learn squares the matrix, and so its rounding errors.
        # The kernel is then off by about eps values[0]² in norm. Such an error favours no
        # direction, so about 1 / sqrt(rank) of it falls along any one. Without a penalty the SVD
        # perturbs the rows themselves by eps values[0], which is eps values[0] values[j] in the
        # kernel along axis j.
        noise = (values[0] ** 2 + alpha) / np.sqrt(len(values)) if alpha else values[0] * values
        self._dual = DualRidge(values**2 + alpha, basis.left, projected, np.asarray(noise))
        self._values, self._axes = values, basis.axes
        self.coefficients: Array = (self._dual.solution * values) @ basis.axes.T

    def fits(self, left_out: IntArray, y: Array, root_weights: Array) -> Fits:
        dual = DualFits(self._dual, left_out)

        def shrink(vectors: Array) -> Array:
            along, rows = times(vectors, self._axes), dual.solved_rows * self._values
            regained = combine(along @ rows.mT @ dual.block_inverse, rows)
            explained = along * (self._values**2 * self._dual.inverse)
            return np.asarray(vectors + times(regained - explained, self._axes.T))

        def coefficients() -> Array:
            return times(dual.solution * self._values, self._axes.T)

        # Leaving rows out of a wide matrix lowers no singular value below the smallest.
        values, slack = y - dual.errors / root_weights, np.ones(len(y))
        sensitivity = dual.sensitivity / root_weights
        return Fits(values, sensitivity, dual.size[:, None], slack, coefficients, shrink)

    def reach_of(self, rows: Array) -> float:
        """Bound how far an error of length 1 in the dual equations moves these predictions."""
        return float(lengths(rows).max() * self._dual.inverse.max() ** 0.5)
