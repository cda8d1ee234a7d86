"""Testing every model against the best, with an allowance for having looked at them all.

The best model was picked by looking at every pair, so the test goes by the smallest p-value that
any pair would show if all the models were equal (Westfall and Young's min-P). That distribution is
simulated from the paired losses of the units. Models that err alike thus count as few.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist, squareform
from scipy.special import betainc

from dcv.core.arrays import FloatArray
from dcv.results.inference.estimates import Estimate, Spread, t_interval
from dcv.results.inference.intervals import IntervalMethod, PooledMethod

_N_DRAWS = 2000
_MOST_MODELS = 1000  # the simulation takes quadratic time; beyond this, Bonferroni's bound serves


def against_best(method: IntervalMethod, best: str, level: float) -> dict[str, Estimate]:
    """Estimate each other model's score less the best's. The intervals hold all at once."""
    others = [model for model in method.contents.records if model != best]
    found = {model: method.difference(model, best, level) for model in others}
    by_units = {model: method.spread_by_units(model, best) for model in others}
    spreads = _combined({model: found[model].spread for model in others}, by_units)
    n_scored = sum(bool(method.scored(model).any()) for model in method.contents.records)
    family = _Family(max(1, math.comb(n_scored, 2)), _smallest_p_values(list(spreads.values())))
    lowest, highest = method.metric.info.limits
    for model, spread in spreads.items():
        value, one = found[model].value, 1 - family.level_of_one(1 - level)
        excused = min(value + _below_guessing(method, model), max(value, 0))
        low, upper = t_interval(value, spread, one).low, t_interval(excused, spread, one)
        found[model] = replace(
            found[model], low=low, high=upper.high, p_value=family.adjusted(upper.p_value)
        ).within(lowest - highest, highest - lowest)
    return found


def _below_guessing(method: IntervalMethod, model: str) -> float:
    """Return how far a pooled score is below chance, which is no evidence against the model.

    Leaving a row out tilts the fit against it, so a model without skill can score near zero.
    """
    target, guess = method.contents.target, method.metric.info.by_guessing
    is_tilted = isinstance(method, PooledMethod) and len(method.contents.splits) > 1
    if not (guess and is_tilted and target.is_single_label):
        return 0.0
    return max(guess(len(target.classes)) - method.score(model, method.scored(model)), 0.0)


def _combined(
    by_splits: dict[str, Spread | None], by_units: dict[str, Spread | None]
) -> dict[str, Spread]:
    """Take the larger of the two variances, with Satterthwaite's degrees of freedom.

    The units cannot show luck that a whole fit shares, such as that of a network's seed. What the
    splits vary beyond them is that luck, and has only the splits' degrees of freedom. A few splits
    can hide it in one pair but hardly in most, so each pair also gets the median excess.
    """
    combined = {model: spread for model, spread in by_splits.items() if spread}
    both = {m: (s, units) for m, s in combined.items() if (units := by_units[m]) and units.error}
    ratios = {model: (splits.error / units.error) ** 2 for model, (splits, units) in both.items()}
    least = float(np.median([max(ratio, 1) for ratio in ratios.values()] or 1))
    for model, (splits, units) in both.items():
        ratio = max(ratios[model], least)
        dof = min(ratio**2 / (1 / units.dof + (ratio - 1) ** 2 / splits.dof), units.dof)
        combined[model] = Spread(units.error * ratio**0.5, dof, units.deviations)
    return combined


@dataclass(frozen=True, eq=False)
class _Family:
    """Turns the p-value or the level of one pair into that of all the pairs, and back."""

    n_pairs: int
    smallest: FloatArray
    """The smallest p-value of each draw, ascending. Without any, Bonferroni's bound is used."""

    def adjusted(self, p_value: float) -> float:
        simulated = (np.sum(self.smallest <= p_value) + 1) / (len(self.smallest) + 1)
        return float(np.clip(simulated, p_value, p_value * self.n_pairs))

    def level_of_one(self, alpha: float) -> float:
        """Return the p-value below which ``adjusted`` is below ``alpha``."""
        rank = math.ceil(alpha * (len(self.smallest) + 1)) - 2
        return float(np.clip(self.smallest[rank] if rank >= 0 else 0, alpha / self.n_pairs, alpha))


def _smallest_p_values(spreads: Sequence[Spread]) -> FloatArray:
    """Simulate the smallest p-value over all the pairs, by a rotation test (Langsrud).

    A pair's t statistic is a function of the angle between its vector of losses and the diagonal.
    If the models are equal, any other direction is as good as the diagonal, so random ones are
    tried. Unlike normal multipliers, this stays right where the units are as few as five.
    """
    if not 2 <= len(spreads) < _MOST_MODELS:
        return np.empty(0)
    # Vectors of different lengths are over different units, and are taken as independent.
    lengths = sorted({len(spread.deviations) for spread in spreads})
    blocks = [[s.deviations for s in spreads if len(s.deviations) == n] for n in lengths]
    points = np.pad(block_diag(*blocks), ((0, 1), (0, 0)))  # the best model is at the origin
    points = points[:, points.any(axis=0)]
    dimensions = points.shape[1] - 1  # deviations sum to zero
    if dimensions < 3:
        return np.empty(0)
    directions = np.random.default_rng(0).normal(size=(points.shape[1], _N_DRAWS))
    directions -= directions.mean(axis=0)
    along = points @ (directions / np.linalg.norm(directions, axis=0))
    distances = squareform(pdist(points))
    distances[distances <= 1e-9 * np.linalg.norm(points, axis=1)] = np.inf  # twins
    cosines = np.zeros(_N_DRAWS)
    for at in range(1, len(points)):
        pairs = np.abs(along[:at] - along[at]) / distances[at, :at, None]
        cosines = np.maximum(cosines, pairs.max(axis=0))
    return np.sort(betainc((dimensions - 1) / 2, 0.5, np.maximum(1 - cosines**2, 0)))
