"""Takes rows out of a matrix inverse, at far less cost than inverting again.

A row adds a term of rank one to a Gram matrix X'X, which ``Downdate`` removes by the
Sherman-Morrison-Woodbury identity. In a kernel XX' it has a row and a column, which
``KernelDowndate`` removes by a Schur complement. Both lose digits as a row's leverage nears 1, and
say how many.
"""

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import combine, lengths, times


class Downdate:
    """Each split's inverse of ``I - J'J``: equation (2.5).

    That is what remains of a Gram matrix without the rows ``J``, (n_splits, n_left_out, size), in
    coordinates that whiten the Gram matrix of all the rows.
    """

    def __init__(self, J: Array) -> None:
        self._J = J
        # JJ' has the same nonzero eigenvalues as J'J, so the smaller of the two will do.
        self._has_few_rows = J.shape[1] <= J.shape[2]
        removed = J @ J.mT if self._has_few_rows else J.mT @ J
        left = np.eye(removed.shape[1]) - np.nan_to_num(removed, nan=1, posinf=1, neginf=1)
        is_scalar = left.shape[1] == 1
        values, vectors = (left[:, 0], np.ones_like(left)) if is_scalar else np.linalg.eigh(left)
        values = np.where(values > 0, values, np.nan)
        self.slack: Array = values[:, 0]
        """Smallest eigenvalue of ``I - J'J``, (n_splits,). For one row, 1 minus its leverage."""
        self._inverse = (vectors / values[:, None]) @ vectors.mT

    def solve(self, vectors: Array) -> Array:
        """Multiply (n_splits, n_vectors, size) by each split's inverse."""
        if not self._has_few_rows:
            return np.asarray(vectors @ self._inverse)
        return np.asarray(vectors + combine(vectors @ self._J.mT @ self._inverse, self._J))


class KernelInverse:
    """``Q = inv(K + alpha I)`` and the dual coefficients ``Q y``, in the eigenbasis of K.

    ``values`` (rank,) are the eigenvalues of ``K + alpha I``, ``vectors`` (n_rows, rank) its
    eigenvectors, and ``y`` (n_outputs, rank) the target in that basis. ``noise`` is the rounding
    error of K along each eigenvector, in units of eps. Weights must already be in K and y, as
    factors of their square roots.
    """

    def __init__(self, values: Array, vectors: Array, y: Array, noise: Array | float) -> None:
        self.inverse_values, self.vectors, self.noise = 1 / values, vectors, noise
        self.dual: Array = y * self.inverse_values


class KernelDowndate:
    """Ridge regression in its dual form on each split of a block: equations (4.1) to (4.3).

    S stands for a split's left-out rows.
    """

    def __init__(self, full: KernelInverse, left_out: IntArray) -> None:
        rows = full.vectors[left_out]
        self.Q_S: Array = rows * full.inverse_values
        """The rows S of Q, in the eigenbasis: (n_splits, n_left_out, rank)."""
        self.Q_SS_inverse: Array = np.linalg.inv(self.Q_S @ rows.mT)
        self.residuals: Array = self.Q_SS_inverse @ times(rows, full.dual.T)
        """The weighted target less its prediction, (n_splits, n_left_out, n_outputs)."""
        self.dual: Array = full.dual - combine(self.residuals.mT, self.Q_S)
        """Dual coefficients in the eigenbasis, (n_splits, n_outputs, rank)."""
        # A refit errs in proportion to its own coefficients, and we to those of the full fit.
        perturbation = lengths(self.dual * full.noise) + lengths(full.dual * full.noise)
        self.perturbation: Array = perturbation[:, None]
        """Rounding error of the dual equations in units of eps, (n_splits, 1, n_outputs)."""
        gain = lengths(combine(self.Q_SS_inverse, self.Q_S))[..., None]
        self.sensitivity: Array = gain * self.perturbation + np.abs(self.residuals)
        """Rounding error of each residual, in units of eps."""
