"""Gives each branch of a ``ColumnTransformer`` or ``FeatureUnion`` its input, and joins outputs.

One thing that a ``ColumnTransformer`` learns is whether its output is sparse, from the density of
the training rows. Later steps may treat sparse input differently, so a split must agree on that
with the table that it shares.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.compose import ColumnTransformer, make_column_selector

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.rows import dense, take_rows
from dcv.core.sklearn_private import safe_indexing, transform_output_of
from dcv.shortcuts.base import NoShortcut, Table
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, ColumnMap


def branch_inputs(step: Any, names: Collection[str], table: Table) -> dict[str, Table]:
    """Return the input of each of these branches. One that takes no column is left out."""
    if not isinstance(step, ColumnTransformer):
        return dict.fromkeys(names, table)
    # With nothing to fit, scikit-learn only works out which columns each branch takes.
    dropping = [(name, "drop", columns) for name, _, columns in step.transformers]
    if any(callable(key) and type(key) is not make_column_selector for *_, key in dropping):
        raise NoShortcut("a function chooses the columns, and may look at their values")
    probe = ColumnTransformer(dropping).set_output(transform="default")
    inputs = {}
    for name, _, key in probe.fit(take_rows(table.data, np.arange(1))).transformers_:
        if name in names:
            key = list(key) if name == "remainder" else key
            key = key(table.data) if callable(key) else key
            new = None if table.new is None else safe_indexing(table.new, key, axis=1)
            inputs[name] = Table.of(safe_indexing(table.data, key, axis=1), new)
    return {name: taken for name, taken in inputs.items() if taken.width}


class Joined:
    """The ``table`` that the step makes of its ``source``, given the outputs of its branches.

    ``fit`` returns the whole step, fitted on a split that has these outputs. It is called only if
    the step returns data frames, since a later step may go by the names of their columns.
    """

    def __init__(
        self, step: Any, source: Table, outputs: Sequence[Table], fit: Callable[[], Any]
    ) -> None:
        if not outputs:
            raise NoShortcut(f"{type(step).__name__} keeps no column")
        self._step, self._width = step, sum(output.width for output in outputs)
        is_sparse = any(output.is_sparse for output in outputs)
        self._n_stored: Array | None = None
        if is_sparse and isinstance(step, ColumnTransformer):
            self._n_stored = np.asarray(sum(map(_n_stored, outputs)))
            is_sparse = bool(self._is_sparse(self._n_stored, ALL_ROWS)[0])
        if any(output.column_map for output in outputs):
            table = _joined_maps(source, outputs)
        elif (transform_output_of(step) or get_config()["transform_output"]) != "default":
            table = source.through(fit())
        else:
            new = None if outputs[0].new is None else _hstack([t.new for t in outputs], is_sparse)
            table = Table.of(_hstack([output.data for output in outputs], is_sparse), new)
        self.table = replace(table, is_sparse=is_sparse)

    def serves(self, left_out: IntArray) -> BoolArray:
        """Tell for each split whether its own output would be sparse exactly if the table is."""
        if self._n_stored is None:
            return np.ones(len(left_out), bool)
        return np.asarray(self._is_sparse(self._n_stored, left_out) == self.table.is_sparse)

    def _is_sparse(self, n_stored: Array, left_out: IntArray) -> BoolArray:
        n_cells = self._width * (len(n_stored) - left_out.shape[1])
        density = (n_stored.sum() - n_stored[left_out].sum(axis=1)) / n_cells
        return np.asarray(density < self._step.sparse_threshold)


def _joined_maps(source: Table, outputs: Sequence[Table]) -> Table:
    centrings: list[Any] = [output.centring for output in outputs]
    is_centred = all(c is not None and np.array_equal(c, centrings[0]) for c in centrings)
    column_map = ColumnMap.joined([output.as_column_map for output in outputs])
    return replace(
        source.mapped(column_map, centrings[0] if is_centred else None),
        is_float32=any(output.is_float32 for output in outputs),
        has_arbitrary_signs=any(output.has_arbitrary_signs for output in outputs),
        amplification=max(output.amplification for output in outputs),
    )


def _n_stored(table: Table) -> Array:
    """Count the cells of each row that a ``ColumnTransformer`` takes as stored, shape (n_rows,).

    For a sparse column map this is a lower bound.
    """
    rows = table.data if table.column_map is None else table.column_map.base
    if not table.is_sparse:
        return np.full(rows.shape[0], rows.shape[1] if table.column_map is None else table.width)
    return np.asarray(np.diff(sparse.csr_array(rows).indptr))


def _hstack(parts: list[Any], is_sparse: bool) -> Any:
    if is_sparse:
        return sparse.hstack([sparse.csr_array(part) for part in parts]).tocsr()
    return np.hstack([dense(part) for part in parts])
