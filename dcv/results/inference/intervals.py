"""The methods that give a score its confidence interval, and the choice between them.

Each method defines a score and its standard error. ``IntervalMethod`` adds what they share: paired
differences, and bounds that keep an interval plausible where the standard error is poor. The
formulas are in docs/reference/results.md, under "How the intervals are made".

A method scores *items*: the splits if it averages, and the entries if it pools. ``kept`` is always
a mask of shape (n_items,), by which two models are compared on the items that both have.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray, sums_by
from dcv.core.optional_pandas import pd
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
    StandardError,
    asymmetric_interval,
    beyond_rounding,
    bundled,
    effective_sample_size,
    effective_trials,
    markov_bound,
    t_interval,
    wilson_interval,
)
from dcv.results.inference.jackknife import MOST_SPLITS, Jackknife
from dcv.results.inference.pooled_entries import PooledEntries
from dcv.results.rebalancing import for_metric, warn_of_pooled_ranking
from dcv.scoring.info import denominator
from dcv.scoring.metric import Metric

T = TypeVar("T")

_INFLATED = "inflated for overlapping training sets after Nadeau and Bengio (2003)"
_REBALANCED = (
    " of a second round, in which random rows were also left out so that all the training sets "
    "had the same class counts (Austin, Pe'er and Korem)"
)
_NO_VARIANCE = (
    "The scores do not vary, so the interval has no width; the true uncertainty is larger."
)


class IntervalMethod(ABC):
    """Scores the models of a result by one metric, and gives intervals for those scores."""

    name: str
    pool: PooledEntries

    def __init__(self, contents: ResultContents, metric: Metric, split_of: IntArray) -> None:
        """``split_of`` has the position of each item's split, shape (n_items,)."""
        self.contents, self.metric, self._split_of = contents, metric, split_of
        self.scorable = np.ones(len(contents.splits), bool)
        """Marks the splits on which the metric can have a value."""
        self._cache: dict[tuple[Any, ...], Any] = {}

    def scored(self, model: str) -> BoolArray:
        """Mark the items on which the model has a score."""
        return self._cached(self._scored, model)

    def tried(self, model: str) -> BoolArray:
        """Mark the items on which the model was run, whether or not it failed."""
        return self.contents.records[model].is_run[self._split_of]

    def score(self, model: str, kept: BoolArray) -> float:
        """Return the model's score on the kept items, or NaN if there are none."""
        return self._cached(self._score, model, kept) if kept.any() else np.nan

    def count_splits(self, kept: BoolArray) -> int:
        """Count the splits that have a kept item."""
        positions = self._split_of[kept]
        return int(np.count_nonzero(np.diff(positions, prepend=-1)))

    def count_rows(self, kept: BoolArray) -> int:
        """Count the entries of the kept items."""
        return int(np.count_nonzero(self.entries(kept)))

    def interval(self, model: str, level: float) -> Estimate:
        """Estimate one model's score, on all the items where it has one."""
        kept, limits = self.scored(model), self.metric.info.limits
        estimate = self._estimate_contrast([model], kept, level)
        if np.isnan(estimate.low):
            return estimate
        if estimate.low == estimate.high:
            estimate = self._with_width(estimate, kept, level)
        elif np.isinf(limits).sum() == 1:
            limits = self._limits_of_loss(model, estimate, level)
        if estimate.low < estimate.high and self._is_proportion:
            estimate = estimate.widened_to(*self._binomial_bounds(model, estimate.value, level))
        return estimate.clipped(*limits)

    def difference(self, a: str, b: str, level: float) -> Estimate:
        """Estimate ``a - b`` on the items where both have a score."""
        estimate = self._estimate_contrast([a, b], self.scored(a) & self.scored(b), level)
        if estimate.low == estimate.high != 0:
            estimate = estimate.with_notes(_NO_VARIANCE)
        lowest, highest = self.metric.info.limits
        return estimate.clipped(lowest - highest, highest - lowest)

    def error_by_units(self, a: str, b: str) -> StandardError | None:
        """Return a second standard error of ``a - b``, from the units, if the items are splits."""
        return None

    @abstractmethod
    def describe(self) -> tuple[str, str, str]:
        """Return a phrase for the score, a phrase for the interval, and the usual ``method``."""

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
        """Turn a mask over the items into one over the entries of ``pool``."""

    @abstractmethod
    def _by_part(self, model: str) -> FloatArray:
        """Return the model's scores on several parts of the data, for ``markov_bound``."""

    def _estimate_contrast(self, models: Sequence[str], kept: BoolArray, level: float) -> Estimate:
        """Estimate one model's score, or the difference of two, without any bounds."""
        scores = [self.score(model, kept) for model in models]
        value = contrast(scores)
        if np.isnan(value):
            return Estimate(method=self.name)
        estimate = self._estimate(models, kept, beyond_rounding(value, scores[0]), level)
        return replace(estimate, method=estimate.method or self.name)

    def _with_width(self, estimate: Estimate, kept: BoolArray, level: float) -> Estimate:
        """Mend an interval of no width, or else note that it has none.

        An AUC or F1 of exactly 0 or 1 gets Wilson's interval, with a trial for each unit of the
        rarest class.
        """
        target = self.contents.target
        is_extreme = np.isclose(estimate.value, self.metric.info.limits).any()
        if not (self._is_proportion and target.is_single_label and is_extreme):
            return estimate.with_notes(_NO_VARIANCE)
        entries = self.entries(kept)
        units = pd.Series(self.pool.units[entries])
        rarest = units.groupby(target.codes[self.pool.samples[entries]]).nunique().min()
        low, high = self._wilson_bounds(estimate.value, float(rarest), units.nunique(), level)
        return replace(estimate, low=low, high=high, method="Wilson, rarest class")

    @property
    def _is_proportion(self) -> bool:
        """Whether the score is a proportion of labelled rows, or the negative of one."""
        has_labels = self.contents.target.is_single_label or self.metric.standard == "accuracy"
        return has_labels and self.metric.info.limits in ((0, 1), (-1, 0))

    def _binomial_bounds(self, model: str, value: float, level: float) -> tuple[float, float]:
        """Return Wilson's interval for the score, taking the samples as independent trials.

        The true interval cannot be narrower, though a few splits often agree more closely by
        chance. The trials are the metric's denominator: for recall, the positives.
        """
        entries = self.entries(self.scored(model))
        samples, shares = self.pool.samples[entries], self.pool.shares(entries)
        n_samples = effective_sample_size(np.bincount(samples, shares))
        predicted = self.pool.predictions(model, self.metric, entries).responses.get("predict")
        counts = denominator(self.metric.scorer, self.contents.target.values[samples], predicted)
        trials, counted = n_samples, shares * (counts > 0)
        if counted.any():
            counted /= counted.sum()
            trials = effective_sample_size(np.bincount(samples, counted)) * float(counted @ counts)
        return self._wilson_bounds(value, min(trials, n_samples), n_samples, level)

    def _wilson_bounds(
        self, value: float, trials: float, n_units: float, level: float
    ) -> tuple[float, float]:
        """Return Wilson's interval on the metric's own range, which is (0, 1) or (-1, 0)."""
        lowest = self.metric.info.limits[0]
        share = float(np.clip(value - lowest, 0, 1))
        found = wilson_interval(share, trials, max(n_units - 1, 1), level)
        return lowest + found.low, lowest + found.high

    def _limits_of_loss(self, model: str, estimate: Estimate, level: float) -> tuple[float, float]:
        """Return the limits of a loss or an R², without the near-perfect scores that are ruled out.

        One large error widens an interval on both sides, but is no evidence of a perfect model.
        """
        lowest, highest = self.metric.info.limits
        perfect = highest if np.isinf(lowest) else lowest
        loss = abs(estimate.value - perfect)
        if estimate.high - estimate.low < loss:  # far from perfect, so no parts need scoring
            return lowest, highest
        parts = np.abs(self._by_part(model) - perfect)
        least = markov_bound(loss, parts[np.isfinite(parts)], level)
        return lowest + least, highest - least

    def _cached(self, compute: Callable[..., T], model: str, *masks: BoolArray) -> T:
        """Return ``compute(model, *masks)``, computing it only once for the same arguments."""
        key = compute.__name__, model, *(np.packbits(mask).tobytes() for mask in masks)
        if key not in self._cache:
            self._cache[key] = compute(model, *masks)
        answer: T = self._cache[key]
        return answer


class CorrectedT(IntervalMethod):
    """Averages the splits' scores, with the corrected t interval of Nadeau and Bengio (2003).

    For J scores with standard deviation s, the standard error is ``s · sqrt(1 / J + n_test /
    n_train)``, on J - 1 degrees of freedom. If the scores tie or there is only one, s says nothing,
    and a pooled method or the jackknife gives the width.
    """

    name = "corrected t"

    def __init__(self, contents: ResultContents, metric: Metric) -> None:
        super().__init__(contents, metric, np.arange(len(contents.splits)))
        self.scorable = aggregation.scorable(contents, metric)

    def describe(self) -> tuple[str, str, str]:
        interval = (
            "t intervals over the splits, with the correction for overlapping training sets of "
            "Nadeau and Bengio (2003)"
        )
        interval += ", and no narrower than those of Wilson (1927)" * self._is_proportion
        return "the mean over the splits", interval, self.name

    def by_split(self, model: str) -> FloatArray:
        """Return the model's score on each split, shape (n_splits,), with NaN where it has none."""
        return self._cached(self._by_split, model)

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
        is_tie = deviation <= self._tie_tolerance(kept) and (count > 1 or len(models) == 1)
        if is_tie and (pooled := self._pooled_for(models)):
            # A few folds often tie by chance, while their rows still show the uncertainty.
            return pooled._estimate_contrast(models, self.entries(kept), level).shifted_to(value)
        if count == 1:
            if se := self._by_jackknife(models, kept):
                return replace(t_interval(value, se, level), method="corrected jackknife")
            return Estimate(value).with_notes("One split's score gives no interval.")
        splits = self.contents.splits
        ratio = splits.tests.sizes[kept].mean() / splits.train_sizes[kept].mean()
        influence = np.zeros(len(kept))
        influence[kept] = contrast(scores) - value
        error = deviation * float(np.sqrt(1 / count + ratio))
        return t_interval(value, StandardError(error, count - 1, bundled(influence)), level)

    def error_by_units(self, a: str, b: str) -> StandardError | None:
        return self._by_jackknife([a, b], self.scored(a) & self.scored(b))

    def _by_jackknife(self, models: Sequence[str], kept: BoolArray) -> StandardError | None:
        if self.metric.needs_model or not 0 < np.count_nonzero(kept) <= MOST_SPLITS:
            return None
        scores = {model: self.by_split(model)[kept] for model in models}
        se = self.jackknife.standard_error(scores, np.flatnonzero(kept))
        scale = self.score(models[0], kept)
        return se and replace(se, value=beyond_rounding(se.value, scale))

    def _tie_tolerance(self, kept: BoolArray) -> float:
        """Return the standard deviation of the splits' scores up to which they count as tied.

        It is half of what one more wrong label would give to equal scores. Folds that differ in
        size by a row do not tie exactly, even on the same number of errors.
        """
        sizes = self.contents.splits.tests.sizes[kept]
        return 0.5 / float(sizes.mean() * np.sqrt(len(sizes))) if self._counts_labels else 0.0

    def _pooled_for(self, models: Sequence[str]) -> "PooledMethod | None":
        """Return the pooled method to use when the splits tie, if a quick one applies."""
        if self._pooled_t.applies_to(models):
            return self._pooled_t
        return self._pooled_bootstrap if self._counts_labels else None

    @property
    def _counts_labels(self) -> bool:
        """Whether the metric counts right and wrong labels, so that ties are likely."""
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
    def _pooled_t(self) -> "PooledT":
        return PooledT(self.pool, self.metric)

    @cached_property
    def _pooled_bootstrap(self) -> "PooledBootstrap":
        return PooledBootstrap(self.pool, self.metric)


class DeLong(CorrectedT):
    """Takes the AUC as the share of left-out pairs that are ordered rightly (Airola et al., 2011).

    ``Pairs.standard_error`` has the variance.
    """

    name = "leave-pair-out, corrected DeLong"

    def __init__(self, contents: ResultContents, metric: Metric, pairs: Pairs) -> None:
        super().__init__(contents, metric)
        self.pairs, self.scorable = pairs, pairs.is_mixed & (pairs.weights > 0)

    def describe(self) -> tuple[str, str, str]:
        score = "the share of left-out pairs that are ordered rightly (Airola et al., 2011)"
        return score, f"based on the variance of DeLong et al. (1988), {_INFLATED}", self.name

    def error_by_units(self, a: str, b: str) -> None:
        return None

    def _score(self, model: str, kept: BoolArray) -> float:
        return self.pairs.mean(self.by_split(model)[kept], kept)

    def _estimate(
        self, models: Sequence[str], kept: BoolArray, value: float, level: float
    ) -> Estimate:
        scores = contrast([self.by_split(m)[kept] for m in models])
        se = self.pairs.standard_error(scores, kept, is_difference=len(models) > 1)
        if se is None:
            return Estimate(value).with_notes("One member of a class gives no interval.")
        se = replace(se, value=beyond_rounding(se.value, 1))
        if len(models) > 1:
            return t_interval(value, se, level)
        return asymmetric_interval(value, se, level, self.metric.info.limits)


class PooledMethod(IntervalMethod):
    """Scores the entries of all the splits at once. Subclasses give the standard error.

    Its square is multiplied by ``nadeau_bengio_factor`` and by n / (n - 1), where n is the
    effective number of units, and has n - 1 degrees of freedom.
    """

    _error_from: str
    _error_source: str

    def __init__(self, pool: PooledEntries, metric: Metric) -> None:
        super().__init__(pool.contents, metric, pool.split_of)
        self.pool = pool
        self.name = self._named(self._error_from)

    def describe(self) -> tuple[str, str, str]:
        is_accuracy, unit = self.metric.standard == "accuracy", self.pool.unit_name
        asymmetric = "t intervals, made asymmetric to respect any bounds of the score"
        form = "Wilson (1927) intervals" if is_accuracy else asymmetric
        interval = f"{form}, with a variance from {self._error_source} {unit}s, {_INFLATED}"
        usual = self._named("Wilson") if is_accuracy else self.name
        score = "computed once over the pooled predictions"
        return score + _REBALANCED * self.contents.is_rebalanced, interval, usual

    @abstractmethod
    def _error(
        self, models: Sequence[str], kept: BoolArray, value: float
    ) -> tuple[float, FloatArray] | None:
        """Return the standard error, before any correction, and each unit's influence.

        The answer is None if too few resamples have a score.
        """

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
            return Estimate(value).with_notes(f"Too few {self.pool.unit_name}s for an interval.")
        n_units = effective_sample_size(shares)
        dof = max(n_units - 1, 1)
        error = beyond_rounding(found[0], self.score(models[0], kept))
        error *= (self.pool.inflation * (dof + 1) / dof) ** 0.5
        se = StandardError(error, dof, bundled(found[1]))
        if len(models) > 1:
            return t_interval(value, se, level)
        if self.metric.standard != "accuracy":
            return asymmetric_interval(value, se, level, self.metric.info.limits)
        most = effective_sample_size(self.pool.shares(kept)) / self.pool.inflation
        trials = min(effective_trials(value, error) or n_units / self.pool.inflation, most)
        return replace(
            wilson_interval(min(value, 1), trials, dof, level), method=self._named("Wilson")
        )

    def entries(self, kept: BoolArray) -> BoolArray:
        return kept

    def _named(self, method: str) -> str:
        """Return the text of the column ``method``, such as "pooled, corrected t by group"."""
        unit = self.pool.unit_name
        pooled = "pooled" + " and rebalanced" * self.contents.is_rebalanced
        return f"{pooled}, corrected {method}" + ("" if unit == "sample" else f" by {unit}")


class PooledT(PooledMethod):
    """Takes the cluster-robust standard error of a metric that is a mean over rows.

    Its square is the sum over the units of ``(Σ w_i (loss_i - mean))²``, where i runs over a unit's
    entries and all the weights w sum to 1.
    """

    _error_from, _error_source = "t", "the losses of the"

    def applies_to(self, models: Iterable[str]) -> bool:
        """Tell whether a formula gives each entry's score for all of these models."""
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
    """Takes any metric's standard error as its standard deviation over resamples of the units."""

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
        values = contrast([self._cached(self._resampled, model, kept) for model in models])
        if np.count_nonzero(~np.isnan(values)) < N_RESAMPLES / 4:
            return None
        # A unit's influence is in proportion to the covariance of its count with the score.
        influence = np.nan_to_num(values - np.nanmean(values)) @ self._bootstrap.counts
        return float(np.nanstd(values, ddof=1)), influence


def contrast(parts: Sequence[Any]) -> Any:
    """Return ``a`` for ``[a]``, and ``a - b`` for ``[a, b]``."""
    return parts[0] if len(parts) == 1 else parts[0] - parts[1]


def pooled_method(
    pool: PooledEntries, metric: Metric, progress: Progress | None = None
) -> PooledMethod:
    """Return ``PooledT`` if it applies, or else ``PooledBootstrap``. Each sample counts once."""
    if not pool.counts_once:
        pool = replace(pool, counts_once=True)
        metric = counted_once(metric, pool.samples, pool.contents.splits.n_samples)
    rows = PooledT(pool, metric)
    return (
        rows if rows.applies_to(pool.contents.records) else PooledBootstrap(pool, metric, progress)
    )


@contextmanager
def suitable_method(contents: ResultContents, metric: Metric) -> Iterator[IntervalMethod]:
    """Choose the method that suits the splits and the metric, with a progress bar if it is slow.

    For a pooled ranking metric, this may fit the rebalanced round.
    """
    if not aggregation.must_pool(contents, metric):
        pairs = aggregation.pairs_for(contents, metric)
        yield DeLong(contents, metric, pairs) if pairs else CorrectedT(contents, metric)
        return
    check_replayable(metric)
    contents = for_metric(contents, metric)
    warn_of_pooled_ranking(contents, metric)
    with shown_progress(contents, len(contents.records)) as progress:
        yield pooled_method(PooledEntries.of(contents), metric, progress)
