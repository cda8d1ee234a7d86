"""The steps ahead of a model that turn columns into numbers, fitted anew in each fold.

They are scikit-learn's own, so a saved model needs no code of dcv's.
"""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

from dcv.cli.columns import MOST_CATEGORIES, Column, Kind
from dcv.cli.problem import Problem

_MOST_WORDS = 300
# A cycle's length in days, and how many parts it has.
_YEAR, _WEEK, _DAY = (365.2425, 12), (7.0, 7), (1.0, 8)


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


def _cycles(problem: Problem) -> list[tuple[str, Any, list[str]]]:
    """A date's place in the year and in the week, and in the day if it has a time."""
    parts = []
    for at, name in enumerate(_named(problem, "date")):
        has_time = (problem.X[name].dropna() % 1 != 0).any()
        for days, n_parts in (_YEAR, _WEEK, _DAY) if has_time else (_YEAR, _WEEK):
            knots = np.linspace(0, days, n_parts + 1)[:, np.newaxis]
            spline = SplineTransformer(
                degree=1, knots=knots, extrapolation="periodic", handle_missing="zeros"
            )
            parts.append((f"date{at}_in_{n_parts}", spline, [name]))
    return parts
