"""The one score by which a search ranks a candidate, or a permutation test a target.

scikit-learn takes the mean of the splits' scores. That misleads where the test sets are too small
for the metric, so there dcv pools the predictions, by the rule that ``Result.summary`` follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.dataset import Target
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.results.contents import ResultContents
from dcv.results.entries import counted_once
from dcv.results.inference import aggregation
from dcv.results.rebalancing import rebalanced_splits, warn_of_pooled_ranking
from dcv.scoring.metric import Metric


@dataclass(frozen=True, eq=False)
class OverallScore:
    """Says on which splits to fit for one metric, and makes one score of their outcomes."""

    metric: Metric
    drawn: Splits
    """The splits as the splitter gave them."""
    splits: Splits
    """The splits to fit: ``drawn``, rebalanced if a ranking metric would otherwise be biased."""
    averaged: BoolArray
    """Marks the splits that enter the mean, shape (n_splits,). A pooled metric ignores it."""
    is_auto_pooled: bool = False
    """Whether dcv chose to pool, and not the user with ``dcv.pooled``."""

    @classmethod
    def of(cls, metric: Metric, estimators: Sequence[Any], contents: ResultContents) -> Self:
        """Choose between averaging and pooling, before any fit.

        The estimators' own ``score`` method can be pooled only if it is the same metric in all.
        """
        first, *others = (metric.for_estimator(estimator) for estimator in estimators)
        is_shared = all(other.standard == first.standard for other in others)
        plain = cls(metric, contents.splits, contents.splits, np.ones(len(contents.splits), bool))
        if contents.target.y is not None:
            warn_of_pooled_ranking(contents, first)
        if metric.is_pooled or not is_shared or contents.target.y is None:
            return plain
        if not aggregation.can_average(contents, first):
            plain = replace(plain, metric=replace(first, is_pooled=True), is_auto_pooled=True)
        return plain.for_target(contents)

    def for_target(self, contents: ResultContents) -> Self:
        """Apply this choice of averaging or pooling to the target and splits of ``contents``."""
        drawn, metric = contents.splits, self.metric
        rebalanced = rebalanced_splits(contents, metric) if self.is_auto_pooled else None
        may_skip = len(drawn) > 1 and not (metric.is_pooled or metric.needs_model)
        averaged = aggregation.scorable(contents, metric) if may_skip else np.ones(len(drawn), bool)
        return replace(self, drawn=drawn, splits=rebalanced or drawn, averaged=averaged)

    def score(self, record: Record, target: Target) -> float:
        """Score a record that has every split. A scorer's error is raised."""
        if not self.metric.is_pooled:
            scores = record.scores[self.metric.name][self.averaged]
            return float(scores.mean()) if len(scores) else np.nan
        metric = counted_once(self.metric, self.splits.tests.values, self.splits.n_samples)
        pooled = record.predictions(target).pooled().score(metric)
        if pooled.errors:
            raise pooled.errors[0]
        return float(pooled.values[0])
