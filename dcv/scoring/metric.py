"""From a user's ``scoring`` argument to metrics that know what they need of a model."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.pipeline import Pipeline

from dcv.core.errors import check_choice
from dcv.core.model import RESPONSE_METHODS, Params
from dcv.scoring import one_class

_REPLAYABLE = (*RESPONSE_METHODS, "predict_log_proba")
_STANDARD_SCORE = {
    ClassifierMixin.score: "accuracy",
    DummyClassifier.score: "accuracy",
    KNeighborsClassifier.score: "accuracy",
    RadiusNeighborsClassifier.score: "accuracy",
    RegressorMixin.score: "r2",
    DummyRegressor.score: "r2",
}


class NotPerSplit:
    """A ``scoring`` value that stands for no score of a single split."""


@dataclass(frozen=True)
class AbsentScorer:
    """Stands for a user's scorer in a result from a store, which holds no code."""

    fingerprint: str
    methods: tuple[str, ...]
    """As ``Metric.methods`` were while the code was there."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("A store does not hold the code of a scorer; pass the scorer again.")


@dataclass(frozen=True, eq=False)
class Metric:
    """A scorer under the name that its column carries."""

    name: str
    scorer: Callable[..., Any]
    standard: str | None = None
    """scikit-learn's name for this scorer, if it is one of the named ones; see ``one_class``."""
    methods: tuple[str, ...] = ()
    """The responses it can be computed from, preferred first; none if it needs the model."""
    params: Params = field(default_factory=Params)
    is_pooled: bool = False
    """Whether test rows are scored all together, on the driver, and not split by split."""

    @classmethod
    def of(cls, scoring: Any, name: str | None = None) -> "Metric":
        """From a scorer, its name, or None for each model's own ``score`` method."""
        if scoring is None:
            return cls(name or "score", _own_score)
        if isinstance(scoring, Metric):
            return replace(scoring, name=name or scoring.name)
        if isinstance(scoring, str):
            check_choice("scoring", scoring, _named_scorers())
            return replace(_named_metric(scoring), name=name or scoring)
        _check_is_scorer(scoring)
        if type(scoring) is not type(_named_scorers()["accuracy"]):
            return cls(name or "score", scoring)
        standard = _standard_name(scoring) or one_class.standard_name_of(scoring)
        name = name or one_class.column_name(standard) or "score"
        return cls(name, scoring, standard, _methods_asked_by(scoring))

    @classmethod
    def of_class(cls, name: str, positive: object) -> "Metric":
        """A named metric such as ``f1``, about the class ``positive``."""
        named = cls.of(name)
        if positive == 1:
            return named
        standard = one_class.standard_name(name, positive)
        return replace(named, scorer=one_class.scorer_of(name, positive), standard=standard)

    @property
    def needs_model(self) -> bool:
        return not self.methods

    @property
    def is_own_score(self) -> bool:
        return self.scorer is _own_score

    @property
    def lacks_code(self) -> bool:
        """Whether it would work from predictions, had it not come from a store."""
        return isinstance(self.scorer, AbsentScorer) and bool(self.scorer.methods)

    def for_estimator(self, estimator: Any) -> "Metric":
        """An equivalent that works from predictions, if the model's ``score`` is a usual one."""
        standard = standard_score_of(estimator) if self.is_own_score else None
        if standard is None or self.params.fixed or set(self.params.per_row) - {"sample_weight"}:
            return self
        return replace(_named_metric(standard), name=self.name, params=self.params)

    def method_among(self, available: Callable[[str], bool]) -> str | None:
        return next(filter(available, self.methods), None)


def parse_scoring(scoring: Any) -> tuple[Metric, ...]:
    """One metric or several, in any of the forms that scikit-learn takes."""
    if isinstance(scoring, Mapping):
        metrics = [Metric.of(scorer, name) for name, scorer in scoring.items()]
    elif isinstance(scoring, list | tuple | set):
        entries = sorted(scoring) if isinstance(scoring, set) else scoring
        metrics = [Metric.of(entry) for entry in entries]
    else:
        metrics = [Metric.of(scoring)]
    names = [metric.name for metric in metrics]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"scoring needs at least one metric, each with its own name; got {names}. "
            "Name them with a dict: {name: scorer}."
        )
    return tuple(metrics)


def score_method_of(estimator: Any) -> Any:
    """The function that ends up computing ``estimator.score``."""
    while type(estimator) is Pipeline and estimator.steps:
        estimator = estimator.steps[-1][1]
    return getattr(getattr(estimator, "score", None), "__func__", None)


def standard_score_of(estimator: Any) -> str | None:
    return _STANDARD_SCORE.get(score_method_of(estimator))


def _own_score(estimator: Any, *data: Any, **params: Any) -> Any:
    return estimator.score(*data, **params)


def _check_is_scorer(scoring: Any) -> None:
    if isinstance(scoring, NotPerSplit):
        raise ValueError(
            f"scoring={scoring!r} is for searches and permutation tests. For a pooled score of "
            "anything else, give the metric itself to dcv.evaluate(...).pooled()."
        )
    if not callable(scoring):
        raise TypeError(
            f"scoring must be a name, a scorer, or a list or dict of them; got {scoring!r}."
        )
    module = getattr(scoring, "__module__", None) or ""
    if module.startswith("sklearn.metrics.") and hasattr(scoring, "__name__"):
        raise ValueError(
            f"scoring value {scoring.__name__} looks like it is a metric function rather than a "
            f"scorer. Pass sklearn.metrics.make_scorer({scoring.__name__})."
        )


@cache
def _named_scorers() -> dict[str, Any]:
    return {name: get_scorer(name) for name in get_scorer_names()}


@cache
def _named_metric(name: str) -> Metric:
    scorer = _named_scorers()[name]
    return Metric(name, scorer, name, _methods_asked_by(scorer))


def _standard_name(scorer: Any) -> str | None:
    for name, named in _named_scorers().items():
        with contextlib.suppress(ValueError):  # arrays among its arguments: not a named one
            if vars(named) == vars(scorer):
                return name
    return None


class _Probe(ClassifierMixin, BaseEstimator):
    """A model with no methods, which notes the ones that a scorer looks for."""

    def __init__(self) -> None:
        self.asked: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not name.endswith("_"):
            self.asked.append(name)
        raise AttributeError(name)


def _methods_asked_by(scorer: Any) -> tuple[str, ...]:
    probe = _Probe()
    with contextlib.suppress(Exception):
        scorer(probe, np.zeros((2, 1)), np.arange(2))
    asked = tuple(dict.fromkeys(probe.asked))
    return asked if set(asked) <= set(_REPLAYABLE) else ()
