"""Multinomial, complement and Bernoulli naive Bayes: each class's counts, less the left-out rows.

A split changes only the counts of the columns in which its left-out rows are not zero. Only those
are looked at, so a sparse matrix stays sparse. See equations (11.3) to (11.5) of
docs/internals/mathematics.md.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.utils import check_array

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    Answer,
    Cost,
    Family,
    NoShortcut,
    ParamSpec,
    Problem,
    Size,
    Sums,
    anything,
    at_least,
    flag,
    from_likelihoods,
    one_of,
)
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.moments import EPS


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, given = problem, problem.features.matrix
        self._X = given if problem.features.is_condensed else _counts(problem.estimator, given)
        # Shapes: memberships (n_rows, n_classes), counts (n_columns, n_classes).
        self._memberships = np.eye(problem.n_classes)[problem.codes] * problem.weights[:, None]
        self._counts = np.asarray(self._X.T @ self._memberships)
        self._totals = self._counts.sum(axis=0)
        self._is_bernoulli = type(problem.estimator) is BernoulliNB
        # The relative error of a sum of counts. Whole numbers add up exactly.
        is_whole = all(np.all(each % 1 == 0) for each in (self._X.data, problem.weights))
        self._eps = 0 if is_whole else EPS * np.sqrt(len(self._memberships))

    def block_size(self, n_left_out: int) -> int:
        n_rows, n_columns = self._X.shape
        touched = n_columns if self._is_bernoulli else n_left_out * self._X.nnz // n_rows
        return per_block(max(touched, n_left_out) * self._problem.n_classes)

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, cells = self._problem, self._X[left_out.ravel()].tocoo()
        n_columns, memberships = self._X.shape[1], self._memberships[left_out.ravel()][cells.row]
        # A *pair* is a split and a column in which its left-out rows have a stored cell. It is
        # coded as split * n_columns + column, and ``counts`` has its training rows' counts.
        splits = cells.row.astype(np.int64) // left_out.shape[1]
        pairs, of_cell = np.unique(splits * n_columns + cells.col, return_inverse=True)
        removed = _sum_by_group(of_cell, memberships * cells.data[:, None], len(pairs))
        counts = self._counts[pairs % n_columns] - removed
        # By split and class: the sum of the counts, and the weight of the training rows.
        totals = self._totals - _sum_by_group(pairs // n_columns, removed, len(left_out))
        sizes = problem.class_totals - problem.class_totals_of(left_out)
        answers = []
        for estimator in problem.estimators:
            logs, constants, errors = self._log_terms(pairs, counts, totals, sizes, estimator.alpha)
            scores, errors = (
                _sum_by_group(cells.row, each[of_cell] * cells.data[:, None], left_out.size)
                for each in (logs, errors + 4 * EPS * np.abs(logs))
            )
            scores = scores.reshape(*left_out.shape, -1) + constants[:, None]
            errors = errors.reshape(scores.shape) + 16 * (EPS + self._eps) * (1 + np.abs(scores))
            answers.append(from_likelihoods(problem, scores, errors, np.float64))
        return answers

    def _log_terms(
        self, pairs: IntArray, counts: Array, totals: Array, sizes: Array, alpha: float
    ) -> tuple[Array, Array, Array]:
        """Return the terms of the scores, each with the classes on its last axis.

        They are what a count of 1 adds for each pair, each split's constant, and the error of the
        first.
        """
        estimator, n_columns = self._problem.estimator, self._X.shape[1]
        splits, columns = np.divmod(pairs, n_columns)
        errors = self._eps * self._counts[columns].sum(axis=1, keepdims=True) / (counts + alpha)
        if type(estimator) is ComplementNB:
            counts, totals = (each.sum(axis=1, keepdims=True) - each for each in (counts, totals))
            logs = np.log(totals + alpha * n_columns)[splits] - np.log(counts + alpha)
            return logs, np.zeros_like(sizes), errors.max(axis=1, keepdims=True)
        priors = sizes if estimator.fit_prior else np.ones_like(sizes)
        if estimator.class_prior is not None:
            priors = np.zeros_like(sizes) + estimator.class_prior
        if not self._is_bernoulli:
            logs = np.log(counts + alpha) - np.log(totals + alpha * n_columns)[splits]
            return logs, np.log(priors), errors
        absent = sizes[:, None] - self._counts + alpha
        absent[splits, columns] = sizes[splits] - counts + alpha
        shares = absent / (sizes[:, None] + 2 * alpha)
        # A refit takes the chance of an absence as 1 less that of a presence, and loses digits.
        nan_if_unsure = np.where((EPS + self._eps) * (1 / shares).sum(axis=1) < 1e-9, 0, np.nan)
        logs = np.log(counts + alpha) - np.log(absent[splits, columns])
        return logs, np.log(priors) + np.log(shares).sum(axis=1) + nan_if_unsure, errors


def _counts(estimator: Any, matrix: Any) -> sparse.csr_array:
    """Return X as the estimator counts it, in a sparse matrix without duplicate cells."""
    try:
        given = check_array(matrix, accept_sparse="csr")
    except (TypeError, ValueError):
        raise NoShortcut("X is not all finite numbers") from None
    if (threshold := getattr(estimator, "binarize", None)) is not None:
        given = given > threshold
    X = sparse.csr_array(given, dtype=np.float64, copy=True)
    X.sum_duplicates()
    if X.data.min(initial=0) < 0:
        raise NoShortcut("X has negative counts")
    return X


def _sum_by_group(groups: IntArray, values: Array, n_groups: int) -> Array:
    """Add up the rows of ``values`` by group, into shape (n_groups, n_classes)."""
    return np.column_stack([np.bincount(groups, column, n_groups) for column in values.T])


def _cost(size: Size) -> Cost:
    stored, is_bernoulli = size.columns * size.density, type(size.estimator) is BernoulliNB
    refit = CALL + (size.rows * (stored + 20) + 8 * size.columns) * size.outputs * 2 * ELEMENT
    split = size.left_out * stored * 40 + is_bernoulli * size.columns * 8
    return Cost(refit, 3 * refit, size.models * size.outputs * (split + 50) * ELEMENT)


_COVERED: ParamSpec = {
    "alpha": at_least(1e-10),
    "class_prior": anything,
    **dict.fromkeys(["fit_prior", "force_alpha"], flag),
}

FAMILY = Family(
    "downdated class counts",
    {
        MultinomialNB: _COVERED,
        ComplementNB: {**_COVERED, "norm": one_of(False)},
        BernoulliNB: {**_COVERED, "binarize": lambda t: t is None or at_least(0)(t)},
    },
    _Solver,
    _cost,
    varies="alpha",
    sparse_level="exact",
    sums=Sums(needs_scatter=False, checked=_counts, setting="binarize"),
)
