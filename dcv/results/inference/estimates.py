"""Formulas that turn an estimate and its standard error into a confidence interval.

``level`` is the confidence level, such as 0.95, and t is Student's quantile at ``(1 + level) / 2``.
"""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.special import stdtr, stdtrit

from dcv.core.arrays import Array, FloatArray, sums_by

N_PARTS = 10
"""The most parts of the data that ``markov_bound`` takes as independent."""
_MOST_INFLUENCES = 500


@dataclass(frozen=True, eq=False)
class StandardError:
    """A standard error, corrected for shared training rows, with its degrees of freedom."""

    value: float
    dof: float
    influence: FloatArray
    """What each unit, or bundle of units, adds to the estimate's error, up to a common factor.

    The shape is (n_bundles,). The cosine of two such vectors is the correlation of their estimates.
    """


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
    se: StandardError | None = None

    def with_notes(self, *notes: str) -> "Estimate":
        return replace(self, notes=(*self.notes, *notes))

    def clipped(self, lowest: float, highest: float) -> "Estimate":
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return replace(self, low=low, high=high)

    def widened_to(self, low: float, high: float) -> "Estimate":
        return replace(self, low=min(self.low, low), high=max(self.high, high))

    def shifted_to(self, value: float) -> "Estimate":
        shift = value - self.value
        return replace(self, value=value, low=self.low + shift, high=self.high + shift)


def bundled(influence: FloatArray) -> FloatArray:
    """Sum the influences of many units into at most 500, nearly keeping their correlations."""
    return sums_by(np.arange(len(influence)) % _MOST_INFLUENCES, influence)


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")


def t_interval(value: float, se: StandardError, level: float) -> Estimate:
    """Return ``value ± t · se``, with the p-value of a two-sided t test against zero."""
    half_width = _t_quantile(level, se.dof) * se.value
    p_value = 2 * stdtr(se.dof, -abs(value) / se.value) if se.value else value == 0
    return Estimate(value, value - half_width, value + half_width, float(p_value), se=se)


def wilson_interval(share: float, trials: float, dof: float, level: float) -> Estimate:
    """Return Wilson's (1927) interval for a proportion, which has a width even at 0 and at 1.

    With p the share and k = t² / trials, it is ``(p + k/2 ± sqrt(k p (1 - p) + k²/4)) / (1 + k)``.
    """
    k = _t_quantile(level, dof) ** 2 / trials
    centre = (share + k / 2) / (1 + k)
    half_width = float(np.sqrt(k * share * (1 - share) + k**2 / 4)) / (1 + k)
    return Estimate(share, min(centre - half_width, share), max(centre + half_width, share))


def asymmetric_interval(
    value: float, se: StandardError, level: float, limits: tuple[float, float]
) -> Estimate:
    """Return an interval that is longer on the side away from the metric's limit.

    A score between 0 and 1 gets Wilson's interval, and one with no lower limit a longer lower tail.
    Any other gets the t interval.
    """
    lowest, highest = limits
    if limits == (0, 1) and (trials := effective_trials(value, se.value)):
        return wilson_interval(value, trials, se.dof, level)
    estimate = t_interval(value, se, level)
    return _with_long_tail(estimate, highest) if lowest == -np.inf else estimate


def markov_bound(loss: float, parts: FloatArray, level: float) -> float:
    """Return a lower confidence bound for a loss, given its values on parts of the data.

    If a share s of the parts lose m or more, the mean loss is at least s · m (Markov's inequality).
    Here m is the median of the losses above zero, so that no outlier moves it, and s is at the
    lower end of its Wilson interval.
    """
    if not np.any(parts > 0):
        return 0.0
    median = min(float(np.quantile(parts[parts > 0], 0.5, method="lower")), loss)
    count = min(len(parts), N_PARTS)  # many splits are seldom independent
    share = min(float(np.mean(parts >= median)), 0.5)
    return median * wilson_interval(share, count, max(count - 1, 1), level).low


def effective_trials(share: float, error: float) -> float | None:
    """Return the binomial sample size with this standard error: ``p (1 - p) / error²``."""
    return share * (1 - share) / error**2 if error and 0 < share < 1 else None


def effective_sample_size(shares: Array) -> float:
    """Return Kish's effective sample size, ``1 / sum(w²)``, for weights w that sum to 1."""
    return 1 / float(shares @ shares)


def _with_long_tail(estimate: Estimate, highest: float) -> Estimate:
    """Lower the interval's lower end by ``h² / (2 · loss)``, where h is its half-width.

    A sample that misses the large errors has both a low loss and a low variance. The term allows
    for that: to second order, it gives the interval on the logarithm of the loss.
    """
    loss, half_width = highest - estimate.value, estimate.value - estimate.low
    return (
        replace(estimate, low=estimate.low - half_width**2 / (2 * loss)) if loss > 0 else estimate
    )


def beyond_rounding(amount: float, scale: float) -> float:
    """Return ``amount``, or zero if it may be rounding error in numbers of the size ``scale``."""
    return float(amount) if abs(amount) > 1e-13 * abs(scale) else 0.0


def _t_quantile(level: float, dof: float) -> float:
    return -float(stdtrit(dof, (1 - level) / 2))


def nadeau_bengio_factor(test_counts: Array, train_sizes: Array) -> float:
    """Return the factor by which a variance grows because the splits share training rows.

    It is ``1 + n_tested / n_train``: the samples whose count is not zero, over the mean training
    size. For J disjoint test sets, that turns ``s² / J`` into Nadeau and Bengio's ``s² (1 / J +
    n_test / n_train)``.
    """
    return float(1 + np.count_nonzero(test_counts) / train_sizes.mean())
