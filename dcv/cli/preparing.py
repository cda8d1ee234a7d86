"""The steps ahead of a model that turn columns into numbers, fitted anew in each fold.

They are scikit-learn's own, so a saved model needs no code of dcv's.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from dcv.cli.columns import MOST_CATEGORIES, Column, Kind
from dcv.cli.problem import Problem

_MOST_WORDS = 300
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_HARMONICS = 1, 2, 3  # enough to give each day of the week a value of its own


def are_plain_numbers(columns: list[Column]) -> bool:
    return all(column.kind == "number" and not column.has_gaps for column in columns)


def prepared(model: Any, problem: Problem, scaled: bool) -> Any:
    """Plain numbers get no step that they do not need, as it would cost them their shortcuts."""
    if are_plain_numbers(problem.columns):
        return make_pipeline(StandardScaler(), model) if scaled else model
    numbers = [SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)]
    numbers += [StandardScaler()] if scaled else []
    categories = OneHotEncoder(
        max_categories=MOST_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    parts = [
        ("numbers", make_pipeline(*numbers), _named(problem, "number") + _named(problem, "date")),
        ("categories", categories, _named(problem, "category")),
        *_cycles(problem),
        *((f"words{at}", _words(), name) for at, name in enumerate(_named(problem, "text"))),
    ]
    return make_pipeline(ColumnTransformer(parts, sparse_threshold=0), model)


def _named(problem: Problem, kind: Kind) -> list[str]:
    return sorted(column.name for column in problem.columns if column.kind == kind)


def _words() -> Any:
    return TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+", sublinear_tf=True)


def _cycles(problem: Problem) -> Iterator[tuple[str, Any, list[str]]]:
    """A date's place in the year and in the week, and in the day if it has a time, as waves."""
    for at, name in enumerate(_named(problem, "date")):
        has_time = (problem.X[name].dropna() % 1 != 0).any()
        periods = (_YEAR, _WEEK, _DAY) if has_time else (_YEAR, _WEEK)
        rates = np.array([[2 * np.pi * k / days for days in periods for k in _HARMONICS]])
        waves = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True),
            FunctionTransformer(np.dot, kw_args={"b": rates}),
            make_union(FunctionTransformer(np.sin), FunctionTransformer(np.cos)),
        )
        yield f"cycles{at}", waves, [name]
