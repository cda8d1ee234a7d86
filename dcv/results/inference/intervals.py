"""The interval methods, and the choice between them.

A method's *items* are the splits, or the pooled rows. ``kept`` is a mask over them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from dcv.core.arrays import BoolArray, FloatArray, IntArray, sums_by
from dcv.execution.progress import Progress
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents, check_replayable, score_sets, split_scores
from dcv.results.entries import counted_once
from dcv.results.inference import aggregation
from dcv.results.inference.bootstrap import N_RESAMPLES, Bootstrap, shown_progress
from dcv.results.inference.delong import Pairs
from dcv.results.inference.estimates import (
    N_PARTS,
    Estimate,
    Spread,
    beyond_rounding,
    effective_count,
    folded,
    least_loss,
    skewed_interval,
    t_interval,
    trials_of,
    wilson_interval,
)
from dcv.results.inference.jackknife import MOST_SPLITS, Jackknife
from dcv.results.inference.pooled_entries import PooledEntries
from dcv.results.rebalancing import for_metric, warn_of_pooled_ranking
from dcv.scoring.metric import Metric
from dcv.scoring.ranges import denominator

T = TypeVar("T")

_INFLATED = "inflated for overlapping training sets after Nadeau and Bengio (2003)"
_REBALANCED = (
    " of a second round, in which random rows were also left out so that all the training sets "
    "had the same class counts (Austin, Pe'er and Korem)"
)
_NO_SPREAD = "The scores do not vary, so the interval has no width; the true uncertainty is larger."


class IntervalMethod(ABC):
    """Scores the models of a result by one metric, and gives intervals for those scores."""

    name: str
    pool: PooledEntries

    def __init__(self, contents: ResultContents, metric: Metric, split_of: IntArray) -> None:
        self.contents, self.metric, self._split_of = contents, metric, split_of
        self.scorable = np.ones(len(contents.splits), bool)
        """Marks the splits on which the metric can have a value."""
        self._known: dict[tuple[Any, ...], Any] = {}

    def scored(self, model: str) -> BoolArray:
        """Mark the items on which the model has a score."""
        return self._remembered(self._scored, model)

    def tried(self, model: str) -> BoolArray:
        """Mark the items on which the model was run, whether or not it failed."""
        record = self.contents.records[model]
        failed = np.isin(self.contents.splits.numbers, [f.split for f in record.failures])
        return np.asarray(record.done | failed)[self._split_of]

    def score(self, model: str, kept: BoolArray) -> float:
        return self._remembered(self._score, model, kept) if kept.any() else np.nan

    def count_splits(self, kept: BoolArray) -> int:
        positions = self._split_of[kept]
        return int(np.count_nonzero(np.diff(positions, prepend=-1)))

    def count_rows(self, kept: BoolArray) -> int:
        return int(np.count_nonzero(self.entries(kept)))

    def interval(self, model: str, level: float) -> Estimate:
        kept, limits = self.scored(model), self.metric.info.limits
        estimate = self._checked([model], kept, level)
        if np.isnan(estimate.low):
            return estimate
        if estimate.low == estimate.high:
            estimate = self._widened(estimate, kept, level)
        elif np.isinf(limits).sum() == 1:
            limits = self._short_of_perfect(model, estimate, level)
        if estimate.low < estimate.high and self._is_share:
            estimate = estimate.including(*self._wilson(model, estimate.value, level))
        return estimate.within(*limits)

    def difference(self, a: str, b: str, level: float) -> Estimate:
        """Estimate ``a - b`` on the items where both have a score."""
        estimate = self._checked([a, b], self.scored(a) & self.scored(b), level)
        if estimate.low == estimate.high != 0:
            estimate = estimate.noting(_NO_SPREAD)
        lowest, highest = self.metric.info.limits
        return estimate.within(lowest - highest, highest - lowest)

    def spread_by_units(self, a: str, b: str) -> Spread | None:
        """Estimate the spread of ``a - b`` from the units, if ``difference`` goes by splits."""
        return None

    @abstractmethod
    def describe(self) -> tuple[str, str, str]:
        """Say for a paper what a score is and what the intervals are, and name those as usual."""

    @abstractmethod
    def _scored(self, model: str) -> BoolArray: ...

    @abstractmethod
    def _score(self, model: str, kept: BoolArray) -> float: ...

    @abstractmethod
    def _estimate(
        self, models: Sequence[str], kept: BoolArray, value: float, level: float
    ) -> Estimate:
        """Build the interval around ``value``: one model's score, or the difference of two."""

    @abstractmethod
    def entries(self, kept: BoolArray) -> BoolArray:
        """Turn a mask over the items into one over the pooled rows."""

    @abstractmethod
    def _by_part(self, model: str) -> FloatArray:
        """Return the model's scores on several parts of the data."""

    def _checked(self, models: Sequence[str], kept: BoolArray, level: float) -> Estimate:
        scores = [self.score(model, kept) for model in models]
        value = contrast(scores)
        if np.isnan(value):
            return Estimate(method=self.name)
        estimate = self._estimate(models, kept, beyond_rounding(value, scores[0]), level)
        return replace(estimate, method=estimate.method or self.name)

    def _widened(self, estimate: Estimate, kept: BoolArray, level: float) -> Estimate:
        """Widen an AUC or F1 of exactly 0 or 1, which proves only as much as the rarest class."""
        target = self.contents.target
        is_extreme = np.isclose(estimate.value, self.metric.info.limits).any()
        if not (self._is_share and target.is_single_label and is_extreme):
            return estimate.noting(_NO_SPREAD)
        entries = self.entries(kept)
        units = pd.Series(self.pool.units[entries])
        rarest = units.groupby(target.codes[self.pool.samples[entries]]).nunique().min()
        low, high = self._of_share(estimate.value, float(rarest), units.nunique(), level)
        return replace(estimate, low=low, high=high, method="Wilson, rarest class")

    @property
    def _is_share(self) -> bool:
        """Whether the score is a share of labelled rows, or such a share with a minus sign."""
        has_labels = self.contents.target.is_single_label or self.metric.standard == "accuracy"
        return has_labels and self.metric.info.limits in ((0, 1), (-1, 0))

    def _wilson(self, model: str, value: float, level: float) -> tuple[float, float]:
        """Return the interval that a share would have if its samples were independent trials.

        No design knows more than that, though a few splits often agree more closely by chance.
        """
        entries = self.entries(self.scored(model))
        samples, shares = self.pool.samples[entries], self.pool.shares(entries)
        n_samples = effective_count(np.bincount(samples, shares))
        predicted = self.pool.predictions(model, self.metric, entries).responses.get("predict")
        counts = denominator(self.metric.scorer, self.contents.target.values[samples], predicted)
        trials, counted = n_samples, shares * (counts > 0)
        if counted.any():
            counted /= counted.sum()
            trials = effective_count(np.bincount(samples, counted)) * float(counted @ counts)
        return self._of_share(value, min(trials, n_samples), n_samples, level)

    def _of_share(
        self, value: float, trials: float, n_units: float, level: float
    ) -> tuple[float, float]:
        lowest = self.metric.info.limits[0]
        share = float(np.clip(value - lowest, 0, 1))
        found = wilson_interval(share, trials, max(n_units - 1, 1), level)
        return lowest + found.low, lowest + found.high

    def _short_of_perfect(
        self, model: str, estimate: Estimate, level: float
    ) -> tuple[float, float]:
        """Return the limits of a loss or an R², less the scores that its errors rule out.

        One large error widens an interval on both sides, but is no sign of a perfect model.
        """
        lowest, highest = self.metric.info.limits
        perfect = highest if np.isinf(lowest) else lowest
        loss = abs(estimate.value - perfect)
        if estimate.high - estimate.low < loss:  # far from perfect, so no parts need scoring
            return lowest, highest
        parts = np.abs(self._by_part(model) - perfect)
        least = least_loss(loss, parts[np.isfinite(parts)], level)
        return lowest + least, highest - least

    def _remembered(self, compute: Callable[..., T], model: str, *masks: BoolArray) -> T:
        key = compute.__name__, model, *(np.packbits(mask).tobytes() for mask in masks)
        if key not in self._known:
            self._known[key] = compute(model, *masks)
        answer: T = self._known[key]
        return answer


class CorrectedT(IntervalMethod):
    """Averages the splits' scores, with the corrected t interval of Nadeau and Bengio."""

    name = "corrected t"

    def __init__(self, contents: ResultContents, metric: Metric) -> None:
        super().__init__(contents, metric, np.arange(len(contents.splits)))
        self.scorable = aggregation.scorable(contents, metric)

    def describe(self) -> tuple[str, str, str]:
        interval = (
            "t intervals over the splits, with the correction for overlapping training sets of "
            "Nadeau and Bengio (2003)"
        )
        interval += ", and no narrower than those of Wilson (1927)" * self._is_share
        return "the mean over the splits", interval, self.name

    def by_split(self, model: str) -> FloatArray:
        return self._remembered(self._by_split, model)

    def _by_split(self, model: str) -> FloatArray:
        return split_scores(self.contents, model, self.metric)

    def _by_part(self, model: str) -> FloatArray:
        return self.by_split(model)[self.scored(model)]

    def _scored(self, model: str) -> BoolArray:
        is_done = self.contents.records[model].done
        return np.asarray(np.isfinite(self.by_split(model)) & is_done & self.scorable)

    def _score(self, model: str, kept: BoolArray) -> float:
        return float(self.by_split(model)[kept].mean())

    def _estimate(
        self, models: Sequence[str], kept: BoolArray, value: float, level: float
    ) -> Estimate:
        scores = [self.by_split(model)[kept] for model in models]
        count = len(scores[0])
        deviation = (
            beyond_rounding(contrast(scores).std(ddof=1), scores[0].mean()) if count > 1 else 0
        )
        is_tie = deviation <= self._half_a_row(kept) and (count > 1 or len(models) == 1)
        if is_tie and (pooled := self._pooled_for(models)):
            # A few folds often tie by chance, while their rows still show the uncertainty.
            return pooled._checked(models, self.entries(kept), level).moved_to(value)
        if count == 1:
            if spread := self._by_jackknife(models, kept):
                return replace(t_interval(value, spread, level), method="corrected jackknife")
            return Estimate(value).noting("One split's score gives no interval.")
        splits = self.contents.splits
        ratio = splits.tests.sizes[kept].mean() / splits.train_sizes[kept].mean()
        deviations = np.zeros(len(kept))
        deviations[kept] = contrast(scores) - value
        error = deviation * float(np.sqrt(1 / count + ratio))
        return t_interval(value, Spread(error, count - 1, folded(deviations)), level)

    def spread_by_units(self, a: str, b: str) -> Spread | None:
        return self._by_jackknife([a, b], self.scored(a) & self.scored(b))

    def _by_jackknife(self, models: Sequence[str], kept: BoolArray) -> Spread | None:
        if self.metric.needs_model or not 0 < np.count_nonzero(kept) <= MOST_SPLITS:
            return None
        scores = {model: self.by_split(model)[kept] for model in models}
        spread = self.jackknife.spread(scores, np.flatnonzero(kept))
        scale = self.score(models[0], kept)
        return spread and replace(spread, error=beyond_rounding(spread.error, scale))

    def _half_a_row(self, kept: BoolArray) -> float:
        """Return half the deviation that one more wrong label would give to equal scores.

        Folds that differ in size by a row do not tie exactly, even on the same number of errors.
        """
        sizes = self.contents.splits.tests.sizes[kept]
        return 0.5 / float(sizes.mean() * np.sqrt(len(sizes))) if self._counts_labels else 0.0

    def _pooled_for(self, models: Sequence[str]) -> "PooledMethod | None":
        if self._over_rows.applies_to(models):
            return self._over_rows
        return self._over_resamples if self._counts_labels else None

    @property
    def _counts_labels(self) -> bool:
        is_of_labels = self.metric.standard is not None and self.metric.methods == ("predict",)
        return is_of_labels and self.contents.target.is_single_label

    def entries(self, kept: BoolArray) -> BoolArray:
        return kept[self.pool.split_of]

    @cached_property
    def pool(self) -> PooledEntries:  # type: ignore[override]
        return PooledEntries.of(self.contents)

    @cached_property
    def jackknife(self) -> Jackknife:
        return Jackknife(self.pool, self.metric)

    @cached_property
    def _over_rows(self) -> "PooledT":
        return PooledT(self.pool, self.metric)

    @cached_property
    def _over_resamples(self) -> "PooledBootstrap":
        return PooledBootstrap(self.pool, self.metric)


class DeLong(CorrectedT):
    """Takes the AUC as the share of left-out pairs that are ordered rightly (Airola et al.)."""

    name = "leave-pair-out, corrected DeLong"

    def __init__(self, contents: ResultContents, metric: Metric, pairs: Pairs) -> None:
        super().__init__(contents, metric)
        self.pairs, self.scorable = pairs, pairs.is_mixed & (pairs.weights > 0)

    def describe(self) -> tuple[str, str, str]:
        score = "the share of left-out pairs that are ordered rightly (Airola et al., 2011)"
        return score, f"based on the variance of DeLong et al. (1988), {_INFLATED}", self.name

    def spread_by_units(self, a: str, b: str) -> None:
        return None

    def _score(self, model: str, kept: BoolArray) -> float:
        return self.pairs.mean(self.by_split(model)[kept], kept)

    def _estimate(
        self, models: Sequence[str], kept: BoolArray, value: float, level: float
    ) -> Estimate:
        scores = contrast([self.by_split(m)[kept] for m in models])
        spread = self.pairs.spread(scores, kept, is_difference=len(models) > 1)
        if spread is None:
            return Estimate(value).noting("One member of a class gives no interval.")
        spread = replace(spread, error=beyond_rounding(spread.error, 1))
        if len(models) > 1:
            return t_interval(value, spread, level)
        return skewed_interval(value, spread, level, self.metric.info.limits)


class PooledMethod(IntervalMethod):
    """Scores all the pooled rows at once. Subclasses give the standard error."""

    _error_from: str
    _error_source: str

    def __init__(self, pool: PooledEntries, metric: Metric) -> None:
        super().__init__(pool.contents, metric, pool.split_of)
        self.pool = pool
        self.name = self._named(self._error_from)

    def describe(self) -> tuple[str, str, str]:
        is_share, unit = self.metric.standard == "accuracy", self.pool.unit_name
        leaning = "t intervals, made asymmetric to respect any bounds of the score"
        form = "Wilson (1927) intervals" if is_share else leaning
        interval = f"{form}, with a variance from {self._error_source} {unit}s, {_INFLATED}"
        usual = self._named("Wilson") if is_share else self.name
        score = "computed once over the pooled predictions"
        return score + _REBALANCED * self.contents.is_rebalanced, interval, usual

    @abstractmethod
    def _error(
        self, models: Sequence[str], kept: BoolArray, value: float
    ) -> tuple[float, FloatArray] | None:
        """Return the standard error, before any correction, and each unit's deviation."""

    def _scored(self, model: str) -> BoolArray:
        kept = self.pool.answered(model, self.metric)
        return np.asarray(kept & np.isfinite(self.score(model, kept)))

    def _score(self, model: str, kept: BoolArray) -> float:
        predictions = self.pool.predictions(model, self.metric, kept)
        score = float(score_sets(predictions, model, self.metric)[0])
        return score if np.isfinite(score) else np.nan

    def _by_part(self, model: str) -> FloatArray:
        kept, part_of = self.scored(model), self.pool.units % N_PARTS
        with catching():  # the metric may be undefined on a part
            return np.array([self.score(model, kept & (part_of == at)) for at in range(N_PARTS)])

    def _estimate(
        self, models: Sequence[str], kept: BoolArray, value: float, level: float
    ) -> Estimate:
        shares = np.bincount(self.pool.units[kept], self.pool.shares(kept))
        found = self._error(models, kept, value) if np.count_nonzero(shares) > 1 else None
        if found is None:
            return Estimate(value).noting(f"Too few {self.pool.unit_name}s for an interval.")
        n_units = effective_count(shares)
        dof = max(n_units - 1, 1)
        error = beyond_rounding(found[0], self.score(models[0], kept))
        error *= (self.pool.inflation * (dof + 1) / dof) ** 0.5
        spread = Spread(error, dof, folded(found[1]))
        if len(models) > 1:
            return t_interval(value, spread, level)
        if self.metric.standard != "accuracy":
            return skewed_interval(value, spread, level, self.metric.info.limits)
        most = effective_count(self.pool.shares(kept)) / self.pool.inflation
        trials = min(trials_of(value, error) or n_units / self.pool.inflation, most)
        return replace(
            wilson_interval(min(value, 1), trials, dof, level), method=self._named("Wilson")
        )

    def entries(self, kept: BoolArray) -> BoolArray:
        return kept

    def _named(self, method: str) -> str:
        unit = self.pool.unit_name
        pooled = "pooled" + " and rebalanced" * self.contents.is_rebalanced
        return f"{pooled}, corrected {method}" + ("" if unit == "sample" else f" by {unit}")


class PooledT(PooledMethod):
    """Averages a loss for each row, and takes the variance of its sums within units."""

    _error_from, _error_source = "t", "the losses of the"

    def applies_to(self, models: Iterable[str]) -> bool:
        if not self.metric.info.is_mean_of_rows:
            return False
        masks = {model: self.scored(model) for model in models}
        return all(self._by_row(m, kept) is not None for m, kept in masks.items() if kept.any())

    def _by_row(self, model: str, kept: BoolArray) -> FloatArray | None:
        return self.pool.predictions(model, self.metric, kept).row_scores(self.metric)

    def _error(
        self, models: Sequence[str], kept: BoolArray, value: float
    ) -> tuple[float, FloatArray] | None:
        values, pool = contrast([self._by_row(model, kept) for model in models]), self.pool
        sums = sums_by(pool.units[kept], pool.shares(kept) * (values - value), pool.n_units)
        return float(np.linalg.norm(sums)), sums


class PooledBootstrap(PooledMethod):
    """Takes the standard error of any metric from a bootstrap over the units."""

    _error_from = "bootstrap"
    _error_source = f"{N_RESAMPLES:,} bootstrap resamples (Efron, 1979) of the"

    def __init__(
        self, pool: PooledEntries, metric: Metric, progress: Progress | None = None
    ) -> None:
        super().__init__(pool, metric)
        self._bootstrap = Bootstrap(pool.n_units, progress=progress)

    def _resampled(self, model: str, kept: BoolArray) -> FloatArray:
        predictions, units = self.pool.predictions(model, self.metric, kept), self.pool.units[kept]
        return self._bootstrap.scores(predictions, self.metric, units, self.score(model, kept))

    def _error(
        self, models: Sequence[str], kept: BoolArray, value: float
    ) -> tuple[float, FloatArray] | None:
        values = contrast([self._remembered(self._resampled, model, kept) for model in models])
        if np.count_nonzero(~np.isnan(values)) < N_RESAMPLES / 4:
            return None
        # A unit's deviation is in proportion to the covariance of its count with the score.
        deviations = np.nan_to_num(values - np.nanmean(values)) @ self._bootstrap.counts
        return float(np.nanstd(values, ddof=1)), deviations


def contrast(parts: Sequence[Any]) -> Any:
    """Return the one part, or the first of two less the second."""
    return parts[0] if len(parts) == 1 else parts[0] - parts[1]


def pooled_method(
    pool: PooledEntries, metric: Metric, progress: Progress | None = None
) -> PooledMethod:
    if not pool.counts_once:
        pool = replace(pool, counts_once=True)
        metric = counted_once(metric, pool.samples, pool.contents.splits.n_samples)
    rows = PooledT(pool, metric)
    return (
        rows if rows.applies_to(pool.contents.records) else PooledBootstrap(pool, metric, progress)
    )


@contextmanager
def suitable_method(contents: ResultContents, metric: Metric) -> Iterator[IntervalMethod]:
    """Choose the method that suits the splits and the metric."""
    if not aggregation.must_pool(contents, metric):
        pairs = aggregation.pairs_for(contents, metric)
        yield DeLong(contents, metric, pairs) if pairs else CorrectedT(contents, metric)
        return
    check_replayable(metric)
    contents = for_metric(contents, metric)
    warn_of_pooled_ranking(contents, metric)
    with shown_progress(contents, len(contents.records)) as progress:
        yield pooled_method(PooledEntries.of(contents), metric, progress)
