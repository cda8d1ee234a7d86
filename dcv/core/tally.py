"""A running average over the folds' predictions for the same rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dcv.core.arrays import Array, FloatArray


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums and counts. The rounding error is carried along, so arrival order does not show."""

    total: FloatArray
    error: FloatArray
    count: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """The tally of one array, in which NaN is no observation."""
        present = ~np.isnan(values)
        total = np.where(present, values, 0).astype(np.float64)
        return cls(total, np.zeros_like(total), present.astype(np.int32))

    def __add__(self, other: "Tally") -> "Tally":
        total = self.total + other.total
        with np.errstate(invalid="ignore"):
            share = total - self.total  # Knuth's two-sum
            lost = (self.total - (total - share)) + (other.total - share)
        error = self.error + other.error + np.where(np.isfinite(total), lost, 0)
        return Tally(total, error, self.count + other.count)

    @property
    def mean(self) -> FloatArray:
        with np.errstate(invalid="ignore"):
            mean: FloatArray = (self.total + self.error) / self.count
        return mean
