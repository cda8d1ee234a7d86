"""Ridge regression with one coefficient per row, given the eigenvectors of its kernel."""

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import combine, lengths, times


class DualRidge:
    """With ``Q`` the inverse of the penalised kernel, left-out errors solve ``Q_SS e = (Q y)_S``.

    The kernel and ``y`` have each row multiplied by the root of its weight. ``noise`` is, for each
    eigenvector, the rounding error in the kernel in units of the precision.
    """

    def __init__(self, penalised: Array, vectors: Array, projected: Array, noise: Array) -> None:
        self.inverse, self.vectors, self.noise = 1 / penalised, vectors, noise
        self.solution: Array = projected * self.inverse
        """(outputs, eigenvectors)."""


class DualFits:
    """One penalty on a block of splits."""

    def __init__(self, ridge: DualRidge, left_out: IntArray) -> None:
        rows = ridge.vectors[left_out]
        self.solved_rows: Array = rows * ridge.inverse
        self.block_inverse: Array = np.linalg.inv(self.solved_rows @ rows.mT)
        self.errors: Array = self.block_inverse @ times(rows, ridge.solution.T)
        """(splits, rows, outputs): the weighted truth less the prediction."""
        self.solution: Array = ridge.solution - combine(self.errors.mT, self.solved_rows)
        # If the kernel is off by E, the left-out errors move by inv(Q_SS) Q_S E c to first order,
        # where c are the split's dual coefficients. That is at most reach * |E c|, and |E c| is
        # about eps |noise * c|. A refit errs so on its own c, and we on the full fit's. The last
        # term is the rounding of the result.
        reach = lengths(combine(self.block_inverse, self.solved_rows))[..., None]
        self.size: Array = lengths(self.solution * ridge.noise) + lengths(
            ridge.solution * ridge.noise
        )
        self.sensitivity: Array = reach * self.size[:, None] + np.abs(self.errors)
