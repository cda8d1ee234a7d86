"""Defines what a family and a path must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from dcv.core.arrays import Array, IntArray
from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.costs import FEWEST_SPLITS, WIDE, Cost, Size
from dcv.shortcuts.base.parameters import NoShortcut, ParamSpec
from dcv.shortcuts.base.problem import Problem, checked_numbers

Responses = dict[str, Any]


class Variation(IntEnum):
    """Says how the columns that leave some steps may differ between the splits of one solver."""

    NONE = 0
    SCALES = 1
    """Each split shifts and scales each column in its own way: see ``Features.scaling``."""
    LINEAR_MAPS = 2
    """Each split has its own linear combinations of shared columns: see ``Features.column_map``."""


def allows(level: ShortcutLevel, needed: ShortcutLevel) -> bool:
    levels = get_args(ShortcutLevel)
    return levels.index(level) >= levels.index(needed)


class Solver(Protocol):
    """Holds what is worked out from all the rows. Threads share it, so it must not change."""

    def block_size(self, n_left_out: int) -> int:
        """Say how many splits to answer at once, if each leaves out so many rows."""

    def answer(self, left_out: IntArray) -> Sequence[Answer]:
        """Give each estimator's responses on the (splits, rows) that it was not trained on."""


def _dense_doubles(estimator: Any, X: Any) -> Array:
    if sparse.issparse(X):
        raise NoShortcut("the chunks are sparse")
    return checked_numbers(X).astype(np.float64, copy=False)


@dataclass(frozen=True)
class Sums:
    """Says which sums of the training rows make a model, beside each class's count and means."""

    needs_scatter: bool = True
    """If so, the sums of products of the columns count too."""
    checked: Callable[[Any, Any], Any] = _dense_doubles
    """It takes the estimator and a chunk of X, and returns the rows that are summed."""
    setting: str = ""
    """This names the parameter of the estimator that ``checked`` reads, if any."""

    def key(self, estimator: Any) -> Hashable:
        """Estimators with equal keys need the same sums."""
        return self, getattr(estimator, self.setting, None)


@dataclass(frozen=True, eq=False)
class Family:
    """Answers many splits of some estimators from one pass over all the rows."""

    name: str
    """This describes the shortcut in ``result.work``."""
    estimators: Mapping[Any, ParamSpec]
    solver: Callable[[Problem], Solver]
    cost: Callable[[Size], Cost]
    varies: str | None = None
    """Models that differ only in this parameter share one solver."""
    accepts: Variation = Variation.NONE
    """The solver itself accounts for this much variation in its columns."""
    level: ShortcutLevel = "exact"
    sparse_level: ShortcutLevel | None = None
    """On sparse rows it needs this level, or with None it does not apply."""
    wide_level: ShortcutLevel | None = None
    """On ``WIDE`` columns or more, this level is enough."""
    reference: Callable[[Any], Any] | None = None
    """This turns a copy of an estimator into the one to audit by, such as one that converges."""
    tolerance: Callable[[Any], float] = lambda estimator: 1e-6
    """At the solver level, this says how closely an estimator's reference converges."""
    balances: bool = False
    """If not, the solver gets ``class_weight="balanced"`` as a dict, for splits that share it."""
    predicts_new: bool = False
    ignores_empty_columns: bool = False
    """If so, a column that is zero on all the training rows changes no response."""
    needs_row_order: bool = False
    """If so, it takes only splits that train on all the other rows, in ascending order."""
    fewest_splits: int = FEWEST_SPLITS
    reads_features: bool = True
    sums: Sums | None = None
    """If given, X may be read in chunks, and the solver allows for ``Features.is_condensed``."""

    def level_for(self, n_columns: int, is_sparse: bool = False) -> ShortcutLevel | None:
        """Return the level that such rows need, or None if they are not covered."""
        if is_sparse and self.reads_features:
            return self.sparse_level
        return self.wide_level if self.wide_level and n_columns >= WIDE else self.level


class LargestFit(NamedTuple):
    """Holds the fitted model of a path's largest value, and a copy of what it was fitted on."""

    estimator: Any
    X: Any
    y: Any
    sample_weight: Any
    output: Any
    """This is what a transformer's ``fit_transform`` returned."""


class PathSolver(ABC):
    """Works out from the largest fit what the models with ``values``, in ascending order, give.

    scikit-learn has accepted that model's parameters and all the rows before a solver sees them.
    """

    def __init__(self, largest: LargestFit, values: Sequence[Any]) -> None:
        self.largest, self.values = largest, values

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        """Tell whether this model can take part on this training set."""
        return not is_classifier(estimator) or np.ndim(y) == 1

    @abstractmethod
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        """Yield each value's responses on ``X``. A model that lacks one is fitted instead."""


@dataclass(frozen=True, eq=False)
class Path:
    """Answers a grid over one parameter from the fit of its largest value."""

    parameter: str
    estimators: Mapping[Any, ParamSpec]
    """The keys are types, or "module.Name" for those of a library that dcv does not import."""
    solver: type[PathSolver]
    transforms: bool = False
