"""Covers PCA, whose components are the leading eigenvectors of each split's scatter."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.costs import FLOP, Size
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.blocks import all_finite, per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, Scatter, Terms
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.steps.pca_path import PATHS as PATHS
from dcv.shortcuts.steps.pca_path import exact_solver

_WORSE_THAN_USUAL = 4


class _Components(StepSolver):
    """Has the number of components for its state."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        if given.table.is_sparse or given.table.as_column_map.base.dtype == np.float32:
            raise NoShortcut("PCA is given sparse rows or float32")
        self._column_map = given.table.as_column_map
        self._scatter = Scatter(self._column_map)
        self._n_rows, self._width = len(self._column_map.base), len(self._column_map.index)

    def states(self, left_out: IntArray) -> Array:
        step, shape = self.given.step, (self._n_rows - left_out.shape[1], self._width)
        if count(step.n_components) and left_out.size and exact_solver(step, shape) is None:
            raise NoShortcut('PCA takes its randomized solver here; pass svd_solver="full"')
        if step.n_components is None or isinstance(step.n_components, Integral):
            size = int(step.n_components or self._width)
            if size > min(shape[0] - 1, self._width):
                raise NoShortcut("PCA keeps as many components as there are rows, or too many")
            return np.full((len(left_out), 1), size)
        blocks = self._blocks(left_out)
        values = np.vstack(
            [self._decompose(self._column_map.terms(b).factors, b, 0)[0] for b in blocks]
        )
        excess = values.cumsum(axis=1) / values.sum(axis=1, keepdims=True) - step.n_components
        is_clear = np.abs(excess).min(axis=1) > 1e-7
        return np.where(is_clear, (excess <= 0).sum(axis=1) + 1, np.nan)[:, None]

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        column_map, size = self._column_map, int(self.states(left_out).item())
        values, usual, _ = self._decompose(column_map.full.factors, ALL_ROWS, size)
        limit = _WORSE_THAN_USUAL * float(
            self._errors(values, column_map.full.offsets, size).item()
        )
        if not limit < 1e-8 / EPS:
            raise NoShortcut("PCA's components are too close in variance, or to zero, to reproduce")

        def of_block(left_out: IntArray) -> tuple[Array, Array]:
            factors, offsets = column_map.terms(left_out)
            values, axes, shifts = self._decompose(factors, left_out, size)
            axes *= np.where((axes * usual).sum(axis=2, keepdims=True) < 0, -1, 1)
            if self.given.step.whiten:
                axes /= np.sqrt(values[:, :size, None] / (self._n_rows - left_out.shape[1] - 1))
                axes[values[:, size - 1] < self._n_rows * 1e-28] = np.nan  # it has a floor
            axes[~(self._errors(values, offsets, size) <= limit)] = np.nan
            return column_map.backward(factors, axes), -(axes @ shifts.mT)[..., 0]

        def terms(left_out: IntArray) -> Terms:
            parts = zip(*map(of_block, self._blocks(left_out)), strict=True)
            return Terms(*map(np.concatenate, parts))

        index = np.tile(np.arange(column_map.base.shape[1]), (size, 1))
        table = self.given.table.mapped(
            replace(column_map, index=index, terms=terms), error=limit / 16
        )
        return replace(table, is_rotated=True)

    def _blocks(self, left_out: IntArray) -> list[IntArray]:
        step = per_block(
            self._column_map.base.shape[1] * min(self._n_rows, self._column_map.base.shape[1])
        )
        return [left_out[start : start + step] for start in range(0, len(left_out), step)]

    def _decompose(self, factors: Array, left_out: IntArray, size: int) -> tuple[Array, ...]:
        """Return the eigenvalues in descending order, ``size`` axes, and the shift of the mean."""
        column_map, n_train = self._column_map, self._n_rows - left_out.shape[1]
        removed = column_map.forward(factors, column_map.deviations(left_out))
        shifts = -removed.sum(axis=1, keepdims=True) / n_train
        rows = None
        if self._width < self._n_rows:
            whole = self._scatter.part(np.s_[:])[None]
            matrices = column_map.forward(factors, column_map.forward(factors, whole).mT)
            matrices -= removed.mT @ removed + n_train * shifts.mT * shifts
        else:  # the kernel of the rows is the smaller matrix, and has the same eigenvalues
            rows = column_map.forward(factors, column_map.deviations(slice(None))[None]) - shifts
            np.put_along_axis(rows, left_out[..., None], 0, axis=1)
            matrices = rows @ rows.mT
        is_finite = all_finite(matrices)
        matrices[~is_finite] = 0
        values, vectors = (
            np.linalg.eigh(matrices) if size else (np.linalg.eigvalsh(matrices), matrices)
        )
        values = np.where(is_finite[:, None], values[:, ::-1], np.nan)
        axes = vectors[..., ::-1][..., :size].mT.copy()
        return (
            values,
            axes if rows is None else axes @ rows / np.sqrt(values[:, :size, None]),
            shifts,
        )

    def _errors(self, values: Array, means: Array, size: int) -> Array:
        """Bound each split's error in the axes, in roundings.

        Rounding moves the scatter by about eps times its norm, taken about zero since scikit-learn
        may subtract the mean only afterwards. By Davis and Kahan, that turns an axis by at most its
        share of the gap to the next eigenvalue.
        """
        padded = np.pad(np.maximum(values, 0), ((0, 0), (0, 1)))
        gaps = padded[:, :size] - padded[:, 1 : size + 1]
        norm = values[:, 0] + self._n_rows * (means**2).sum(axis=1)
        return np.asarray(self.given.table.amplification * norm / gaps.min(axis=1))


def _width(step: Any, columns: int) -> int:
    return min(columns, step.n_components) if count(step.n_components) else columns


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
        _Components,
        makes=Variation.LINEAR_MAPS,
        takes=Variation.LINEAR_MAPS,
        has_few_states=False,
        width=_width,
        passes=20,
        seconds=_seconds,
    )
]
