"""What a ``Result`` holds, and the scores and labels that are read from it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dcv.boosters.rankers import RANKERS, ByQuery
from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.dataset import Dataset, Target, check_same_order
from dcv.core.errors import check_choice, counted, term, warn
from dcv.core.model import Params
from dcv.core.optional_pandas import pd
from dcv.core.options import RunOptions
from dcv.core.rows import count_rows, dense, index_of, names_of_columns, sliceable
from dcv.core.splits import Splits
from dcv.core.timeline import Timeline
from dcv.engine.record import Record
from dcv.fitting.workload import Workload
from dcv.results.entries import counted_once
from dcv.scoring.metric import Metric, check_suits, parse_scoring
from dcv.scoring.predictions import Predictions, Scores
from dcv.store.fingerprint import Fingerprinter, NoFingerprint


@dataclass(frozen=True, eq=False)
class RunInputs:
    """Holds what further fits need: the inputs of a run, and where it ran."""

    workload: Workload
    options: RunOptions
    glimpse: Any
    """``Dataset.spot_check_rows()`` when the run began. The field's name is part of the pickles."""
    splitter: Any = None
    """The ``cv`` for other data, or None if the splits were listed for these rows alone."""
    name: str | int = ""
    """In a combined result, the keyword or the position under which this run was given."""

    def with_models(self, names: Mapping[str, str]) -> "RunInputs":
        """Keep only the models that ``names`` has, under the names that it maps them to."""
        models = [replace(m, name=names[m.name]) for m in self.workload.models if m.name in names]
        return replace(self, workload=replace(self.workload, models=models))

    def check_unchanged(self) -> None:
        """Raise if a spot check shows that X has been changed in place since the run."""
        with suppress(NoFingerprint):
            if Fingerprinter()(self.glimpse) != Fingerprinter()(
                self.workload.data.spot_check_rows()
            ):
                raise ValueError(
                    "X has been changed in place since evaluate, so further fits would not match "
                    "its predictions. Repeat evaluate; or give it X.copy(), and change the "
                    "original."
                )

    def for_further_fits(self) -> Workload:
        """Return the workload without what only scores, extracts and ``X_new`` need."""
        data = replace(self.workload.data, X_new=None)
        return replace(self.workload, data=data, metrics=(), extract=None)


@dataclass(frozen=True, eq=False)
class ResultContents:
    """Holds the models' records on one target and one set of splits, and the tables' labels."""

    target: Target
    splits: Splits
    records: Mapping[str, Record]
    metrics: tuple[Metric, ...]
    """The run's own, the main one first. Records hold their scores under their names."""
    groups: Array | None = None
    score_weights: FloatArray | None = None
    index: pd.Index | None = None
    """The row labels of X or y, if either was pandas. ``new_index`` has those of ``X_new``."""
    new_index: pd.Index | None = None
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For the models that came from a grid, the values of its parameters."""
    inputs: RunInputs | None = None
    pilot_of: int | None = None
    """For a pilot, the number of splits of the whole job."""
    seed: int = 0
    """The run's seed, which also seeds a meta-model."""
    time: Timeline | None = None
    splitter: str = ""
    """The call that made the splitter, as text, if it is known."""
    is_per_unit: bool = False
    parts: tuple[RunInputs, ...] = ()
    """A combined result has these in place of ``inputs``: one for each of its runs that had any."""
    is_rebalanced: bool = False
    """Whether the records hold the rebalanced round's predictions; see ``rebalancing``."""

    @classmethod
    def before_fits(cls, data: Dataset, splits: Splits) -> Self:
        """Return contents without models, for what can be decided before any fit."""
        groups = None if data.groups is None else dense(data.groups)
        return cls(data.target, splits, {}, (), groups, time=data.time)

    def __getstate__(self) -> dict[str, Any]:
        # The pickle of a combined result is for sharing predictions, and holds no X and no code.
        return {name: value for name, value in vars(self).items() if name != "parts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"inputs" if name == "source" else name: v for name, v in state.items()})

    @property
    def all_inputs(self) -> tuple[RunInputs, ...]:
        """The inputs of each run behind these contents. A loaded result has none."""
        return self.parts if self.inputs is None else (self.inputs,)

    def only(self, models: Sequence[str]) -> "ResultContents":
        """Return the contents with just these models."""
        if not models:
            raise ValueError("models is empty; name at least one.")
        names = {self.name_of(model): model for model in models}
        parts = (part.with_models(names) for part in self.parts)
        return replace(
            self,
            records={name: self.records[name] for name in names},
            settings={name: self.settings[name] for name in names if name in self.settings},
            inputs=self.inputs and self.inputs.with_models(names),
            parts=tuple(part for part in parts if part.workload.models),
        )

    def name_of(self, model: str | None) -> str:
        """Check a model's name, which the user may leave out if there is only one."""
        if model is None:
            if len(self.records) > 1:
                raise ValueError(f"Name one of the models: {', '.join(self.records)}.")
            return next(iter(self.records))
        check_choice("model", model, self.records)
        return model

    @property
    def split_labels(self) -> pd.Index:
        """Label each split by its period under a ``TimeSplit``, or else by its number."""
        if self.time is None or self.time.periods is None:
            return pd.Index(self.splits.numbers, name="split")
        return self.time.periods[self.splits.numbers]

    def predictions(self, name: str) -> Predictions:
        return self.records[name].predictions(self.target)

    def metrics_for(self, scoring: Any) -> tuple[Metric, ...]:
        """Return the metrics that ``scoring`` asks for. It may name one of the run's own."""
        if scoring is None:
            return self.metrics
        own = {metric.name: metric for metric in self.metrics}
        entries = scoring if isinstance(scoring, list | tuple) else [scoring]
        if entries and all(isinstance(entry, str) for entry in entries):
            return tuple(own.get(entry) or self._new_metric(Metric.of(entry)) for entry in entries)
        return tuple(self._new_metric(metric) for metric in parse_scoring(scoring))

    def metric_for(self, scoring: Any) -> Metric:
        """Return the one metric that ``scoring`` asks for, by default the main one."""
        first, *others = self.metrics_for(scoring)
        if others and scoring is not None:
            raise ValueError(f"This takes one metric at a time, such as {first.name!r}.")
        return first

    def why_empty(self, *names: str) -> str:
        """End the message that these models, or all of them, have no fit that succeeded."""
        if any(self.records[name].n_run for name in names or self.records):
            return f"see {term('result.failures')}"
        return "no fit had finished when this partial result was taken"

    def kept_models(self, name: str) -> Mapping[int, Any]:
        """Return the fitted model of each split that succeeded, by the split's number."""
        if fitted := self.records[name].fitted:
            return fitted
        if not self.records[name].done.any():
            raise ValueError(f"No fit of {name!r} succeeded; {self.why_empty(name)}.")
        raise ValueError(
            f"The fitted models of {name!r} were not kept. Pass keep_models=True to evaluate."
        )

    @property
    def _has_ranker(self) -> bool:
        # A store holds no code, so there only the text that describes a model can tell.
        texts = (record.description.get("estimator", "") for record in self.records.values())
        is_described = any(f"{name}(" in text for text in texts for name in RANKERS)
        return is_described or any(isinstance(metric.scorer, ByQuery) for metric in self.metrics)

    def _new_metric(self, metric: Metric) -> Metric:
        """Check a metric that the run did not have, and give it the run's ``score_weights``."""
        check_suits(metric, self.target)
        if not metric.standard and self._has_ranker:
            raise ValueError(
                "A ranker is scored query by query, and here the scorer would get rows of several "
                "queries. Pass it to evaluate as scoring=, and ask for it here by its name."
            )
        return weighted(metric, self.score_weights)


def weighted(metric: Metric, weights: FloatArray | None) -> Metric:
    """Return the metric with these sample weights, shape (n_samples,), if there are any."""
    return metric if weights is None else replace(metric, params=Params({"sample_weight": weights}))


def split_scores(contents: ResultContents, name: str, metric: Metric) -> FloatArray:
    """Return a model's scores, shape (n_splits,), with NaN where the fit or the scorer failed."""
    record = contents.records[name]
    scores = np.full(len(contents.splits), np.nan)
    if metric in contents.metrics and (metric.name in record.scores or metric.needs_model):
        return record.scores.get(metric.name, scores)
    if record.done.any():
        scores[record.done] = score_sets(contents.predictions(name), name, metric)
    return scores


def pooled_score(contents: ResultContents, name: str, metric: Metric) -> float:
    """Score all of a model's predictions at once. Each sample counts once."""
    if not contents.records[name].done.any():
        return np.nan
    predictions = contents.predictions(name).pooled()
    metric = counted_once(metric, predictions.tests.values, contents.splits.n_samples)
    return float(score_sets(predictions, name, metric)[0])


def check_replayable(metric: Metric) -> None:
    """Refuse a metric that cannot be computed from kept predictions."""
    if metric.lacks_code:
        raise ValueError(
            f"The scorer {metric.name!r} is your own, and a store holds no code: only its score on "
            "each split is known, which scores() gives. Pass the scorer as scoring=, or name "
            "another metric."
        )
    if metric.needs_model:
        raise ValueError(
            f"The scorer {metric.name!r} takes the fitted model, so it cannot be computed from "
            "kept predictions. Name a metric or use make_scorer; for its score on each split, "
            "pass it to evaluate."
        )


def score_sets(predictions: Predictions, name: str, metric: Metric) -> FloatArray:
    """Score each test set, and warn once if the scorer raised."""
    check_replayable(metric)
    return with_warning(predictions.score(metric), name, metric, "test set")


def with_warning(scores: Scores, name: str, metric: Metric, noun: str) -> FloatArray:
    """Return the scores' values, and warn once if the scorer raised on some ``noun``."""
    if scores.errors:
        error = next(iter(scores.errors.values()))
        warn(
            f"{metric.name} is missing for model {name!r} on "
            f"{counted(len(scores.errors), noun)}: {type(error).__name__}: {error}"
        )
    return scores.values


def label_codes(
    contents: ResultContents, labels: Any, sort: bool = True
) -> tuple[IntArray, pd.Index]:
    """Return each sample's code, shape (n_samples,), and the label of each code.

    The labels default to the groups. Unless ``sort``, codes are in order of first appearance.
    """
    labels = sliceable(labels)
    name = "group" if labels is None else getattr(labels, "name", None) or "label"
    values = _checked_labels(contents, contents.groups if labels is None else labels)
    codes, distinct = pd.factorize(values, sort=sort)
    if missing := int(np.sum(codes < 0)):
        raise ValueError(f"The labels have {counted(missing, 'missing value')}; fill them in.")
    return codes, pd.Index(distinct, name=name)


def combination_codes(contents: ResultContents, labels: Any) -> tuple[IntArray, pd.Index]:
    """Do as ``label_codes`` does, but also take a table, or a dict or a list of columns."""
    columns = _label_columns(sliceable(labels), contents.splits.n_samples)
    if not columns:
        return label_codes(contents, labels)
    codes, levels = zip(
        *(label_codes(contents, column) for column in columns.values()), strict=True
    )
    occurring, combined = np.unique(np.array(codes), axis=1, return_inverse=True)
    return combined.ravel(), pd.MultiIndex(levels, occurring, names=list(columns))


def _label_columns(labels: Any, n_samples: int) -> dict[Any, Any]:
    """Return several columns of labels by name, or nothing if this is one column."""
    if isinstance(labels, Mapping):
        return dict(labels)
    if (names := names_of_columns(labels)) is not None:
        return {name: labels[name] for name in names}
    if isinstance(labels, np.ndarray) and labels.ndim == 2 and len(labels) == n_samples:
        labels = list(labels.T)
    if not (isinstance(labels, list | tuple) and all(count_rows(c) == n_samples for c in labels)):
        return {}
    names = [getattr(column, "name", None) for column in labels]
    if None in names or len(set(names)) < len(names):
        names = [f"label_{at}" for at in range(len(labels))]
    return dict(zip(names, labels, strict=True))


def _checked_labels(contents: ResultContents, labels: Any) -> pd.Series:
    if labels is None:
        raise ValueError("This run had no groups; pass a label for each sample.")
    n_samples = contents.splits.n_samples
    if np.shape(labels) != (n_samples,):
        got = repr(labels) if np.ndim(labels) == 0 else f"shape {np.shape(labels)}"
        raise ValueError(
            f"Expected a label for each of the {n_samples:,} samples; got {got}. Pass "
            "the values of a column, not its name. After per_unit, give one for each unit: "
            "labels.groupby(units).first()."
        )
    index = index_of(labels)
    check_same_order("labels", index, "X", contents.index)
    return pd.Series(
        labels if index is not None or isinstance(labels, list) else np.asarray(labels)
    )
