"""The statistics of a race: its stages, and which models cannot win on the full set of splits.

The splits are taken in a fixed random order, so what has been tested is a sample of what will be.
With a share f tested, a model is dropped if it trails the leader by more than

    t * standard error of the paired difference * sqrt(1 - f)

where t is the quantile of Student's t that matches 2.5 standard errors of a normal law. The last
factor is the correction for a finite population: the question is who wins on these splits, not on
new data.

The standard error comes from a paired bootstrap of the units (rows, groups or blocks of time),
which gives a verdict after one fold, and from the spread over splits, which also sees a model whose
fits vary. The larger of the two counts.

A loss of probabilities comes mostly from the few rows that a model gets wrong, and on a fold
without them the boldest model leads. So the leader's mistakes limit t's degrees of freedom.

No standard error foresees a wild row that is yet to be tested. So a dropped model returns if the
best score falls by more than that margin, and is then within the margin of the model's own.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents
from dcv.results.entries import counted_once
from dcv.results.inference import aggregation, structure
from dcv.results.inference.bootstrap import Bootstrap
from dcv.results.inference.estimates import beyond_rounding
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions

_CONFIDENCE = float(ndtr(2.5))
_FEWEST_ROWS = 20  # tested in a stage
_ENOUGH_SPLITS = 20  # from here on, the spread over splits needs no bootstrap beside it
_RESAMPLES = 100
# A first stage is no random sample if a column's mean in it is off by this many standard errors.
_LARGEST_SHIFT = 5.0
_MOST_COLUMNS = 100  # that are compared in this way


@dataclass(frozen=True, eq=False)
class InterimScore:
    """A model's score on the splits that it has run so far, and what gives its standard error."""

    scored: BoolArray
    """Marks the splits on which it has a score, or predictions to pool; shape (n_splits,)."""
    score: float
    by_split: FloatArray | None
    """The scores of those splits, shape (n_scored,), or None if the metric is pooled."""
    resampled: FloatArray | None
    """The pooled score in each bootstrap resample, shape (n_resamples,), if it is needed."""
    n_mistakes: float = np.inf
    """For a loss of probabilities, the number of rows whose likeliest class is wrong."""

    def is_complete(self, expected: BoolArray) -> bool:
        return np.array_equal(self.scored, expected) and not np.isnan(self.score)


@dataclass(frozen=True)
class DropReason:
    """A dropped model returns if ``leader`` fails, or the best score falls below ``threshold``."""

    leader: int
    threshold: float


def scored_by_any(scores: Iterable[InterimScore]) -> BoolArray:
    """Mark the splits on which at least one model has a score."""
    return np.asarray(np.logical_or.reduce([interim.scored for interim in scores]))


@dataclass(frozen=True, eq=False)
class _Resamples:
    """The bootstrap draws for some splits, which all the models share."""

    scored: BoolArray
    units: IntArray
    """Each tested row's unit."""
    bootstrap: Bootstrap
    n_units: int
    """The effective number of units, which gives the degrees of freedom."""


class DropRule:
    """Judges the models of a workload on one of its metrics.

    The winner is the model with the best pooled score if ``is_pooled``, and else the one with the
    best mean over the splits.
    """

    def __init__(
        self, workload: Workload, splits: Splits, metric: Metric, *, is_pooled: bool
    ) -> None:
        metric.check_higher_is_better("decide a race")
        data = workload.data
        self._contents = ResultContents.before_fits(data, splits)
        self._X, self._is_pooled = data.X, is_pooled
        self._metrics = [metric.for_estimator(model.estimator) for model in workload.models]
        self._can_resample = data.y is not None and not any(m.needs_model for m in self._metrics)
        self._last_resamples: _Resamples | None = None
        self.stage_of_splits = _stages(splits)
        self.scorable = np.ones(len(splits), bool)
        """Marks the splits that enter the score, shape (n_splits,)."""
        if not is_pooled:
            self.scorable = aggregation.scorable(self._contents, metric)

    def interim_score(self, model: int, record: Record) -> InterimScore:
        metric = self._metrics[model]
        if self._is_pooled:
            score, resampled, n_mistakes = self._pooled(record, metric, record.done)
            return InterimScore(record.done, score, None, resampled, n_mistakes)
        scores = record.scores_by(metric.name)
        scored = record.done & np.isfinite(scores) & self.scorable
        by_split = scores[scored]
        resampled, n_mistakes = None, np.inf
        if self._needs_bootstrap(len(by_split)) and np.array_equal(
            scored, record.done & self.scorable
        ):
            _, resampled, n_mistakes = self._pooled(record, metric, scored)
        score = by_split.mean() if len(by_split) else np.nan
        return InterimScore(scored, score, by_split, resampled, n_mistakes)

    def to_drop(self, scores: Mapping[int, InterimScore]) -> dict[int, DropReason | None]:
        """Return the models to drop, each with the reason, or with None if it failed on a split."""
        scored = scored_by_any(scores.values())
        complete = sorted(model for model, interim in scores.items() if interim.is_complete(scored))
        if not complete:
            return {}
        leader = max(complete, key=lambda model: scores[model].score)
        dropped: dict[int, DropReason | None] = dict.fromkeys(sorted(scores.keys() - complete))
        best = scores[leader].score
        for model in complete:
            score, margin = scores[model].score, self._margin(scores[model], scores[leader])
            if beyond_rounding(best - score, best) > margin:
                dropped[model] = DropReason(leader, min(best - margin, score + margin))
        return dropped

    def _margin(self, ours: InterimScore, leader: InterimScore) -> float:
        """Return how far a model may trail the leader by chance, by the module's formula."""
        errors, dof = [], 0.0
        if ours.by_split is not None and leader.by_split is not None and len(ours.by_split) > 1:
            gaps = leader.by_split - ours.by_split
            errors.append(gaps.std(ddof=1) / np.sqrt(len(gaps)))
            dof = len(gaps) - 1
        if ours.resampled is not None and leader.resampled is not None:
            gaps, n_units = leader.resampled - ours.resampled, self._resamples(ours.scored).n_units
            if n_units > 1 and np.isfinite(gaps).mean() > 0.5:
                errors.append(np.nanstd(gaps, ddof=1) * np.sqrt(n_units / (n_units - 1)))
                dof = max(dof, min(n_units - 1, leader.n_mistakes + 2))
        if dof < 2:  # two differences too often agree by chance
            return np.inf
        sizes = self._contents.splits.tests.sizes
        share = (
            sizes[ours.scored].sum() / sizes.sum()
            if self._is_pooled
            else ours.scored[self.scorable].mean()
        )
        return float(stdtrit(dof, _CONFIDENCE) * max(errors) * np.sqrt(1 - share))

    def _count_mistakes(self, predictions: Predictions, metric: Metric) -> float:
        """Count the rows whose likeliest class is wrong; inf unless the metric is such a loss."""
        target = self._contents.target
        is_loss = metric.info.is_mean_of_rows and "predict_proba" in metric.methods
        proba = predictions.responses.get("predict_proba")
        if proba is None or not (is_loss and self._can_resample and target.is_single_label):
            return np.inf
        return float(np.sum(proba.argmax(axis=1) != target.codes[predictions.tests.values]))

    def _needs_bootstrap(self, n_splits: int) -> bool:
        return self._can_resample and 0 < n_splits < _ENOUGH_SPLITS and self._units is not None

    def _pooled(
        self, record: Record, metric: Metric, scored: BoolArray
    ) -> tuple[float, FloatArray | None, float]:
        """Return the pooled score, its value in each resample, and the number of mistakes."""
        if not scored.any():
            return np.nan, None, np.inf
        predictions = record.predictions(self._contents.target, scored).pooled()
        metric = counted_once(metric, predictions.tests.values, self._contents.splits.n_samples)
        resamples = self._resamples(scored)
        with catching():  # a small sample may lack a class
            score = predictions.score_pooled_quickly(metric)
        if not np.isfinite(score):
            return np.nan, None, np.inf
        resampled = resamples.bootstrap.scores(predictions, metric, resamples.units, score)
        return score, resampled, self._count_mistakes(predictions, metric)

    def _resamples(self, scored: BoolArray) -> _Resamples:
        last = self._last_resamples
        if last is not None and np.array_equal(last.scored, scored):
            return last
        splits = self._contents.splits
        rows = splits.tests.places(np.flatnonzero(scored))
        samples = splits.tests.values[rows]
        codes = splits.tests.owners[rows] if self._units is None else self._units[samples]
        units, distinct = pd.factorize(codes)
        bootstrap = Bootstrap(len(distinct), _RESAMPLES)
        n_units = self._effective_units(samples, units)
        self._last_resamples = _Resamples(scored, units, bootstrap, n_units)
        return self._last_resamples

    def _effective_units(self, samples: IntArray, units: IntArray) -> int:
        """Count the units or, for a metric such as the AUC, those that hold the rarest class."""
        target = self._contents.target
        if not target.is_single_label or self._metrics[0].info.is_mean_of_rows:
            return int(units.max()) + 1
        return int(pd.Series(units).groupby(target.codes[samples]).nunique().min())

    @cached_property
    def _units(self) -> IntArray | None:
        """Each sample's unit, or None if the first splits are no random sample of the units.

        That is so for splits in time order, and for unshuffled folds of sorted data.
        """
        splits = self._contents.splits
        name, units = structure.independent_units(self._contents)
        if structure.follows_time(self._contents):
            return None
        first = np.unique(splits.tests.take(np.flatnonzero(self.stage_of_splits == 0)).values)
        target = self._contents.target
        tables = self._X, None if target.y is None else target.values
        if name == "group":
            return units
        is_unseen = isinstance(self._X, RemoteRows)  # it cannot be checked, and may be sorted
        return None if is_unseen or not all(_could_be_random(t, first) for t in tables) else units


def _stages(splits: Splits) -> IntArray:
    """Return each split's stage, shape (n_splits,).

    Stages grow, so that a million splits need few decisions: each doubles the number of splits
    that have run, or adds a third if one split fills the first stage.
    """
    first = int(np.ceil(_FEWEST_ROWS / splits.tests.sizes.mean()))
    order, stage_of = splits.sampling_order, np.empty(len(splits), np.intp)
    start = stage = 0
    while start < len(splits):
        size = max(first, start if first > 1 else start // 3)
        stop = start + size if start + size + first <= len(splits) else len(splits)
        stage_of[order[start:stop]] = stage
        start, stage = stop, stage + 1
    return stage_of


def _could_be_random(table: Any, rows: IntArray) -> bool:
    """Tell whether these rows could be a random sample of the table, going by column means."""
    for column in _first_columns(table):
        shift = abs(column.iloc[rows].mean() - column.mean())
        # The last term allows for a rare value, whose mean in a sample is far from normal.
        span = column.max() - column.min()
        if shift > _LARGEST_SHIFT * column.std() / np.sqrt(len(rows)) + span / len(rows):
            return False
    return True


def _first_columns(table: Any) -> Iterator[pd.Series]:
    """Yield a table's first columns as numbers, with codes for text. Other data has none."""
    is_table = isinstance(table, np.ndarray) and table.ndim <= 2 and not table.dtype.names
    if is_table or isinstance(table, pd.DataFrame | pd.Series):
        for _, column in islice(pd.DataFrame(table, copy=False).items(), _MOST_COLUMNS):
            is_number = pd.api.types.is_any_real_numeric_dtype(column)
            yield pd.Series(
                column if is_number else pd.factorize(column.astype(str))[0], dtype=float
            )
