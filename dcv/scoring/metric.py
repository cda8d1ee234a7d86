"""Turning a user's ``scoring`` argument into metrics that know what they need of a model."""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NoReturn

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import make_scorer
from sklearn.pipeline import Pipeline

from dcv.core.dataset import Target
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice, counted, first_few
from dcv.core.model import RESPONSE_METHODS, Params, final_step
from dcv.core.sklearn_private import scorer_parts
from dcv.scoring.info import METRICS, UNBOUNDED, Limits, MetricInfo, limits_of, named_scorers

_REPLAYABLE = (*RESPONSE_METHODS, "predict_log_proba")
_STANDARD_SCORE = {
    ClassifierMixin.score: "accuracy",
    DummyClassifier.score: "accuracy",
    RegressorMixin.score: "r2",
    DummyRegressor.score: "r2",
}
_CLASSES_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Pooled:
    """Wraps a metric to be pooled. It is not callable, so a tool that scores splits refuses it."""

    scoring: Any

    def __repr__(self) -> str:
        return f"pooled({self.scoring!r})"


@dataclass(frozen=True)
class AbsentScorer:
    """Stands for a user's scorer in a result from a store, which holds no code."""

    fingerprint: str
    methods: tuple[str, ...]
    """The responses that the scorer was computed from."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("A store does not hold the code of a scorer; pass the scorer again.")


@dataclass(frozen=True, eq=False)
class Metric:
    """A scorer, with the name of its column and what it needs from a model."""

    name: str
    scorer: Callable[..., Any]
    standard: str | None = None
    """The usual name of this scorer, if it is one of the named ones. If its positive class is
    not 1, that class follows in JSON, as in ``f1:"fraud"``. Stores know the scorer by this text."""
    methods: tuple[str, ...] = ()
    """The responses it can be computed from, preferred first; none if it needs the model."""
    params: Params = field(default_factory=Params)
    is_pooled: bool = False
    """Whether test rows are scored all together, on the driver, and not split by split."""
    averages_outputs: bool = True
    """Whether several predictions of one y get the mean of their scores. It is off in drop-ins."""
    own_limits: Limits = UNBOUNDED
    """The range of a scorer that is not a named one. ``info.limits`` serves for both."""

    @classmethod
    def of(cls, scoring: Any, name: str | None = None) -> "Metric":
        """Make a metric from a scorer, its name, or None for each model's own ``score`` method."""
        if scoring is None:
            return cls(name or "score", _own_score)
        if isinstance(scoring, Metric):
            return replace(scoring, name=name or scoring.name)
        if isinstance(scoring, str):
            check_choice("scoring", scoring, named_scorers())
            return replace(_named_metric(scoring), name=name or scoring)
        _check_is_scorer(scoring)
        if type(scoring) is not type(named_scorers()["accuracy"]):
            return cls(name or "score", scoring)
        metric = cls("score", scoring, _standard_name(scoring), _methods_asked_by(scoring))
        return replace(metric, name=name or metric.title or "score", own_limits=limits_of(scoring))

    @classmethod
    def of_class(cls, name: str, positive: object) -> "Metric":
        """Make a named metric, such as ``f1``, that takes ``positive`` as its positive class."""
        return cls.of(name) if positive == 1 else _of_class(cls.of(name), positive)

    @classmethod
    def of_standard(cls, standard: str | None, name: str) -> "Metric | None":
        """Make a metric again from its ``standard``, if this scikit-learn knows it."""
        base, positive = _name_and_class(standard)
        return replace(cls.of_class(base, positive), name=name) if base in named_scorers() else None

    @property
    def info(self) -> MetricInfo:
        """What is known of the metric: unless scikit-learn names it, at most its range."""
        return METRICS.get(_name_and_class(self.standard)[0]) or MetricInfo(self.own_limits)

    @property
    def positive_class(self) -> Any:
        return _name_and_class(self.standard)[1]

    @property
    def title(self) -> str:
        """What a named metric is called, such as "f1" or "f1_of_fraud". It is empty for others."""
        base, positive = _name_and_class(self.standard)
        return base if positive == 1 else f"{base}_of_{positive}"

    @property
    def needs_model(self) -> bool:
        """Whether the scorer must be given the fitted model, so that predictions are not enough."""
        return not self.methods

    @property
    def has_row_metadata(self) -> bool:
        """Whether the scorer is given more for each row than a weight."""
        return bool(self.params.per_row.keys() - {"sample_weight"})

    @property
    def is_own_score(self) -> bool:
        """Whether it calls each model's own ``score`` method."""
        return self.scorer is _own_score

    @property
    def is_of_drop_in(self) -> bool:
        """Whether it belongs to a drop-in, and so must act and warn just as in scikit-learn."""
        return not self.averages_outputs

    @property
    def lacks_code(self) -> bool:
        """Whether it would work from predictions, had it not come from a store."""
        return isinstance(self.scorer, AbsentScorer) and bool(self.scorer.methods)

    def for_estimator(self, estimator: Any) -> "Metric":
        """Replace the estimator's own ``score`` by the named metric that it computes, if any.

        That metric works from predictions, so shortcuts and pooling can use it.
        """
        if not self.is_own_score:
            return self
        standard = standard_score_of(estimator) or _catboost_score_of(estimator)
        if standard is None or self.params.fixed or self.has_row_metadata:
            return self
        return replace(_named_metric(standard), name=self.name, params=self.params)

    def check_higher_is_better(self, purpose: str) -> None:
        """Refuse a metric that is best at some middle value, for a use that would maximise it."""
        if self.info.ideal is not None:
            raise ValueError(
                f"{self.title} is best at {self.info.ideal}, not at its highest, so it cannot "
                f"{purpose}. Use a metric such as 'neg_log_loss' for that."
            )

    def method_among(self, available: Callable[[str], bool]) -> str | None:
        """Return the first of ``methods`` that passes the test, or None."""
        return next(filter(available, self.methods), None)

    def method_in(self, responses: Mapping[str, Any]) -> str | None:
        """Return the first of ``methods`` that was kept, or None."""
        return self.method_among(responses.__contains__)


@with_shared_text
def pooled(scoring: Any) -> Pooled:
    """Score all the out-of-fold predictions at once, instead of averaging the splits' scores.

    Searches and permutation tests pool by themselves where the test sets cannot carry a metric, as
    in leave-one-out. This has them pool on any splits. A sample counts once, however many splits
    test it.

    Parameters
    ----------
    scoring : str or scorer
        A metric's name, or the result of ``sklearn.metrics.make_scorer``.

    Returns
    -------
    object
        A marker to pass as ``scoring`` to ``GridSearchCV``, ``RandomizedSearchCV`` or
        ``permutation_test_score``. Other functions refuse it; after ``evaluate``, call
        ``Result.pooled``.

    Examples
    --------
    {diabetes}
    >>> q2 = dcv.pooled("r2")
    >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, scoring=q2).fit(X, y)
    >>> search.cv_results_["mean_test_score"].round(2)
    array([0.49, 0.15])
    """
    if Metric.of(scoring).needs_model:
        raise ValueError(
            f"{scoring!r} scores a fitted model, and pooled predictions come from many. Name a "
            "metric, or use sklearn.metrics.make_scorer."
        )
    return Pooled(scoring)


def parse_scoring(scoring: Any) -> tuple[Metric, ...]:
    """Read one metric or several, in any of the forms that scikit-learn takes."""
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


def check_suits(metric: Metric, target: Target) -> None:
    """Refuse a named metric that could score no split of this target."""
    if not target.is_single_label or metric.positive_class != 1:
        return
    name, info, classes = metric.title, metric.info, target.classes.tolist()
    listed = first_few(map(repr, classes), _CLASSES_SHOWN)
    if len(classes) > 2 and info.for_many_classes:
        raise ValueError(
            f"{name} is for two classes, and y has {counted(len(classes), 'label')}: {listed}. "
            f"Correct any stray label, or use {info.for_many_classes!r}."
        )
    if len(classes) == 2 and info.function and info.is_of_one_class and 1 not in classes:
        responses = ", response_method='predict_proba'" * info.ranks_rows
        function = info.of_negatives or info.function
        # Every example takes the rarer class as positive, so that recall and specificity differ.
        counts = np.bincount(target.codes[target.is_labelled])
        rare, common = classes if counts[0] <= counts[1] else classes[::-1]
        role, label = ("is negative", common) if info.of_negatives else ("matters", rare)
        raise ValueError(
            f"{name} is about the class 1, and y has {listed}. Name the class that "
            f"{role}, as in make_scorer({function.__name__}{responses}, pos_label={label!r}); or "
            f"give y == {rare!r} as y, if that is the positive class."
        )


def score_method_of(estimator: Any) -> Any:
    """Return the function that ends up computing ``estimator.score``."""
    while type(estimator) is Pipeline and estimator.steps:
        estimator = estimator.steps[-1][1]
    return getattr(getattr(estimator, "score", None), "__func__", None)


def standard_score_of(estimator: Any) -> str | None:
    """Return "accuracy" or "r2" if that is what ``estimator.score`` computes, or else None."""
    if (method := score_method_of(estimator)) in _STANDARD_SCORE:
        return _STANDARD_SCORE[method]
    from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier  # slow to import

    is_accuracy = method in (KNeighborsClassifier.score, RadiusNeighborsClassifier.score)
    return "accuracy" if is_accuracy else None


def _catboost_score_of(estimator: Any) -> str | None:
    """Return the named metric that CatBoost's ``score`` equals. Calling it would use every core."""
    method = score_method_of(estimator)
    if getattr(method, "__module__", None) != "catboost.core":
        return None
    params = final_step(estimator).get_params()
    loss = str(params.get("objective") or params.get("loss_function")).partition(":")[0]
    if method.__qualname__ == "CatBoostClassifier.score":
        return "accuracy" if loss in ("None", "Logloss", "MultiClass") else None
    return "r2" if loss in ("RMSE", "MAE", "Huber", "Poisson", "Quantile", "Tweedie") else None


def _own_score(estimator: Any, *data: Any, **params: Any) -> Any:
    return estimator.score(*data, **params)


def _check_is_scorer(scoring: Any) -> None:
    if isinstance(scoring, Pooled):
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
def _named_metric(name: str) -> Metric:
    scorer = named_scorers()[name]
    return Metric(name, scorer, name, _methods_asked_by(scorer))


@cache
def _name_and_class(standard: str | None) -> tuple[str, Any]:
    """Split a ``Metric.standard`` into scikit-learn's name and the positive class."""
    name, _, positive = (standard or "").partition(":")
    return name, json.loads(positive or "1")


def _standard_name(scorer: Any) -> str | None:
    """Recognise a scorer that equals a named one, or differs from it by ``pos_label`` alone."""
    known = [_named_metric(name) for name in named_scorers()]
    positive = scorer_parts(scorer).kwargs.get("pos_label")
    if type(positive) in (str, int, bool):
        known += [_of_class(m, positive) for m in known if m.info.is_of_one_class]
    for metric in known:
        with contextlib.suppress(ValueError):  # arrays among its arguments: not a named one
            if vars(metric.scorer) == vars(scorer):
                return metric.standard
    return None


def _of_class(named: Metric, positive: object) -> Metric:
    scorer = make_scorer(
        named.info.function,
        response_method=scorer_parts(named.scorer).response_method,
        greater_is_better=named.info.limits[1] > 0,
        pos_label=positive,
    )
    suffix = f":{json.dumps(positive)}" if named.info.is_of_one_class and positive != 1 else ""
    return replace(named, scorer=scorer, standard=named.name + suffix)


def _methods_asked_by(scorer: Any) -> tuple[str, ...]:
    """Return the responses that a scorer takes, or none if they are not all kept."""
    asked = scorer_parts(scorer).response_method or "predict"
    methods = (asked,) if isinstance(asked, str) else tuple(asked)
    return methods if set(methods) <= set(_REPLAYABLE) else ()
