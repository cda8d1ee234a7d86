"""Finds the neighbours that a search for any smaller number of them would find.

Which of several equally near rows a search keeps, and in what order, depends on how many it seeks,
and follows no simple rule. So scikit-learn is asked again, but only about the queries concerned.
"""

from copy import copy
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data
from threadpoolctl import ThreadpoolController

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.rows import take_rows
from dcv.shortcuts.models.neighbors import manhattan
from dcv.shortcuts.models.neighbors.indexed import MAX_COLUMNS_FOR_A_TREE

CLOSE = 1e-12
"""A relative gap that rounding might close."""
_SPARE = 6  # neighbours sought beyond the last, to see where its ties end
_PANEL = 16  # a matrix product takes its rows in groups of a size that divides this
_FEW_QUERIES = 2048  # up to here, scikit-learn gives each thread a part of the training rows


class Search:
    """The neighbours of the queries ``X``, by a model that was fitted for the most of them."""

    def __init__(self, model: Any, X_train: Any, targets: Array, X: Any) -> None:
        self._model, self._X, self._targets = model, X, targets
        self._may_use_products = model.effective_metric_ in ("euclidean", "cosine")
        is_wide = model.n_features_in_ > MAX_COLUMNS_FOR_A_TREE
        is_brute = model.algorithm == "brute" or (model.algorithm == "auto" and is_wide)
        most = min(model.n_neighbors + _SPARE, len(targets))
        quick = _by_manhattan(model, X_train, X, most) if is_brute else None
        self._distances: FloatArray
        self._distances, found = quick or model.kneighbors(X, most)
        if not np.isfinite(self._distances).all():
            raise ValueError("The distances overflow.")
        self._found_targets = targets[found]
        # The model's brute force gives the same distances, to the last bit, however many it keeps.
        # A tree may skip a row by a bound that is rounded differently.
        closeness = 0 if is_brute and not quick else CLOSE
        is_equal = np.diff(self._distances, axis=1) <= closeness * self._distances[:, 1:]
        starts = np.column_stack([np.ones(len(is_equal), bool), ~is_equal])
        self._runs = np.cumsum(starts).reshape(starts.shape)
        self._splits_a_tie = _splits_a_tie(self._runs, self._found_targets)

    def is_tied(self, size: int) -> BoolArray:
        """Tell for each query whether so many neighbours split a tie of differing targets."""
        return self._splits_a_tie[:, size - 1]

    def is_in_last_tie(self, size: int) -> BoolArray:
        """Mark the neighbours that are as near as the last, shape (n_queries, size)."""
        return np.asarray(self._runs[:, :size] == self._runs[:, [size - 1]])

    def nearest(self, size: int, again: BoolArray | None = None) -> tuple[FloatArray, Array]:
        """Return the neighbours' distances and targets, shape (n_queries, size, ...).

        The queries marked in ``again`` get a search of their own, for just that many.
        """
        distances, targets = self._distances[:, :size], self._found_targets[:, :size]
        if again is None or not again.any():
            return distances, targets
        X, places = self._batch(again)
        own, found = (each[places] for each in self._model.kneighbors(X, size))
        if not np.array_equal(own, distances[again]):  # the smaller batch was rounded differently
            own, found = self._model.kneighbors(self._X, size)
            return own, self._targets[found]
        targets = targets.copy()
        targets[again] = self._targets[found]
        return distances, targets

    def correct_unweighted(self, shares: Array, size: int, is_tied: BoolArray) -> None:
        """Put right the tied queries' probabilities, for a classifier without weights.

        For most metrics it has its own search, which on several threads keeps other tied rows.
        """
        if not self._may_use_products and is_tied.any() and _has_threads():
            X, places = self._batch(is_tied)
            model = copy(self._model).set_params(n_neighbors=size, weights="uniform")
            shares[is_tied] = model.predict_proba(X)[places]

    def _batch(self, is_wanted: BoolArray) -> tuple[Any, IntArray]:
        """Return some queries that are searched as all would be, and the places of those wanted."""
        n_queries, wanted = len(is_wanted), np.flatnonzero(is_wanted)
        # A product rounds differently in its last, incomplete group of rows, so that group stays
        # as it is and the others are filled up. Two rows are enough to keep an array's layout.
        panel = _PANEL if self._may_use_products else 2
        last = np.arange(n_queries - n_queries % panel, n_queries)
        asked = np.where(wanted < n_queries - len(last), self._first_copies[wanted], wanted)
        first = np.setdiff1d(asked, last)
        first = np.pad(first, (panel - len(first) % panel, 0))
        rows = np.concatenate([first, last])
        is_many = n_queries > min(_FEW_QUERIES, len(self._targets))
        if len(rows) >= n_queries or (is_many and _has_threads()):
            return self._X, wanted
        X = take_rows(self._X, rows)
        if isinstance(X, np.ndarray) and not self._X.flags.c_contiguous:
            X = np.asfortranarray(X)
        return X, np.searchsorted(rows, asked)

    @cached_property
    def _first_copies(self) -> IntArray:
        """For each query, the first that is equal to it and so can be searched in its place."""
        if sparse.issparse(self._X):
            return np.arange(self._X.shape[0])
        X = check_array(self._X, order="C")
        rows = X.view(f"V{X.shape[1] * X.itemsize}").ravel()
        _, firsts, which = np.unique(rows, return_index=True, return_inverse=True)
        return np.asarray(firsts[which])


def _by_manhattan(model: Any, X_train: Any, X: Any, k: int) -> tuple[FloatArray, IntArray] | None:
    """Search more quickly than the model, if it takes Manhattan distances of dense float64 rows."""
    if model.effective_metric_ != "manhattan" or sparse.issparse(X) or sparse.issparse(X_train):
        return None
    X, X_train = validate_data(model, X, reset=False, order="C"), check_array(X_train, order="C")
    return manhattan.nearest(X, X_train, k) if X.dtype == X_train.dtype == np.float64 else None


def _splits_a_tie(runs: IntArray, targets: Array) -> BoolArray:
    """Tell for each query and each k from 1 up whether k splits a tie of differing targets.

    ``runs`` gives one number, ascending, to the neighbours of a query that are equally near.
    """
    is_equal = runs[:, 1:] == runs[:, :-1]
    differ = (targets[:, 1:] != targets[:, :-1]).reshape(*is_equal.shape, -1).any(axis=2)
    is_mixed = np.zeros(runs[-1, -1] + 1, bool)
    is_mixed[runs[:, 1:][is_equal & differ]] = True
    is_mixed[runs[:, -1]] = True  # it may go on among rows that were not sought
    return np.asarray(is_equal & is_mixed[runs[:, 1:]])


def _has_threads() -> bool:
    return any(library["num_threads"] > 1 for library in _openmp().info())


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")
