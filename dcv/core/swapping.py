"""Copies rows of X with some of their columns taken from other rows, in X's own type and dtypes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dcv.core.arrays import IntArray
from dcv.core.optional_pandas import pd
from dcv.core.rows import is_arrow_table, take_columns, take_rows

Swap = tuple[Sequence[int], IntArray]
"""The positions of some columns, and for each row the *donor* row whose values it gets in them."""


def swapped_rows(X: Any, rows: IntArray, swaps: Sequence[Swap]) -> Any:
    """Return one copy of these rows for each swap, one below the other."""
    stacked = take_rows(X, np.tile(rows, len(swaps)))
    if sparse.issparse(X):
        return _swapped_sparse(X, stacked, swaps)
    if isinstance(X, list | tuple):
        stacked = [list(row) for row in stacked]
    for column, sources in _sources_by_column(rows, swaps):
        stacked = _with_column(stacked, X, column, sources)
    return stacked


def fullest_row(X: Any, rows: IntArray, columns: Sequence[int]) -> int:
    """Return the first of these rows that has the fewest missing values in these columns."""
    if isinstance(X, list | tuple):
        values = np.array([[X[row][at] for at in columns] for row in rows], object)
    elif isinstance(X, np.ndarray):  # which may have more than two dimensions
        values = X[np.ix_(rows, np.array(columns))]
    else:
        values = take_rows(take_columns(X, np.array(columns, np.intp)), rows)
    if sparse.issparse(values):
        return int(rows[0])
    if isinstance(values, pd.DataFrame):
        is_missing = values.isna().to_numpy()
    else:
        values = np.asarray(values)
        is_missing = (values != values) | (values == None)  # noqa: E711
    return int(rows[is_missing.reshape(len(rows), -1).sum(axis=1).argmin()])


def _sources_by_column(rows: IntArray, swaps: Sequence[Swap]) -> Iterator[tuple[int, IntArray]]:
    """Yield each swapped column with the rows of X that fill it, shape (n_swaps * n_rows,)."""
    swapped_in: dict[int, list[int]] = {}
    for at, (columns, _) in enumerate(swaps):
        for column in columns:
            swapped_in.setdefault(column, []).append(at)
    for column, copies in swapped_in.items():
        sources = np.tile(rows, (len(swaps), 1))
        sources[copies] = [swaps[at][1] for at in copies]
        yield column, sources.ravel()


def _with_column(stacked: Any, X: Any, column: int, sources: IntArray) -> Any:
    """Fill a column of ``stacked`` from these rows of X, in place if its type allows."""
    if isinstance(X, pd.DataFrame):
        stacked.isetitem(column, X.iloc[:, column].take(sources).set_axis(stacked.index))
    elif is_arrow_table(X):
        return stacked.set_column(column, X.schema.field(column), X.column(column).take(sources))
    elif hasattr(X, "with_columns"):  # polars
        return stacked.with_columns(X.to_series(column).gather(sources))
    elif isinstance(X, list | tuple):
        for row, source in zip(stacked, sources, strict=True):
            row[column] = X[source][column]
    else:
        stacked[:, column : column + 1] = X[sources, column : column + 1]
    return stacked


def _swapped_sparse(X: Any, stacked: Any, swaps: Sequence[Swap]) -> Any:
    """Join the stored values that the rows keep with those that the donors give."""
    n_rows, width = len(swaps[0][1]), X.shape[1]
    keys = [at * width + column for at, (columns, _) in enumerate(swaps) for column in columns]
    own, given = stacked.tocoo(), X[np.concatenate([donors for _, donors in swaps])].tocoo()
    is_lost, is_given = (
        np.isin(part.row.astype(np.int64) // n_rows * width + part.col, keys)
        for part in (own, given)
    )
    data, row, col = (
        np.concatenate([getattr(own, name)[~is_lost], getattr(given, name)[is_given]])
        for name in ("data", "row", "col")
    )
    return type(stacked)((data, (row, col)), shape=stacked.shape)
