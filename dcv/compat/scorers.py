"""Reads a ``scoring`` argument by scikit-learn's rules, and turns it into dcv's metrics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import check_scoring

from dcv.compat.arguments import InvalidArgument
from dcv.core.dataset import Dataset
from dcv.core.errors import counted, warn
from dcv.core.model import Params
from dcv.core.splits import Splits
from dcv.scoring import clinical
from dcv.scoring.info import named_scorers
from dcv.scoring.metric import Metric, Pooled


@dataclass(frozen=True, eq=False)
class Scorers:
    """The metrics of a drop-in. A single scorer's metric is named "score"."""

    metrics: tuple[Metric, ...]
    combined: Any
    """The result of ``check_scoring``, which knows what metadata each scorer requests."""
    are_several: bool
    """Whether ``scoring`` was a list or a dict, even of one scorer."""
    is_overall: bool = False
    """Whether the caller wants one score for all the splits, which may then be pooled."""

    @classmethod
    def of(cls, estimator: Any, scoring: Any, *, overall: bool = False) -> Self:
        metric_of = _poolable_metric if overall else Metric.of
        if isinstance(scoring, list | tuple | set):
            is_known = not any(
                isinstance(name, str) and name in clinical.SCORERS for name in scoring
            )
            plain = scoring if is_known else {name: _for_sklearn(name) for name in scoring}
            combined = check_scoring(estimator, plain)
            return cls(tuple(map(Metric.of, scoring)), combined, True, overall)
        are_several = isinstance(scoring, dict)
        named = scoring if are_several else {"score": scoring}
        plain = {name: _for_sklearn(_unpooled(scorer)) for name, scorer in named.items()}
        combined = check_scoring(estimator, plain if are_several else plain["score"])
        return cls(tuple(metric_of(s, n) for n, s in named.items()), combined, are_several, overall)

    @classmethod
    def single(cls, caller: str, estimator: Any, scoring: Any, *, overall: bool = False) -> Self:
        """Read the ``scoring`` of a function that takes only one metric."""
        if isinstance(scoring, list | tuple | set | dict):
            raise InvalidArgument(
                f"The 'scoring' parameter of {caller} must be one metric's name, a scorer or None. "
                f"Got {scoring!r} instead; cross_validate takes several."
            )
        return cls.of(estimator, scoring, overall=overall)

    def metrics_on(self, data: Dataset, params: Mapping[str, Any]) -> tuple[Metric, ...]:
        """Return the metrics for this data, each with its own arguments from ``params``."""
        metrics = tuple(
            replace(
                metric,
                params=Params.of(params.get(metric.name), data.n_samples),
                averages_outputs=False,
            )
            for metric in self.metrics
        )
        for metric in metrics:
            data.check_rows(metric.params.per_row)
        return metrics if data.target.has_classes else tuple(map(_for_unknown_classes, metrics))


def _for_sklearn(scoring: Any) -> Any:
    """Replace a name that only dcv knows by its scorer."""
    return clinical.SCORERS.get(scoring, scoring) if isinstance(scoring, str) else scoring


def _unpooled(scoring: Any) -> Any:
    return scoring.scoring if isinstance(scoring, Pooled) else scoring


def _poolable_metric(scoring: Any, name: str) -> Metric:
    return replace(Metric.of(_unpooled(scoring), name), is_pooled=isinstance(scoring, Pooled))


def _for_unknown_classes(metric: Metric) -> Metric:
    """Have a scorer of probabilities call the model, since y does not name their columns."""
    can_use_predictions = metric.is_pooled or metric.methods == ("predict",)
    return metric if can_use_predictions else replace(metric, methods=())


def warn_of_single_rows(metrics: Iterable[Metric], splits: Splits, data: Dataset) -> None:
    """Warn of each metric that is undefined or meaningless on test sets of one row."""
    n_single = int((splits.tests.sizes == 1).sum())
    if not n_single or data.y is None:
        return
    for metric in metrics:
        name = metric.standard or ""
        if effect := _effect_of_one_row(metric, data, n_single == len(splits)):
            asked = repr(name) if name in named_scorers() else "scorer"
            warn(
                f"{metric.title} {effect} on {counted(n_single, 'test set')} of one sample. "
                f"Score all the predictions at once: dcv.evaluate(..., scoring={asked}).",
                UndefinedMetricWarning,
            )


def _effect_of_one_row(metric: Metric, data: Dataset, are_all_single: bool) -> str | None:
    has_one_output = data.target.values.ndim == 1
    if metric.info.on_one_row == "undefined" and (has_one_output or not data.target.has_classes):
        return "is not defined"
    return "loses its meaning" if metric.info.on_one_row == "altered" and are_all_single else None
