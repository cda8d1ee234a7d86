"""The metrics that ``--scoring`` names."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from dcv.cli.messages import UsageError
from dcv.cli.tables.dataset import TabularData
from dcv.core.errors import suggestion
from dcv.scoring.info import METRICS, named_scorers
from dcv.scoring.metric import Metric


@dataclass(frozen=True)
class Scoring:
    scorers: dict[str, Metric]
    """By name, the main one first."""
    positive: object = None
    """The class that precision, recall and the like are about, if one of them is asked for."""


def choose_scoring(names: list[str], positive: str | None, data: TabularData) -> Scoring:
    """Make the metrics, and tell those that are about one class which is the positive one."""
    classes = data.classes or []
    about_one = (
        [name for name in names if Metric.of(name).info.function] if len(classes) == 2 else []
    )
    if positive is not None and not about_one:
        raise UsageError("--positive needs two classes and a metric of one, such as --scoring f1")
    label = _positive(positive, classes) if about_one else None
    scorers = {n: Metric.of_class(n, label) if n in about_one else Metric.of(n) for n in names}
    for name, metric in scorers.items():
        _check_suits(name, metric.scorer, data)
    return Scoring(scorers, label)


def parse_threshold(typed: str | None) -> str | float | None:
    """Return ``--threshold`` as a number, or as the name of a metric of labels."""
    if typed is None:
        return None
    with suppress(ValueError):
        return float(typed)
    if Metric.of(name := metric_name(typed)).methods != ("predict",):
        raise UsageError(f"no threshold changes {name}; try --threshold f1 or balanced_accuracy")
    return name


def metric_name(name: str) -> str:
    """Return a metric's name in lower case, or refuse it with a suggestion."""
    known = named_scorers()
    if name.lower() not in known:
        meant = next((n for n, info in METRICS.items() if info.abbreviation == name.lower()), name)
        raise UsageError(f"no metric {name!r}; {suggestion(meant, known)}")
    return name.lower()


def _positive(typed: str | None, classes: list[object]) -> object:
    """Return the class that ``--positive`` names, or by default the last."""
    by_text = {str(label): label for label in classes}
    if typed is not None and typed not in by_text:
        raise UsageError(f"no class {typed!r}; {suggestion(typed, by_text)}")
    return classes[-1] if typed is None else by_text[typed]


def _check_suits(name: str, scorer: Any, data: TabularData) -> None:
    """Score the baseline, so that a metric of another task is refused before any real fit."""
    y = data.y.drop_duplicates().to_numpy()[:10_000]
    X = np.zeros((len(y), 1))
    baseline = DummyClassifier() if data.classes else DummyRegressor()
    try:
        with warnings.catch_warnings(action="ignore"):
            scorer(baseline.fit(X, y), X, y)
    except (AttributeError, TypeError, ValueError) as error:
        task = f"{len(y)} classes" if data.classes else "regression"
        instead = Metric.of(name).info.for_many_classes
        hint = f"did you mean {instead!r}?" if instead and data.classes else error
        raise UsageError(f"metric {name!r} does not suit {task}; {hint}") from error
