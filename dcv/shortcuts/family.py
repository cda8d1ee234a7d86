"""What a family of models must provide to have a shortcut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from dcv.core.arrays import IntArray
from dcv.shortcuts.answers import Answer
from dcv.shortcuts.costs import Cost, Size
from dcv.shortcuts.parameters import Understood
from dcv.shortcuts.problem import Problem


class Solver(Protocol):
    """What is worked out from all the rows. Threads share it, so answering changes nothing."""

    def block_size(self, n_left_out: int) -> int:
        """How many splits to answer at once, if each leaves out so many rows."""

    def answer(self, left_out: IntArray) -> Sequence[Answer]:
        """For each estimator, its responses on the (splits, rows) that it was not trained on."""


@dataclass(frozen=True, eq=False)
class Family:
    """Estimators that share a piece of mathematics."""

    name: str
    """How the shortcut is described in ``result.work``."""
    estimators: Mapping[type, Understood]
    solver: Callable[[Problem], Solver]
    cost: Callable[[Size], Cost]
    varies: str | None = None
    """A parameter in which models may differ and still share one solver."""
    converged: Mapping[str, Any] | None = None
    """For an iterative model, the parameters with which a refit converges fully."""
    reads_features: bool = True
    takes_scaler: bool = True
