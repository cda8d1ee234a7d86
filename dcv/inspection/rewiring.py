"""Takes columns out of a model by striking them from the lists of its ``ColumnTransformer``."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline

from dcv.boosters.early_stopping import EarlyStopping
from dcv.core.parts import Location, follow, is_from, walk
from dcv.core.rows import names_of_columns
from dcv.inspection.column_sets import count_columns


class Rewired(NamedTuple):
    """A copy of a model that is given all of X, and ignores some columns."""

    estimator: Any
    entry: Location
    """Where its ``ColumnTransformer`` is."""
    unaffected: list[Location]
    """The branches that get the same columns as before, or none."""


def rewired(estimator: Any, X: Any, dropped: Collection[int]) -> Rewired | None:
    """Return None unless X goes straight to a ``ColumnTransformer`` whose lists can be read."""
    if (entry := _entry(estimator)) is None:
        return None
    picker = follow(estimator := clone(estimator), entry)
    labels = {label: at for at, label in enumerate(names_of_columns(X) or [])}
    branches, unaffected = [], []
    for at, (name, step, columns) in enumerate(picker.transformers):
        if (before := _positions(columns, X, labels)) is None:
            return None
        after = [position for position in before if position not in dropped]
        branches.append((name, step, columns if after == before else after))
        if after in (before, []):
            unaffected.append((*entry, "transformers", at))
    # Without a branch of their own, the columns would go to the remainder.
    picker.transformers = [*branches, ("left out", "drop", list(dropped))]
    return Rewired(estimator, entry, unaffected)


def _entry(estimator: Any, location: Location = ()) -> Location | None:
    if type(estimator) is ColumnTransformer:
        return location
    if type(estimator) is Pipeline:
        return _entry(estimator.steps[0][1], (*location, "steps", 0, 1))
    grids = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))
    is_search = grids is not None and is_from(estimator, ("sklearn", "dcv"))
    if isinstance(estimator, EarlyStopping) or (is_search and not _may_rewire(estimator, grids)):
        return _entry(estimator.estimator, (*location, "estimator"))
    return None


def _may_rewire(search: Any, grids: Any) -> bool:
    """Tell whether a candidate may replace a ``ColumnTransformer`` or its lists."""
    params = search.estimator.get_params()
    names = [name for grid in ([grids] if isinstance(grids, Mapping) else grids) for name in grid]
    replaced = (part for name in names for _, part in walk(params.get(name)))
    return any(name.endswith("transformers") for name in names) or any(
        isinstance(part, ColumnTransformer) for part in replaced
    )


def _positions(columns: Any, X: Any, labels: Mapping[Any, int]) -> list[int] | None:
    """Read a branch's columns as scikit-learn does, to which a number is always a position."""
    if isinstance(columns, make_column_selector) and isinstance(X, pd.DataFrame):
        columns = columns(X)
    every = np.arange(count_columns(X))
    if isinstance(columns, slice):
        has_names = isinstance(columns.start, str) or isinstance(columns.stop, str)
        return None if has_names else list(every[columns].tolist())
    if callable(columns):
        return None
    listed: list[Any] = [columns] if isinstance(columns, str | Integral) else list(columns)
    if all(isinstance(column, str) for column in listed):
        return [labels[name] for name in listed] if set(listed) <= labels.keys() else None
    return list(every[listed].tolist())
