"""PCA, whose components are the leading eigenvectors of each split's scatter matrix.

That matrix is downdated from the one of all the rows, and decomposed for each split. The components
then make a column map: equation (3.4). Where two eigenvalues are close, rounding can turn their
components a long way, equation (3.5), and such a split is refitted.
"""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    FLOP,
    TOLERANCE,
    NoShortcut,
    Size,
    StepInput,
    StepRule,
    StepSolver,
    Table,
    Variation,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.linalg.blocks import eigh, per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, Scatter, Terms
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.steps.pca_path import PATHS as PATHS
from dcv.shortcuts.steps.pca_path import exact_solver

# A split's components may err by so many times as much as those of all the rows.
_ERROR_ALLOWANCE = 4


class _Decomposition(NamedTuple):
    """PCA on the training rows of a block of splits."""

    values: Array
    """All the eigenvalues of the scatter matrix, descending, shape (n_splits, rank)."""
    components: Array
    """Shape (n_splits, n_components, n_columns)."""
    shifts: Array
    """The training mean less the mean of all the rows, shape (n_splits, 1, n_columns)."""


class _Pca(StepSolver):
    """A split's state is its number of components."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        if given.table.is_sparse or given.table.as_column_map.base.dtype == np.float32:
            raise NoShortcut("PCA is given sparse rows or float32")
        self._inputs = given.table.as_column_map
        self._scatter, self._n_rows = Scatter(self._inputs), len(self._inputs.base)

    def states(self, left_out: IntArray) -> Array:
        step, wanted = self.given.step, self.given.step.n_components
        n_train, width = self._n_rows - left_out.shape[1], self._inputs.n_columns
        if count(wanted) and left_out.size and exact_solver(step, (n_train, width)) is None:
            raise NoShortcut('PCA takes its randomized solver here; pass svd_solver="full"')
        if wanted is None or isinstance(wanted, Integral):
            n_components = int(wanted or width)
            if n_components > min(n_train - 1, width):
                raise NoShortcut("PCA keeps as many components as there are rows, or too many")
            return np.full((len(left_out), 1), n_components)
        # `wanted` is a share of the variance.
        blocks = ((self._inputs.terms(block).factors, block) for block in self._blocks(left_out))
        values = np.vstack([self._decompose(*block, 0).values for block in blocks])
        excess = values.cumsum(axis=1) / values.sum(axis=1, keepdims=True) - wanted
        is_clear = np.abs(excess).min(axis=1) > 1e-7
        return np.where(is_clear, (excess <= 0).sum(axis=1) + 1, np.nan)[:, None]

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        inputs, k = self._inputs, int(self.states(left_out).item())
        full = self._decompose(inputs.full.factors, ALL_ROWS, k)
        limit = _ERROR_ALLOWANCE * float(self._errors(full.values, inputs.full.offsets, k).item())
        if not limit < TOLERANCE / EPS:
            raise NoShortcut("PCA's components are too close in variance, or to zero, to reproduce")

        def block_terms(left_out: IntArray) -> Terms:
            factors, offsets = inputs.terms(left_out)
            values, components, shifts = self._decompose(factors, left_out, k)
            # With the signs of the full fit, a family can start each split from that fit.
            components *= np.where((components * full.components).sum(2, keepdims=True) < 0, -1, 1)
            if self.given.step.whiten:
                components /= np.sqrt(values[:, :k, None] / (self._n_rows - left_out.shape[1] - 1))
                # scikit-learn puts a floor under a tiny variance.
                components[values[:, k - 1] < self._n_rows * 1e-28] = np.nan
            components[~(self._errors(values, offsets, k) <= limit)] = np.nan
            return Terms(inputs.backward(factors, components), -(components @ shifts.mT)[..., 0])

        def terms(left_out: IntArray) -> Terms:
            factors, offsets = zip(*map(block_terms, self._blocks(left_out)), strict=True)
            return Terms(np.concatenate(factors), np.concatenate(offsets))

        index = np.tile(np.arange(inputs.base.shape[1]), (k, 1))
        # The bound is for the worst direction, and the families have safety factors of their own.
        table = self.given.table.mapped(replace(inputs, index=index, terms=terms), error=limit / 16)
        return replace(table, has_arbitrary_signs=True)

    def _blocks(self, left_out: IntArray) -> list[IntArray]:
        n_base = self._inputs.base.shape[1]
        size = per_block(n_base * min(self._n_rows, n_base))
        return [left_out[start : start + size] for start in range(0, len(left_out), size)]

    def _decompose(self, factors: Array, left_out: IntArray, k: int) -> _Decomposition:
        """Find all the eigenvalues, and ``k`` components."""
        inputs, n_train = self._inputs, self._n_rows - left_out.shape[1]
        removed = inputs.forward(factors, inputs.deviations(left_out))
        shifts = -removed.sum(axis=1, keepdims=True) / n_train
        rows = None
        if inputs.n_columns < self._n_rows:
            half = inputs.forward(factors, self._scatter.submatrix()[None])
            matrices = inputs.forward(factors, half.mT)
            matrices -= removed.mT @ removed + n_train * shifts.mT * shifts
        else:  # the kernel of the rows is the smaller matrix, and has the same eigenvalues
            rows = inputs.forward(factors, inputs.deviations(slice(None))[None]) - shifts
            np.put_along_axis(rows, left_out[..., None], 0, axis=1)
            matrices = rows @ rows.mT
        values, vectors = eigh(matrices)
        values, components = values[:, ::-1], vectors[..., ::-1][..., :k].mT.copy()
        if rows is not None:
            components = components @ rows / np.sqrt(values[:, :k, None])
        return _Decomposition(values, components, shifts)

    def _errors(self, values: Array, means: Array, k: int) -> Array:
        """Bound each split's error in its ``k`` components, in units of eps: equation (3.5)."""
        padded = np.pad(np.maximum(values, 0), ((0, 0), (0, 1)))
        gaps = padded[:, :k] - padded[:, 1 : k + 1]
        # The norm is taken about zero, since scikit-learn may subtract the mean only afterwards.
        norm = values[:, 0] + self._n_rows * (means**2).sum(axis=1)
        return np.asarray(self.given.table.amplification * norm / gaps.min(axis=1))


def _width(step: Any, n_columns: int) -> int:
    return min(n_columns, step.n_components) if count(step.n_components) else n_columns


def _seconds(size: Size) -> float:
    side = min(size.rows, size.columns)
    return 1e-7 * side**2 + (20 * side + 2 * size.columns) * side**2 * FLOP


RULES = [
    StepRule(
        {
            PCA: {
                "n_components": either(unset, count, lambda share: positive(share) and share < 1),
                "svd_solver": one_of("auto", "full", "covariance_eigh"),
                "whiten": flag,
                **free("""copy iterated_power n_oversamples power_iteration_normalizer
                    random_state tol"""),
            }
        },
        _Pca,
        makes=Variation.LINEAR_MAPS,
        takes=Variation.LINEAR_MAPS,
        has_few_states=False,
        width=_width,
        passes=20,
        seconds=_seconds,
    )
]
