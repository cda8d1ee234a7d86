"""The arithmetic of confidence intervals."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dcv.core.arrays import FloatArray


@dataclass(frozen=True)
class Estimate:
    """A score, or a difference of two. What could not be estimated is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    """Two-sided, against a true value of zero."""
    method: str = ""
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Estimate":
        return replace(self, notes=(*self.notes, *notes))

    def within(self, lowest: float, highest: float) -> "Estimate":
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return replace(self, low=low, high=high)

    def moved_to(self, value: float) -> "Estimate":
        shift = value - self.value
        return replace(self, value=value, low=self.low + shift, high=self.high + shift)


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def student(value: float, error: float, dof: int, level: float) -> Estimate:
    """From a standard error with ``dof`` degrees of freedom."""
    reach = _t_quantile(level, dof) * error
    p_value = 2 * stdtr(dof, -abs(value) / error) if error else value == 0
    return Estimate(value, value - reach, value + reach, float(p_value))


def wilson(share: float, trials: float, dof: int, level: float) -> Estimate:
    """For a proportion. Unlike ``student``, it has a width at 0 and at 1."""
    prior = _t_quantile(level, dof) ** 2 / trials
    centre = (share + prior / 2) / (1 + prior)
    reach = float(np.sqrt(prior * share * (1 - share) + prior**2 / 4)) / (1 + prior)
    return Estimate(share, min(centre - reach, share), max(centre + reach, share))


def percentile(
    value: float, resampled: FloatArray, stretch: float, dof: int, level: float
) -> Estimate:
    """The bootstrap's percentiles, moved away from ``value`` by ``stretch`` and by t over z."""
    # Further out, too few resamples are left to place a percentile.
    z = min(float(ndtri((1 + level) / 2)), 2.5)
    reaches = np.quantile(resampled, ndtr([-z, z])) - value
    below, above = (reaches * stretch * _t_quantile(level, dof) / z).tolist()
    return Estimate(value, value + min(below, 0), value + max(above, 0))


def spread(values: FloatArray, scale: float) -> float:
    """The standard deviation, or zero if it is only the rounding of numbers of this size."""
    deviation = float(values.std(ddof=1))
    return deviation if deviation > 1e-13 * scale else 0.0


def _t_quantile(level: float, dof: int) -> float:
    return -float(stdtrit(dof, (1 - level) / 2))
