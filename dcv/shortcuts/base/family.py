"""Defines a family: estimators whose fits on many splits follow from one pass over all the rows.

The training sets of leave-one-out are nearly equal, so a split's model can often be had by taking
its left-out rows back out of sums or factors of all the rows. The limit is rounding: each answer
comes with a risk, and a split whose risk is too high is refitted.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol, get_args

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.costs import FEWEST_SPLITS, WIDE, Cost, Size
from dcv.shortcuts.base.parameters import NoShortcut, ParamSpec
from dcv.shortcuts.base.problem import Problem, checked_numbers
from dcv.shortcuts.base.subsets import SplitRows, SubsetSolver


class Variation(IntEnum):
    """How far the columns that leave some steps differ between the splits of one solver."""

    NONE = 0
    SCALES = 1
    """Each split shifts and scales each column in its own way: see ``Features.scaling``."""
    LINEAR_MAPS = 2
    """Each split has its own linear combinations of shared columns: see ``Features.column_map``."""


def allows(level: ShortcutLevel, needed: ShortcutLevel) -> bool:
    """Tell whether a run at ``level`` may take a shortcut of the level ``needed``."""
    levels = get_args(ShortcutLevel)
    return levels.index(level) >= levels.index(needed)


class Solver(Protocol):
    """Answers splits of one ``Problem``. Threads share it, so ``answer`` must not change it."""

    def block_size(self, n_left_out: int) -> int:
        """Return how many splits to answer at once, if each leaves out so many rows."""

    def answer(self, left_out: IntArray) -> Sequence[Answer]:
        """Return an answer for each of ``problem.estimators``, on all the rows in ``left_out``.

        ``left_out`` has the shape (n_splits, n_left_out), and each split trains on all other rows.
        """


def _dense_float64(estimator: Any, X: Any) -> Array:
    if sparse.issparse(X):
        raise NoShortcut("the chunks are sparse")
    return checked_numbers(X).astype(np.float64, copy=False)


@dataclass(frozen=True)
class Sums:
    """The sums of the training rows that determine a model: at least each class's count and means.

    Such a model can be fitted to an X that is only ever read a Dask chunk at a time.
    """

    needs_scatter: bool = True
    """Whether the sums of products of the columns are needed too."""
    checked: Callable[[Any, Any], Any] = _dense_float64
    """Given the estimator and a chunk of X, return the rows to sum, or raise ``NoShortcut``."""
    setting: str = ""
    """The parameter of the estimator that ``checked`` reads, if any."""

    def key(self, estimator: Any) -> Hashable:
        """Return a key that is equal for estimators that need the same sums."""
        return self, getattr(estimator, self.setting, None)


@dataclass(frozen=True, eq=False)
class Family:
    """A shortcut across splits. The first four fields are enough: the defaults are safe."""

    name: str
    """Describes the shortcut in ``result.work``."""
    estimators: Mapping[Any, ParamSpec]
    """The covered parameters, by the estimator's exact type."""
    solver: Callable[[Problem], Solver]
    """Does the work that all the splits share, or raises ``NoShortcut`` if the data is unsuited."""
    cost: Callable[[Size], Cost]
    """Estimates the seconds of a refit and of the solver, to decide whether the shortcut pays."""

    # What the solver can do.
    varies: str | None = None
    """A numeric parameter. Models that differ only in it share a solver, in ascending order."""
    accepts: Variation = Variation.NONE
    """How much variation between splits the solver allows for. Beyond that, a step is covered only
    if many splits fit it alike: an encoder, say, but not a scaler."""
    balances: bool = False
    """Whether it handles ``class_weight="balanced"``. If not, it gets a dict of weights instead."""
    predicts_new: bool = False
    """Whether it fills in ``Answer.new``."""
    ignores_empty_columns: bool = False
    """Whether a column that is zero on all the training rows leaves every response unchanged."""
    reads_features: bool = True
    """False if the model ignores X, which may then be of any kind."""
    needs_row_order: bool = False
    """Whether it takes only splits that train on all the other rows, in ascending order."""
    fewest_splits: int = FEWEST_SPLITS
    """A round with fewer splits than this is refitted, except in a permutation test."""
    sums: Sums | None = None
    """If given, X may be read in chunks, and the solver must allow for ``Features.counts``."""
    subsets: Callable[[SplitRows], SubsetSolver] | None = None
    """If given, it answers many subsets of the columns on one split, for feature selection."""

    # How close it comes to a refit.
    level: ShortcutLevel = "exact"
    """The lowest value of ``shortcuts=`` that allows it, on dense rows."""
    sparse_level: ShortcutLevel | None = None
    """The same on sparse rows, which with None are not covered."""
    wide_level: ShortcutLevel | None = None
    """The same on ``WIDE`` columns or more, if that differs."""
    reference: Callable[[Any], Any] | None = None
    """Turns a copy of an estimator into the one that the audit fits, such as one that converges."""
    tolerance: Callable[[Any], float] = lambda estimator: 1e-6
    """At the level "solver", the relative error to which an estimator's reference converges."""

    def level_for(self, n_columns: int, is_sparse: bool = False) -> ShortcutLevel | None:
        """Return the level that such rows need, or None if they are not covered."""
        if is_sparse and self.reads_features:
            return self.sparse_level
        return self.wide_level if self.wide_level and n_columns >= WIDE else self.level
