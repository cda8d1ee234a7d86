"""What a strategy on a worker tells the planner, besides its outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dcv.core.arrays import Array
from dcv.core.notes import Code, Reason
from dcv.core.options import ShortcutLevel
from dcv.fitting.job import PlannerMessage
from dcv.shortcuts.base import NoShortcut


@dataclass(frozen=True)
class NotApplicable(PlannerMessage):
    """Says that a family or a path cannot serve these models, and why."""

    models: tuple[int, ...]
    reason: Reason

    @classmethod
    def of(cls, models: tuple[int, ...], error: Exception) -> Self:
        """Word an exception from a solver. One that is not expected will reach the user."""
        if isinstance(error, NoShortcut):
            return cls(models, error.reason)
        if isinstance(error, np.linalg.LinAlgError):
            return cls(models, Reason(Code.NOT_COVERED, "a matrix is singular or not finite"))
        first_line = str(error).partition("\n")[0]
        return cls(models, Reason(Code.RAISED, f"{type(error).__name__}: {first_line}"))


@dataclass(frozen=True)
class RefitAdvice(PlannerMessage):
    """Says how to refit the splits that a shortcut left unanswered."""

    converges: bool
    """Whether the refits must run to full convergence, to match the splits that were answered."""
    reason: Reason | None
    """Why the steps or the solver refused some splits, if they did."""


class Accuracy(NamedTuple):
    """How close an answer must be to a refit: within ``tolerance * max(scale, |refit|)``."""

    scale: Array
    """The typical size of each output, shape (n_outputs,)."""
    tolerance: float
    level: ShortcutLevel
    classifies: bool
    """Whether ``predict`` gives labels, which must be equal."""

    @property
    def converges(self) -> bool:
        """Whether the refit to compare with is a fully converged one."""
        return self.level == "solver"


@dataclass(frozen=True, eq=False)
class AuditSample(PlannerMessage):
    """A shortcut's answer on one split, for the audit to compare with a refit."""

    model: int
    split: int
    risk: float
    responses: Mapping[str, Array]
    accuracy: Accuracy
    new: Mapping[str, Array] | None
    """The responses on ``X_new``, if any are to be checked."""
