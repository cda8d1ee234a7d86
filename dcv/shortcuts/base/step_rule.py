"""Defines a step rule, which says what a transformer learns on each split without fitting it.

Splits on which a step learns the same, its state, share one real fit of it. Where every split has
its own state, as with a scaler, the rule describes the differences as a linear map of the columns,
which a family may accept. So no family needs to know of any transformer.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.shortcuts.base.costs import Size
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import ParamSpec
from dcv.shortcuts.base.table import Table


class StepInput(NamedTuple):
    """What a step's solver is given: the unfitted step, and all the rows as they reach it."""

    step: Any
    table: Table
    target: Target
    weights: Array | None
    accepted: Variation
    """How much variation between splits the later steps and the family allow for."""
    may_keep_empty: bool
    """Whether the output may keep a column that is zero on the training rows, to no effect."""


class StepSolver:
    """Solves one step on one table. This base class serves a step that learns nothing."""

    def __init__(self, given: StepInput) -> None:
        self.given = given

    def states(self, left_out: IntArray) -> Array:
        """Return what the step learns on each split, shape (n_splits, any width).

        Splits with equal rows must fit alike. A row with NaN has its split refitted.
        """
        return np.zeros((len(left_out), 1))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        """Transform all the rows, for every split that has the same state as the given one.

        That split trains on ``train``, and ``left_out`` has the shape (1, n_left_out).
        """
        step, table, target, *_ = self.given
        return table.through(table.fit(step, train, target.y))


@dataclass(frozen=True, eq=False)
class StepRule:
    """Lets a transformer come before a family's estimator."""

    estimators: Mapping[type, ParamSpec]
    solver: Callable[[StepInput], StepSolver]
    makes: Variation = Variation.NONE
    """The variation by which the solver describes the splits, if what follows accepts it."""
    takes: Variation = Variation.NONE
    """How much variation the solver allows for in its input, and passes on."""
    has_few_states: bool = True
    """Whether many splits fit alike. If not, what the step ``makes`` has to be accepted."""
    takes_weights: bool = False
    reads_target: bool = False
    width: Callable[[Any, int], int] = lambda step, columns: columns
    """Estimates the number of output columns, from the step and the number of input columns."""
    passes: int = 8
    """A real fit takes about as long as this many passes over its input."""
    seconds: Callable[[Size], float] = lambda size: 0.0
    """Estimates the solver's time for each split, where that is more than a pass over its rows."""
