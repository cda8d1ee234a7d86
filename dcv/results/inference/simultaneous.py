"""Tests every model against the best, controlling the family-wise error rate.

The best model was picked by looking at every pair. So a pair's p-value is compared with the
smallest that any pair would show if all the models were equal: the min-P method of Westfall and
Young (1993). That distribution is simulated from the units' influences, so models whose errors are
correlated cost less power than under Bonferroni's bound.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist, squareform
from scipy.special import betainc

from dcv.core.arrays import FloatArray
from dcv.results.inference.estimates import Estimate, StandardError, t_interval
from dcv.results.inference.intervals import IntervalMethod, PooledMethod

_N_DRAWS = 2000
_MOST_MODELS = 1000  # the simulation takes quadratic time; beyond this, Bonferroni's bound serves


def against_best(method: IntervalMethod, best: str, level: float) -> dict[str, Estimate]:
    """Estimate each other model's score less the best's, with simultaneous intervals."""
    others = [model for model in method.contents.records if model != best]
    found = {model: method.difference(model, best, level) for model in others}
    by_units = {model: method.error_by_units(model, best) for model in others}
    errors = _larger_errors({model: found[model].se for model in others}, by_units)
    n_scored = sum(bool(method.scored(model).any()) for model in method.contents.records)
    min_p = _MinP(max(1, math.comb(n_scored, 2)), _smallest_p_values(list(errors.values())))
    pair_level = 1 - min_p.alpha_per_pair(1 - level)
    lowest, highest = method.metric.info.limits
    for model, se in errors.items():
        value = found[model].value
        # Where leave-out bias may have lowered the model's score, it gets the benefit of the doubt.
        highest_value = min(value + _below_guessing(method, model), max(value, 0))
        low = t_interval(value, se, pair_level).low
        upper = t_interval(highest_value, se, pair_level)
        found[model] = replace(
            found[model], low=low, high=upper.high, p_value=min_p.adjusted(upper.p_value)
        ).clipped(lowest - highest, highest - lowest)
    return found


def _below_guessing(method: IntervalMethod, model: str) -> float:
    """Return how far a pooled score is below that of guessing, or zero.

    Leaving a row out makes its class rarer in training, so a model without skill can score near
    zero. That part of a difference is no evidence against the model.
    """
    target, guess = method.contents.target, method.metric.info.by_guessing
    is_biased_down = isinstance(method, PooledMethod) and len(method.contents.splits) > 1
    if not (guess and is_biased_down and target.is_single_label):
        return 0.0
    return max(guess(len(target.classes)) - method.score(model, method.scored(model)), 0.0)


def _larger_errors(
    by_splits: dict[str, StandardError | None], by_units: dict[str, StandardError | None]
) -> dict[str, StandardError]:
    """Take the larger of each pair's two variances, with Satterthwaite's degrees of freedom.

    The units cannot show noise that a whole fit shares, such as that of a network's seed. The
    excess of the splits' variance over theirs estimates that noise, on only the splits' degrees of
    freedom. A few splits can miss it in one pair but hardly in most, so every pair gets at least
    the median ratio of the two variances.
    """
    combined = {model: se for model, se in by_splits.items() if se}
    both = {m: (s, units) for m, s in combined.items() if (units := by_units[m]) and units.value}
    ratios = {model: (splits.value / units.value) ** 2 for model, (splits, units) in both.items()}
    least = float(np.median([max(ratio, 1) for ratio in ratios.values()] or 1))
    for model, (splits, units) in both.items():
        ratio = max(ratios[model], least)
        dof = min(ratio**2 / (1 / units.dof + (ratio - 1) ** 2 / splits.dof), units.dof)
        combined[model] = StandardError(units.value * ratio**0.5, dof, units.influence)
    return combined


@dataclass(frozen=True, eq=False)
class _MinP:
    """The null distribution of the smallest p-value among all the pairs."""

    n_pairs: int
    smallest: FloatArray
    """Simulated values, ascending, shape (n_draws,). If it is empty, Bonferroni's bound is used."""

    def adjusted(self, p_value: float) -> float:
        """Return the share of draws at or below a p-value, kept between it and Bonferroni's."""
        simulated = (np.sum(self.smallest <= p_value) + 1) / (len(self.smallest) + 1)
        return float(np.clip(simulated, p_value, p_value * self.n_pairs))

    def alpha_per_pair(self, alpha: float) -> float:
        """Return the p-value below which ``adjusted`` is below ``alpha``."""
        rank = math.ceil(alpha * (len(self.smallest) + 1)) - 2
        return float(np.clip(self.smallest[rank] if rank >= 0 else 0, alpha / self.n_pairs, alpha))


def _smallest_p_values(errors: Sequence[StandardError]) -> FloatArray:
    """Simulate the smallest p-value over all the pairs, by a rotation test (Langsrud).

    A pair's t statistic is a function of the angle between its vector of paired losses and the
    vector of ones. If the models are equal, a uniformly random direction gives angles of the same
    distribution, so such directions are drawn. The squared cosine has a beta distribution, which
    gives the p-value. Unlike a multiplier bootstrap, this holds for as few as five units.
    """
    if not 2 <= len(errors) < _MOST_MODELS:
        return np.empty(0)
    # Vectors of different lengths are over different units, and are taken as independent.
    lengths = sorted({len(se.influence) for se in errors})
    blocks = [[s.influence for s in errors if len(s.influence) == n] for n in lengths]
    points = np.pad(block_diag(*blocks), ((0, 1), (0, 0)))  # the best model is at the origin
    points = points[:, points.any(axis=0)]
    dimensions = points.shape[1] - 1  # the influences sum to zero
    if dimensions < 3:
        return np.empty(0)
    directions = np.random.default_rng(0).normal(size=(points.shape[1], _N_DRAWS))
    directions -= directions.mean(axis=0)
    along = points @ (directions / np.linalg.norm(directions, axis=0))
    distances = squareform(pdist(points))
    distances[distances <= 1e-9 * np.linalg.norm(points, axis=1)] = np.inf  # identical models
    cosines = np.zeros(_N_DRAWS)
    for at in range(1, len(points)):
        pairs = np.abs(along[:at] - along[at]) / distances[at, :at, None]
        cosines = np.maximum(cosines, pairs.max(axis=0))
    return np.sort(betainc((dimensions - 1) / 2, 0.5, np.maximum(1 - cosines**2, 0)))
