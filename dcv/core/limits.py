"""States the largest job that dcv takes, and refuses a larger one before it fills the memory."""

import math
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from sklearn.model_selection import ParameterGrid


class Limit(Enum):
    """The limits on a job's size. Each has a maximum, the name of what it counts, and advice."""

    SPLITS = 10_000_000, "splits", "Use fewer, such as a sample from ShuffleSplit."
    CHUNKED_SPLITS = 200_000_000, "splits of data on a cluster", "Use a sample of the rows."
    UNCOUNTED_SPLITS = (
        200_000,
        "splits from a generator",
        "Pass the splitter itself or a list, which can be counted beforehand.",
    )
    SPLIT_ROWS = 2_000_000_000, "row numbers in the splits", "Use fewer splits, or k-fold."
    CANDIDATES = 100_000, "candidates", "Use fewer, or draw a sample as RandomizedSearchCV does."
    SUBSETS = 200_000, "subsets of the columns to fit", "Take fewer steps, or use RFECV."
    PERMUTATIONS = 10_000_000, "permutations", "Use fewer."
    PREDICTIONS = (
        250_000_000,
        "predicted values (test rows times columns, repeats and classes)",
        "Name fewer columns, or sets of them, or use fewer repeats.",
    )
    DROPPED_COLUMNS = (
        25_000_000,
        "columns in all the models that lack some",
        "Name fewer columns to drop, or sets of them.",
    )
    FITS = 1_000_000_000, "fits (models times splits)", "Use fewer models or fewer splits."

    def __init__(self, most: int, noun: str, advice: str) -> None:
        self.most, self._noun, self._advice = most, noun, advice

    def check(self, count: int, *, is_exact: bool = True) -> None:
        """Raise a ValueError if the count, which may be a lower bound, is past the limit."""
        if count > self.most:
            shown = f"{count:,}" if count < 10**30 else f"about 10^{math.log10(count):.0f}"
            raise ValueError(
                f"This call has {'' if is_exact else 'at least '}{shown} {self._noun}, and the "
                f"limit is {self.most:,}. {self._advice}"
            )


def grid_points(param_grid: Any) -> list[dict[str, Any]]:
    """List the combinations of a parameter grid, unless there are too many."""
    grid = ParameterGrid(param_grid)
    Limit.CANDIDATES.check(_size(grid.param_grid))
    return list(grid)


def check_search(search: Any) -> None:
    """Raise a ValueError if this is a grid or randomized search with too many candidates."""
    if not hasattr(search, "cv"):
        return
    # The search has the better message for a malformed grid.
    with suppress(TypeError, AttributeError):
        if hasattr(search, "param_grid"):
            Limit.CANDIDATES.check(_size(search.param_grid))
        elif hasattr(search, "param_distributions"):
            Limit.CANDIDATES.check(min(search.n_iter, _size(search.param_distributions)))


def _size(grids: Any) -> Any:
    """Count the combinations; a distribution has infinitely many. ParameterGrid's len overflows."""
    return sum(
        math.prod(math.inf if hasattr(values, "rvs") else len(values) for values in grid.values())
        for grid in ([grids] if isinstance(grids, Mapping) else grids)
    )
