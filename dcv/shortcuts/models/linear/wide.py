"""Ridge regression with at least as many columns as rows, in its dual form.

This is kernel ridge regression with the kernel XX', whose eigenvectors are the left singular
vectors of the design: equations (4.1) to (4.3), and (5.6). It has the interface of ``tall``.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import NoShortcut
from dcv.shortcuts.linalg.blocks import combine, lengths, times
from dcv.shortcuts.linalg.downdate import KernelDowndate, KernelInverse
from dcv.shortcuts.models.linear.design import Design, Fits


class WideSVD:
    """The weighted design as ``U diag(values) V'``, where U spans every possible centred target."""

    null_norm = 0.0

    def __init__(self, design: Design) -> None:
        if not np.all(design.weights > 0):
            raise NoShortcut("there are more columns than rows, and a weight is zero")
        rows = design.weighted_rows(slice(None))
        # The intercept's direction is projected out first. Left in, its singular value of zero
        # could not be told from any other.
        rest = linalg.null_space(design.root_weights[None]) if design.is_centred else None
        U, self.values, Vt = linalg.svd(rows if rest is None else rest.T @ rows, False)
        self.U: Array = U if rest is None else rest @ U
        self.V: Array = Vt.T


class WideRidges:
    """The fits of ``y``, (n_rows, n_outputs) and centred if the design is, at several penalties."""

    def __init__(self, design: Design, svd: WideSVD, y: Array, alphas: Sequence[float]) -> None:
        self._design, self._y = design, y
        rotated_y = (y * design.root_weights[:, None]).T @ svd.U
        self.ridges = [_Ridge(svd, alpha, rotated_y) for alpha in alphas]

    def fits(self, left_out: IntArray, rows: Array) -> Iterator[Fits]:
        """Yield the fits at each penalty. The dual form does not need the ``rows``."""
        y, root_weights = self._y[left_out], self._design.root_weights[left_out][..., None]
        return (ridge.fits(left_out, y, root_weights) for ridge in self.ridges)


class _Ridge:
    """The fit on all the rows at one penalty."""

    def __init__(self, svd: WideSVD, alpha: float, rotated_y: Array) -> None:
        s = self._values = svd.values
        # With a penalty scikit-learn factorises the kernel, whose error of eps s[0]² in norm
        # favours no direction. Without one it takes an SVD, which perturbs the rows by eps s[0].
        noise = (s[0] ** 2 + alpha) / np.sqrt(len(s)) if alpha else s[0] * s
        self._full, self._V = KernelInverse(s**2 + alpha, svd.U, rotated_y, noise), svd.V
        self.coefficients: Array = (self._full.dual * s) @ svd.V.T

    def fits(self, left_out: IntArray, y: Array, root_weights: Array) -> Fits:
        split, s = KernelDowndate(self._full, left_out), self._values

        def shrink(vectors: Array) -> Array:
            """Apply equation (5.6)."""
            rotated, QX = times(vectors, self._V), split.Q_S * s
            of_all_rows = rotated * (s**2 * self._full.inverse_values)
            of_left_out = combine(rotated @ QX.mT @ split.Q_SS_inverse, QX)
            return np.asarray(vectors + times(of_left_out - of_all_rows, self._V.T))

        def coefficients() -> Array:
            return times(split.dual * s, self._V.T)

        predictions = y - split.residuals / root_weights
        sensitivity = split.sensitivity / root_weights
        # By interlacing, leaving rows out lowers no singular value below the smallest.
        slack = np.ones(len(y))
        return Fits(predictions, sensitivity, split.perturbation, slack, coefficients, shrink)

    def gain(self, rows: Array) -> float:
        """Bound how far an error of norm 1 in the dual equations moves these rows' predictions."""
        return float(lengths(rows).max() * self._full.inverse_values.max() ** 0.5)
