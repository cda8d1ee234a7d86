"""Scores many resamples of one test set, for the bootstrap and the jackknife.

Rows belong to units, and a resample is a count for each unit. For a metric that is a function of
means, or an area under a curve, the counts act as weights, and a few matrix products score hundreds
of resamples. For any other, each resample's rows are written out and given to the scorer.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray, Ragged
from dcv.core.rows import dense
from dcv.scoring.formulas import Area, Sums
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions

_VECTORISED_AT_ONCE = 250
_SCORER_CALLS_AT_ONCE = 20
_ROWS_AT_ONCE = 500_000
_THRESHOLDS_PER_CLASS = 512

ScoreCounts = Callable[[Array], Array]
"""Takes counts of shape (n_resamples, n_units), and returns scores of shape (n_resamples,)."""


@dataclass(frozen=True, eq=False)
class ResampleScorer:
    """Scores resamples by matrix products if the metric allows, and otherwise by its scorer."""

    predictions: Predictions
    metric: Metric
    units: IntArray
    """Each row's unit, shape (n_rows,)."""
    n_units: int
    observed: float
    """The score of the rows as they are. Matrix products are used only if they reproduce it."""

    def scores(self, counts: Array) -> Iterator[FloatArray]:
        """Yield a score for each row of ``counts``, in batches. An undefined score is NaN."""
        score, step = self._scorer_and_step
        for start in range(0, len(counts), step):
            with np.errstate(all="ignore"):
                scores = score(counts[start : start + step])
            yield np.where(np.isfinite(scores), scores, np.nan)

    @property
    def is_quick(self) -> bool:
        """Whether the scorer is not needed."""
        return self._scorer_and_step[1] == _VECTORISED_AT_ONCE

    @cached_property
    def _scorer_and_step(self) -> tuple[ScoreCounts, int]:
        """The function that scores counts, and how many resamples to give it at once."""
        with np.errstate(all="ignore"):
            quick = self._vectorised()
            if quick and np.isclose(quick(np.ones((1, self.n_units)))[0], self.observed, 1e-6):
                return quick, _VECTORISED_AT_ONCE
        step = min(_SCORER_CALLS_AT_ONCE, _ROWS_AT_ONCE // len(self.units))
        return self._by_repeating_rows, max(step, 1)

    def _vectorised(self) -> ScoreCounts | None:
        predictions, metric = self.predictions, self.metric
        if sums := predictions.sums(metric):
            return self._by_sums(sums)
        if not predictions.is_averaged(metric):
            return self._by_ranks()
        parts = [
            replace(self, predictions=outputs.take(at), metric=own)._vectorised()
            for outputs, own in predictions.by_output(metric)
            for at in range(len(outputs.tests))
        ]
        return _mean_of([part for part in parts if part]) if all(parts) else None

    @cached_property
    def _weights(self) -> FloatArray:
        weights = self.predictions.weights(self.metric)
        return np.ones(len(self.units)) if weights is None else weights

    def _by_sums(self, sums: Sums) -> ScoreCounts:
        """Sum the terms within each unit once, so that a resample's means are one product."""
        rows = len(self.units)
        members = sparse.csc_array(
            (self._weights, self.units, np.arange(rows + 1)), (self.n_units, rows)
        )
        totals, sizes = dense(members @ sums.terms), members.sum(axis=1)
        return lambda counts: sums.score(counts @ totals / (counts @ sizes)[:, None])

    def _by_ranks(self) -> ScoreCounts | None:
        """Score an area under a curve: the positive class's, or the mean over the classes."""
        info, target = self.metric.info, self.predictions.target
        method = self.metric.method_in(self.predictions.responses)
        if info.area is None or method is None or not target.is_single_label:
            return None
        if binary := self.predictions.binary_scores(self.metric):
            return self._by_curve(info.area, *binary)
        codes = target.codes[self.predictions.tests.values]
        columns = enumerate(self.predictions.responses[method].reshape(len(codes), -1).T)
        return _mean_of([self._by_curve(info.area, codes == at, own) for at, own in columns])

    def _by_curve(self, area: Area, is_positive: BoolArray, y_score: Array) -> ScoreCounts:
        """Score one class's area. Rows of equal ``y_score`` share a level; 0 is the highest."""
        levels = np.unique(-y_score.astype(np.float64), return_inverse=True)[1]
        exact = self._at_levels(area, levels, is_positive)
        if levels.max() < 2 * _THRESHOLDS_PER_CLASS:
            return exact
        # A curve with fewer thresholds has nearly the same variance. Its bias is subtracted.
        coarse = self._at_levels(area, _coarsened(levels, is_positive), is_positive)
        once = np.ones((1, self.n_units))
        shift = exact(once) - coarse(once)
        return lambda counts: coarse(counts) + shift

    def _at_levels(self, area: Area, levels: IntArray, is_positive: BoolArray) -> ScoreCounts:
        """Sum the positives' and the negatives' weights by level and unit, for ``area`` to use."""

        def by_level(rows: BoolArray) -> sparse.csr_array:
            cells = self._weights[rows], (levels[rows], self.units[rows])
            return sparse.csr_array(cells, (levels.max() + 1, self.n_units))

        positives, negatives = by_level(is_positive), by_level(~is_positive)
        return lambda counts: area(positives @ counts.T, negatives @ counts.T)

    def _by_repeating_rows(self, counts: Array) -> Array:
        repeat = partial(np.repeat, np.arange(len(self.units)))
        drawn = Ragged.of([repeat(row[self.units].astype(np.intp)) for row in counts])
        tests = Ragged(self.predictions.tests.values[drawn.values], drawn.offsets)
        responses = {key: rows[drawn.values] for key, rows in self.predictions.responses.items()}
        scores, filled = np.full(len(counts), np.nan), drawn.sizes > 0
        resamples = Predictions(
            self.predictions.target, tests.take(np.flatnonzero(filled)), responses
        )
        scores[filled] = resamples.score(self.metric).values
        return scores


def _mean_of(parts: list[ScoreCounts]) -> ScoreCounts:
    return lambda counts: np.mean([part(counts) for part in parts], axis=0)


def _coarsened(levels: IntArray, is_positive: BoolArray) -> IntArray:
    """Merge neighbouring levels, keeping them fine wherever either class is dense."""
    classes = (np.sort(levels[rows]) for rows in (is_positive, ~is_positive))
    edges = [ranks[:: 1 + len(ranks) // _THRESHOLDS_PER_CLASS] for ranks in classes]
    # Each edge is a level of its own, so that a class with few rows is ranked exactly.
    return np.searchsorted(np.union1d(np.concatenate(edges), np.concatenate(edges) - 1), levels)
