"""The steps that turn a table's numbers, dates, categories and text into a model's features.

They are the first steps of a pipeline, so each split fits them on its own training rows. Only
scikit-learn's classes are used, most of which the shortcuts know.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from dcv.cli.splitters import Splitter
from dcv.cli.tables.columns import MOST_CATEGORIES, Kind, are_plain_numbers
from dcv.cli.tables.dataset import TabularData
from dcv.core.arrays import FloatArray

_MOST_WORDS = 300
_FEWEST_VALUES, _LEAST_SHARE = 30, 0.001  # of a column's rows, for every random split to have some
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_HARMONICS = 3  # enough to give each day of the week a value of its own
_ROWS_PER_WAVE = 10


def prepared(model: Any, data: TabularData, splitter: Splitter, scaled: bool) -> Any:
    """Put before a model the steps that its columns need. Plain numbers need at most a scaler."""
    if are_plain_numbers(data.columns):
        return make_pipeline(StandardScaler(), model) if scaled else model
    numbers = [_imputer(), StandardScaler()] if scaled else [_imputer()]
    categories = OneHotEncoder(
        max_categories=MOST_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    parts = [
        ("numbers", make_pipeline(*numbers), _names_of(data, "number") + _names_of(data, "date")),
        ("categories", categories, _names_of(data, "category")),
    ]
    return make_pipeline(_with_cycles_and_words(parts, data, splitter), model)


def prepared_for_boosting(model: Any, data: TabularData, splitter: Splitter) -> Any:
    """Prepare the columns for HistGradientBoosting, which takes categories and gaps as they are.

    A category that it was not trained on counts as a gap.
    """
    if are_plain_numbers(data.columns):
        return model
    categories, numbers = (
        _names_of(data, "category"),
        _names_of(data, "number") + _names_of(data, "date"),
    )
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    if any(len(column.categories) > model.max_bins for column in data.columns):
        codes.set_params(max_categories=model.max_bins)  # only then, since counting is slow
    filled = [name for name in numbers if _may_be_all_gaps(data.X[name], data, splitter)]
    parts = [
        ("categories", codes, categories),
        ("numbers", "passthrough", sorted(set(numbers) - set(filled))),
        ("filled", _imputer(), filled),
    ]
    model.set_params(categorical_features=list(range(len(categories))) or None)
    return make_pipeline(_with_cycles_and_words(parts, data, splitter), model)


def _may_be_all_gaps(values: pd.Series, data: TabularData, splitter: Splitter) -> bool:
    """Tell whether a training set might have no value of a column, at which boosting fails."""
    if splitter.first_training is not None or data.groups is not None:
        return bool(values.hasnans)
    # The limits are for training on half of the rows, and a shuffle may train on fewer.
    n_values = values.count() * min(2 * (1 - splitter.test_share), 1)
    return bool(n_values < max(_FEWEST_VALUES, _LEAST_SHARE * len(values)))


def _imputer() -> Any:
    return SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)


def _with_cycles_and_words(
    parts: Sequence[tuple[str, Any, Any]], data: TabularData, splitter: Splitter
) -> Any:
    """Return a ColumnTransformer of these parts, and of those for dates and text."""
    words = [(f"words{at}", _words(), name) for at, name in enumerate(_names_of(data, "text"))]
    return ColumnTransformer([*parts, *_cycles(data, splitter), *words], sparse_threshold=0)


def _names_of(data: TabularData, kind: Kind) -> list[str]:
    return sorted(column.name for column in data.columns if column.kind == kind)


def _words() -> Any:
    return TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+", sublinear_tf=True)


def _cycles(data: TabularData, splitter: Splitter) -> Iterator[tuple[str, Any, list[str]]]:
    """Encode a date's place in the year, week and day as sines and cosines.

    In a backtest the earliest training set decides which cycles are used.
    """
    rows = slice(None) if splitter.first_training is None else splitter.first_training
    for at, name in enumerate(_names_of(data, "date")):
        if not (frequencies := _frequencies(data.X[name].iloc[rows].dropna().to_numpy())):
            continue
        rates = np.array([[2 * np.pi * k / days for k, days in frequencies]])
        waves = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True),
            FunctionTransformer(np.dot, kw_args={"b": rates}),
            make_union(FunctionTransformer(np.sin), FunctionTransformer(np.cos)),
        )
        yield f"cycles{at}", waves, [name]


def _frequencies(days: FloatArray) -> list[tuple[int, float]]:
    """List the waves that these dates can determine, as (harmonic, length of the cycle in days).

    Over part of a cycle its waves are nearly collinear, and a linear model that is fitted to them
    predicts wildly for the rest of it. So the dates must span the cycle, and be finely spaced.
    """
    if len(moments := np.unique(days)) < 2:
        return []
    step = np.diff(moments).min()
    harmonics = {
        _YEAR: min(_HARMONICS, int(1.05 * _YEAR / (2 * step))),  # two for quarters, none for years
        _WEEK: _HARMONICS if step < 28 else 0,
        _DAY: _HARMONICS if np.ptp(moments % 1) > 1 / 23 else 0,  # more than daylight saving
    }
    return [
        (k, cycle)
        for cycle, n in harmonics.items()
        if np.ptp(moments) + step >= 0.95 * cycle and len(days) >= 2 * n * _ROWS_PER_WAVE
        for k in range(1, n + 1)
    ]
