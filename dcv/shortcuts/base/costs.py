"""Rough times that decide whether a family's shortcut is worth taking.

A family turns the ``Size`` of a job into a ``Cost`` by counting calls, passes and products in the
units below. The estimates need only be good to a factor of a few: they change no result.
"""

import math
from dataclasses import dataclass
from typing import Any

# Seconds, on one core.
CALL = 1e-3  # cloning an estimator, its checks of the input, and asking it
ELEMENT = 1.5e-9  # one pass over one number
FLOP = 4e-11  # one operation in a matrix product

N_AUDITED = 3
"""The number of refits in one audit."""
FEWEST_SPLITS = 8
"""With fewer splits, the audit alone would cost as much as the shortcut saves."""
WIDE = 200
"""From so many columns on, an SVM spends nearly all its time on the kernel."""

_LEAST_GAIN = 1.5
_SLOW_FIT_SECONDS = 0.1
_PIECE_SECONDS = 0.1


@dataclass(frozen=True)
class Size:
    """The dimensions of a job, as the final estimator sees it."""

    rows: int
    columns: int
    outputs: int
    """The number of classes, or of columns of a numeric target."""
    left_out: float
    """The mean number of rows that a split does not train on."""
    models: int
    """The number of models that share the solver."""
    density: float = 1.0
    scaled: bool = False
    """Whether each split scales the columns in its own way."""
    combined: bool = False
    """Whether each split has its own linear combinations of the columns."""
    new: int = 0
    """The number of rows of ``X_new`` to predict."""
    estimator: Any = None
    """The first of the models' final estimators."""


@dataclass(frozen=True)
class Cost:
    """Estimated seconds on one core."""

    refit: float
    """One real fit of one model, with its predictions."""
    setup: float
    """Building the solver, for all the models."""
    split: float
    """Answering one split, for all the models. It must be above zero."""
    audit: float | None = None
    """One fit of the family's ``reference``, if that differs from a refit."""

    def seconds(self, n_splits: int) -> float:
        return self.setup + n_splits * self.split

    def pays(self, n_splits: int, n_models: int, slots: int) -> bool:
        """Tell whether the shortcut and its audit would finish well before refits."""
        # Every worker repeats the setup, and the audit starts only after the shortcut.
        shortcut = self.setup + self.split * math.ceil(n_splits / slots)
        audit = (self.audit or self.refit) * math.ceil(N_AUDITED / slots)
        return _LEAST_GAIN * (shortcut + audit) < self.refit * math.ceil(
            n_splits * n_models / slots
        )

    def pays_when_permuted(self, n_splits: int, n_models: int) -> bool:
        """Tell the same for one of many permutations, which fill every slot and share audits."""
        return _LEAST_GAIN * self.seconds(n_splits) < self.refit * n_splits * n_models

    @property
    def is_audit_slow(self) -> bool:
        """Whether several real fits would take longer than the shortcut, so that one must do."""
        return (self.audit or self.refit) > _SLOW_FIT_SECONDS

    @property
    def fewest(self) -> int:
        """The fewest splits that repay a setup of their own, where the steps fit differently."""
        saving = max(self.refit - self.split, self.refit / 10)
        return max(2, math.ceil(_LEAST_GAIN * self.setup / saving))

    @property
    def piece_size(self) -> int:
        """Splits to take at once: a power of two, so that similar rounds share their timings."""
        return 1 << max(0, round(math.log2(_PIECE_SECONDS / self.split)))
