"""Defines what a step rule must provide."""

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
    step: Any
    table: Table
    target: Target
    weights: Array | None
    accepted: Variation
    """What follows the step can account for this much variation between splits."""
    may_keep_empty: bool
    """If so, a column of the output that is zero on the training rows changes nothing."""


class StepSolver:
    """Stands for one step on one table. As it is, it serves a step that learns nothing."""

    def __init__(self, given: StepInput) -> None:
        self.given = given

    def states(self, left_out: IntArray) -> Array:
        """Return a row of numbers for each split: equal where the step fits alike, or else NaN."""
        return np.zeros((len(left_out), 1))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        """Transform all the rows, for every split that has the state of this one."""
        step, table, target, *_ = self.given
        return table.through(table.fit(step, train, target.y))


@dataclass(frozen=True, eq=False)
class StepRule:
    """Says what a transformer does on each split."""

    estimators: Mapping[type, ParamSpec]
    solver: Callable[[StepInput], StepSolver]
    makes: Variation = Variation.NONE
    """The solver describes the splits by this much variation, if what follows accepts it."""
    takes: Variation = Variation.NONE
    """The solver passes on this much variation in its input."""
    has_few_states: bool = True
    """If not, the step is covered only where what it ``makes`` is accepted."""
    takes_weights: bool = False
    reads_target: bool = False
    width: Callable[[Any, int], int] = lambda step, columns: columns
    """This estimates the number of output columns."""
    passes: int = 8
    """A real fit takes about as long as this many passes over its input."""
    seconds: Callable[[Size], float] = lambda size: 0.0
    """This estimates any heavy work that the solver does for each split."""
