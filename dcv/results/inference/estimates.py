"""The arithmetic of confidence intervals."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.special import stdtr, stdtrit

from dcv.core.arrays import Array, FloatArray, sums_by

N_PARTS = 10
_MOST_DEVIATIONS = 500


@dataclass(frozen=True, eq=False)
class Spread:
    """Holds a standard error, corrected for shared training rows, and its degrees of freedom."""

    error: float
    dof: float
    deviations: FloatArray
    """What each unit, or bundle of units, adds to the estimate's error, on any scale. The angle
    between two such vectors tells how two estimates are correlated."""


@dataclass(frozen=True)
class Estimate:
    """Holds a score, or a difference of two, with its interval. What is unknown is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    """Two-sided, against a true value of zero."""
    method: str = ""
    notes: tuple[str, ...] = ()
    spread: Spread | None = None

    def noting(self, *notes: str) -> "Estimate":
        return replace(self, notes=(*self.notes, *notes))

    def within(self, lowest: float, highest: float) -> "Estimate":
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return replace(self, low=low, high=high)

    def including(self, low: float, high: float) -> "Estimate":
        return replace(self, low=min(self.low, low), high=max(self.high, high))

    def moved_to(self, value: float) -> "Estimate":
        shift = value - self.value
        return replace(self, value=value, low=self.low + shift, high=self.high + shift)


def folded(deviations: FloatArray) -> FloatArray:
    """Sum the deviations of many units into a few hundred, which keeps the angles between them."""
    return sums_by(np.arange(len(deviations)) % _MOST_DEVIATIONS, deviations)


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def t_interval(value: float, spread: Spread, level: float) -> Estimate:
    """Build Student's interval, and test it against zero."""
    reach = _t_quantile(level, spread.dof) * spread.error
    p_value = 2 * stdtr(spread.dof, -abs(value) / spread.error) if spread.error else value == 0
    return Estimate(value, value - reach, value + reach, float(p_value), spread=spread)


def wilson_interval(share: float, trials: float, dof: float, level: float) -> Estimate:
    """Build Wilson's interval for a proportion, which has a width even at 0 and at 1."""
    prior = _t_quantile(level, dof) ** 2 / trials
    centre = (share + prior / 2) / (1 + prior)
    reach = float(np.sqrt(prior * share * (1 - share) + prior**2 / 4)) / (1 + prior)
    return Estimate(share, min(centre - reach, share), max(centre + reach, share))


def skewed_interval(
    value: float, spread: Spread, level: float, limits: tuple[float, float]
) -> Estimate:
    """Build an interval that leans away from the limits of the metric, as its errors do."""
    lowest, highest = limits
    if limits == (0, 1) and (trials := trials_of(value, spread.error)):
        return wilson_interval(value, trials, spread.dof, level)
    estimate = t_interval(value, spread, level)
    return _with_long_tail(estimate, highest) if lowest == -np.inf else estimate


def least_loss(loss: float, parts: FloatArray, level: float) -> float:
    """Return a lower bound for a loss, given its values on parts of the data.

    If a share s of the parts lose m or more, the mean loss is at least s · m (Markov's inequality).
    Here m is the median of the losses above zero, so that no outlier moves it, and s is at the
    lower end of its interval.
    """
    if not np.any(parts > 0):
        return 0.0
    median = min(float(np.quantile(parts[parts > 0], 0.5, method="lower")), loss)
    count = min(len(parts), N_PARTS)  # many splits are seldom independent
    share = min(float(np.mean(parts >= median)), 0.5)
    return median * wilson_interval(share, count, max(count - 1, 1), level).low


def trials_of(share: float, error: float) -> float | None:
    """Count the independent trials that would leave a proportion this uncertain."""
    return share * (1 - share) / error**2 if error and 0 < share < 1 else None


def effective_count(shares: Array) -> float:
    """Count the equal units that tell as much as units with these unequal shares."""
    return 1 / float(shares @ shares)


def _with_long_tail(estimate: Estimate, highest: float) -> Estimate:
    """Lengthen the tail of a loss, which looks the more certain the luckier the sample was.

    The lower end goes where it would be on the log scale of the loss, to second order.
    """
    loss, reach = highest - estimate.value, estimate.value - estimate.low
    return replace(estimate, low=estimate.low - reach**2 / (2 * loss)) if loss > 0 else estimate


def beyond_rounding(amount: float, scale: float) -> float:
    """Return the amount, or zero if it may be rounding error in a sum of this size."""
    return float(amount) if abs(amount) > 1e-13 * abs(scale) else 0.0


def _t_quantile(level: float, dof: float) -> float:
    return -float(stdtrit(dof, (1 - level) / 2))
