"""Solving with a matrix from which some rows' contributions have been taken away."""

import numpy as np

from dcv.core.arrays import Array
from dcv.shortcuts.linalg.blocks import combine


class Downdate:
    """For each split, the inverse of ``I - J.T @ J``, where ``J`` is (rows, dimensions).

    In coordinates in which a matrix summed over all the rows is the identity, that is what
    remains of it without the rows ``J``. The inverse is taken on the shorter side of ``J``.
    """

    def __init__(self, J: Array) -> None:
        self._J = J
        self._is_thin = J.shape[1] <= J.shape[2]
        removed = J @ J.mT if self._is_thin else J.mT @ J
        left = np.eye(removed.shape[1]) - np.nan_to_num(removed, nan=1, posinf=1, neginf=1)
        values, vectors = _eigh(left)
        values = np.where(values > 0, values, np.nan)
        self.slack: Array = values[:, 0]
        """The smallest eigenvalue: for one row, one minus its leverage."""
        self._inverse = (vectors / values[:, None]) @ vectors.mT

    def solve(self, vectors: Array) -> Array:
        """Apply each split's inverse to its (vectors, dimensions)."""
        if not self._is_thin:
            return np.asarray(vectors @ self._inverse)
        along = vectors @ self._J.mT @ self._inverse
        return np.asarray(vectors + combine(along, self._J))


def _eigh(matrices: Array) -> tuple[Array, Array]:
    if matrices.shape[1] == 1:
        return matrices[:, 0], np.ones_like(matrices)
    return np.linalg.eigh(matrices)
