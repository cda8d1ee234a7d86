"""Rough times, good to a factor of a few, that decide whether a shortcut is worth taking."""

import math
from dataclasses import dataclass
from typing import Any

# Seconds, on one core.
CALL = 1e-3  # cloning an estimator, its checks of the input, and asking it
ELEMENT = 1.5e-9  # one pass over one number
FLOP = 4e-11  # one operation in a matrix product

N_AUDITED = 3
_DEAR_FIT = 0.1
FEWEST_SPLITS = 8
"""With fewer, the audit alone would eat the gain."""
WIDE = 200
"""From so many columns on, an SVM spends nearly all its time on the kernel."""

_PIECE_SECONDS = 0.1


@dataclass(frozen=True)
class Size:
    """The dimensions of a job. ``left_out`` is a mean over the splits."""

    rows: int
    columns: int
    outputs: int
    left_out: float
    models: int
    density: float = 1.0
    scaled: bool = False
    combined: bool = False
    new: int = 0
    """This is the number of rows of ``X_new`` to predict."""
    estimator: Any = None
    """This is the first of the models' final estimators."""


@dataclass(frozen=True)
class Cost:
    """Seconds for one refit of one model; and, for all the models, the shortcut's two stages."""

    refit: float
    setup: float
    split: float
    audit: float | None = None
    """This is the time of a fit of the audit, if that is no refit."""

    def seconds(self, n_splits: int) -> float:
        return self.setup + n_splits * self.split

    def pays(self, n_splits: int, n_models: int, slots: int) -> bool:
        """Every worker repeats the setup, and the audit starts only after the shortcut."""
        shortcut = self.setup + self.split * math.ceil(n_splits / slots)
        audit = (self.audit or self.refit) * math.ceil(N_AUDITED / slots)
        return 1.5 * (shortcut + audit) < self.refit * math.ceil(n_splits * n_models / slots)

    def pays_when_permuted(self, n_splits: int, n_models: int) -> bool:
        """Permutations are many: they keep every worker busy, and a few audits stand for all."""
        return 1.5 * self.seconds(n_splits) < self.refit * n_splits * n_models

    @property
    def is_audit_dear(self) -> bool:
        """If so, several real fits would take longer than the shortcut, and one must do."""
        return (self.audit or self.refit) > _DEAR_FIT

    @property
    def fewest(self) -> int:
        """Another set-up, for splits on which the steps fit otherwise, pays for so many splits."""
        return max(2, math.ceil(1.5 * self.setup / max(self.refit - self.split, self.refit / 10)))

    @property
    def piece_size(self) -> int:
        """A power of two, so that rounds of nearly one size share a method and its timings."""
        return 1 << max(0, round(math.log2(_PIECE_SECONDS / self.split)))
