"""Forecasts what a model's fits will cost, from those that have been measured.

A model's training sets are about equally large, so the forecast is the mean cost of its measured
fits times the number of fits. It is too high for a shortcut, which does most of its work once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike


class Forecast:
    """Collects the measured costs of fits by model, all in one unit such as seconds or bytes."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, float] = defaultdict(float)
        self._counts: Counter[Hashable] = Counter()

    def add(self, model: Hashable, costs: ArrayLike) -> None:
        """Record the cost of one fit of a model, or an array with the costs of several."""
        self._sums[model] += float(np.sum(costs))
        self._counts[model] += np.size(costs)

    def has_measured(self, model: Hashable) -> bool:
        return self._counts[model] > 0

    @property
    def spent(self) -> float:
        """The total cost of the measured fits."""
        return sum(self._sums.values())

    @property
    def mean(self) -> float:
        """The mean cost of the measured fits of all the models. There must be at least one."""
        return self.spent / self._counts.total()

    def cost(self, model: Hashable, n_fits: int, default: float = math.nan) -> float:
        """Forecast the cost of ``n_fits`` fits. If none was measured, each costs ``default``."""
        each = self._sums[model] / self._counts[model] if self.has_measured(model) else default
        return each * n_fits
