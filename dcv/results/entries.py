"""Weights a pooled score so that each sample counts once.

An entry is one split's prediction for one sample. Shuffled splits and leave-pair-out give some
samples more entries than others, which would change the prevalence of the classes. So each entry is
weighted by one over its sample's number of entries.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcv.core.arrays import FloatArray, IntArray
from dcv.core.rows import take_rows
from dcv.core.sklearn_private import scorer_parts
from dcv.core.splits import entry_weights
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import StandIn

_MOST_REPEATED_ROWS = 100_000


def counted_once(metric: Metric, samples: IntArray, n_samples: int) -> Metric:
    """Return the metric with weights that give each sample a total of one over these entries.

    ``samples`` has each entry's sample, shape (n_entries,). The metric's own weights still apply.
    """
    weights = entry_weights(samples)
    if metric.needs_model or np.all(weights == weights[:1]):
        return metric
    by_sample = np.ones(n_samples)
    by_sample[samples] = weights
    own = np.asarray(metric.params.per_row.get("sample_weight", 1), np.float64)
    per_row = {**metric.params.per_row, "sample_weight": own * by_sample}
    scorer = metric.scorer if _takes_weights(metric.scorer) else _ByRepeating(metric.scorer)
    return replace(metric, scorer=scorer, params=replace(metric.params, per_row=per_row))


def _takes_weights(scorer: Any) -> bool:
    try:
        return "sample_weight" in inspect.signature(scorer_parts(scorer).function).parameters
    except (TypeError, ValueError):
        return False


@dataclass(frozen=True)
class _ByRepeating:
    """Wraps a scorer that takes no weights, and repeats each row in proportion to its weight."""

    scorer: Callable[..., Any]

    def __call__(
        self, model: StandIn, X: None, y: Any, sample_weight: FloatArray, **params: Any
    ) -> Any:
        total, lightest = sample_weight.sum(), sample_weight[sample_weight > 0].min()
        n_rows = min(total / lightest, max(_MOST_REPEATED_ROWS, len(sample_weight)))
        ends = np.round(np.cumsum(sample_weight) * n_rows / total).astype(np.intp)
        rows = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        responses = {method: response[rows] for method, response in model.responses.items()}
        return self.scorer(StandIn(responses, model.target), X, take_rows(y, rows), **params)
