"""Warns, before any fit, that some of the default models will take long.

The library forecasts time from measured fits, but one forest can take an hour to give the first
measurement. So here the time is estimated from the table's shape, at rates measured on one core of
a server. It is good to about one digit.
"""

import math

import joblib

from dcv.cli.messages import print_warning
from dcv.cli.models import DEFAULT_MODELS
from dcv.cli.splitters import Splitter
from dcv.cli.tables.columns import MOST_CATEGORIES, Column
from dcv.cli.tables.dataset import TabularData
from dcv.core.errors import counted
from dcv.core.options import RunKeywords

_LONG_WAIT = 180.0  # seconds, for one model
# As work for a tree, a prepared column of each kind is worth about this many numbers.
_WIDTHS = {"number": 1, "category": 1, "date": 13, "text": 30}
_SECONDS_PER_FIT = 0.15  # of a forest or of boosting, however small the table
_FOREST_SECONDS = 7e-6  # for each row, level of the trees and column tried
_BOOSTING_SECONDS = 7e-7  # for each row, column and class
_PAIR_SECONDS = 4e-9  # for knn to compare a training row with a test row
_PAIR_COLUMN_SECONDS = 5e-11  # for each column of such a pair
_MOST_COLUMNS_INDEXED = 15  # up to here knn searches a tree instead
_SEARCH_SECONDS = 3e-8  # for each test row, times the root of the training rows
_SEARCH_GROWTH = 1.5  # with each column, so that the tree ends up slower than the pairs


def warn_of_slow_models(
    data: TabularData, splitter: Splitter, pilot: int | None, options: RunKeywords
) -> None:
    n_splits = min(splitter.n_splits, pilot or splitter.n_splits)
    n_cores = min(_n_cores(options), n_splits)
    waits = {
        name: seconds * n_splits / n_cores
        for name, seconds in _seconds_per_split(data, splitter.test_share).items()
    }
    slow = [name for name, wait in waits.items() if wait >= _LONG_WAIT]
    if not slow:
        return
    first, *others = slow
    times = [f"{first} may take {_roughly(waits[first])}"]
    times += [f"{name} {_roughly(waits[name])}" for name in others]
    quick = ",".join(name for name in DEFAULT_MODELS if name not in slow)
    other_way = "" if pilot else ", or measure the time first with --pilot 1"
    print_warning(
        f"{' and '.join(times)} on {counted(n_cores, 'core')}; "
        f"for a quicker answer pass --models {quick}{other_way}"
    )


def _seconds_per_split(data: TabularData, test_share: float) -> dict[str, float]:
    n_tested = test_share * len(data.y)
    n_rows = max(len(data.y) - n_tested, 1)
    width = sum(_WIDTHS[column.kind] for column in data.columns)
    n_classes = len(data.classes or ())
    # A forest gets one-hot columns. They are cheap to split, so they count by their root.
    n_split = sum(_WIDTHS[column.kind] * math.sqrt(_n_one_hot(column)) for column in data.columns)
    n_tried = math.sqrt(n_split) if n_classes else n_split
    n_prepared = sum(_WIDTHS[column.kind] * _n_one_hot(column) for column in data.columns)
    n_boosted = n_classes if n_classes > 2 else 1
    if n_prepared <= _MOST_COLUMNS_INDEXED:
        search = _SEARCH_SECONDS * math.sqrt(n_rows) * _SEARCH_GROWTH**width
    else:
        search = (_PAIR_SECONDS + _PAIR_COLUMN_SECONDS * n_prepared) * n_rows
    return {
        "forest": _SECONDS_PER_FIT + _FOREST_SECONDS * n_rows * math.log2(n_rows) * n_tried,
        "knn": search * n_tested,
        "boosting": (_SECONDS_PER_FIT + _BOOSTING_SECONDS * n_rows * width) * n_boosted,
    }


def _n_one_hot(column: Column) -> int:
    """Count the columns that a category becomes. Any other kind counts as one."""
    return min(len(column.categories), MOST_CATEGORIES) or 1


def _n_cores(options: RunKeywords) -> int:
    """Count the local cores. A cluster's size is not known yet, so it counts as one."""
    if options.get("client") is not None:
        return 1
    return int(min(joblib.effective_n_jobs(options.get("n_jobs") or -1), joblib.cpu_count()))


def _roughly(seconds: float) -> str:
    """Give one digit, since the estimate deserves no more."""
    unit, length = ("hours", 3600) if seconds >= 7200 else ("minutes", 60)
    return f"about {float(f'{seconds / length:.0e}'):,.0f} {unit}"
