"""Defines a solver that answers many subsets of the columns on one split.

Feature selection tries subsets that differ in one column, and each of their fits takes less time
than Python needs to plan it. So a solver takes all the subsets of a step in one call, and returns
arrays with a subset in each row.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class SplitRows:
    """One split with all its columns, as they leave any scalers."""

    estimator: Any
    X: FloatArray
    """The training rows, shape (n_rows, n_columns)."""
    y: Array
    """Class codes, shape (n_rows,), or numbers, shape (n_rows, n_outputs)."""
    weights: FloatArray
    """Sample weights times class weights, shape (n_rows,)."""
    X_test: FloatArray
    n_classes: int
    """It is 0 for a regressor. The training rows have every class."""
    scale: FloatArray
    """The typical size of a decision value, or of y's deviations, shape (n_outputs,)."""


class SubsetFits(NamedTuple):
    """What the fits on some subsets give on the test rows."""

    values: FloatArray
    """Predictions or decision values, shape (n_subsets, n_test, n_outputs)."""
    errors: FloatArray
    """Bounds on their distance from a refit's, as shares of ``SplitRows.scale``, (n_subsets,).

    NaN asks for a refit. A solver of the level "solver" has no refit to match, and gives 0.
    """


class SubsetSolver(ABC):
    """Fits subsets of one split's columns, which are given by position, in ascending order.

    ``__init__`` raises ``NoShortcut`` for an estimator that the solver does not cover.
    """

    def __init__(self, rows: SplitRows) -> None:
        self._shape = len(rows.X_test), len(rows.scale)

    @abstractmethod
    def adding(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        """Fit ``columns``, which may be empty, together with each one of ``changed``."""

    @abstractmethod
    def dropping(self, columns: IntArray, changed: IntArray) -> SubsetFits:
        """Fit ``columns`` without each one of ``changed``, which are among them."""

    @abstractmethod
    def eliminating(
        self, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], SubsetFits]:
        """Fit ``columns``, drop those with the smallest coefficients, and so on, for a few steps.

        Each step drops as many as ``counts`` says. Return each step's dropped columns, and its fit
        before they were dropped. No steps means that a refit must take the first.
        """

    def _unanswered(self, n_subsets: int) -> SubsetFits:
        return SubsetFits(np.zeros((n_subsets, *self._shape)), np.full(n_subsets, np.nan))
