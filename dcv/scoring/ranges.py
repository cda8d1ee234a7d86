"""Finds the range and the denominator of a ``make_scorer`` metric, from the function inside it.

Intervals need both. Only scikit-learn's own functions are known; any other counts as unbounded.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn import metrics

from dcv.core.arrays import Array, FloatArray
from dcv.core.sklearn_private import scorer_parts
from dcv.scoring.info import METRICS

Limits = tuple[float, float]
UNBOUNDED: Limits = (-np.inf, np.inf)

# The functions of scikit-learn that no named scorer uses.
_UNNAMED: dict[Limits, list[Callable[..., Any]]] = {
    (0, 1): [
        metrics.fbeta_score,
        metrics.zero_one_loss,
        metrics.hamming_loss,
        metrics.ndcg_score,
        metrics.label_ranking_average_precision_score,
        metrics.label_ranking_loss,
    ],
    (-1, 1): [metrics.cohen_kappa_score],
    (0, np.inf): [
        metrics.hinge_loss,
        metrics.mean_pinball_loss,
        metrics.mean_tweedie_deviance,
        metrics.coverage_error,
        metrics.dcg_score,
    ],
    (-np.inf, 1): [metrics.d2_pinball_score, metrics.d2_tweedie_score],
}

# What a row adds to the denominator, given whether it is positive and is predicted to be.
_DENOMINATORS: dict[Callable[..., Any], Callable[[Array, Array], Array]] = {
    metrics.recall_score: lambda true, predicted: true,
    metrics.precision_score: lambda true, predicted: predicted,
    metrics.jaccard_score: np.maximum,
    metrics.f1_score: np.add,
    metrics.fbeta_score: np.add,
}


def limits_of(scorer: Any) -> Limits:
    """Return the lowest and the highest score, which are known for scikit-learn's functions."""
    function, options = _function_and_options(scorer)
    limits = next((own for known, own in _known_limits() if known is function), UNBOUNDED)
    if limits == (0, 1) and options.get("adjusted"):
        limits = -1, 1
    elif limits == (0, 1) and not options.get("normalize", True):
        limits = 0, np.inf
    return _signed(limits, scorer)


def denominator(scorer: Any, truth: Array, predicted: Array | None) -> FloatArray:
    """Return what each row adds to a proportion's denominator: for recall, 1 if it is positive.

    The shape is (n_rows,). Every row adds 1 unless the metric is about one class.
    """
    function, options = _function_and_options(scorer)
    count = next((own for known, own in _DENOMINATORS.items() if known is function), None)
    is_of_one_class = options.get("average", "binary") == "binary"
    if count is None or not is_of_one_class or predicted is None or predicted.ndim > 1:
        return np.ones(len(truth))
    positive = options.get("pos_label", 1)
    return count(*(np.asarray(labels == positive, np.float64) for labels in (truth, predicted)))


@cache
def _known_limits() -> list[tuple[Any, Limits]]:
    """List scikit-learn's metric functions, each with the range of what it returns."""
    names = [name for name in metrics.get_scorer_names() if name in METRICS]
    scorers = {name: metrics.get_scorer(name) for name in names}
    named = [
        (scorer_parts(s).function, _signed(METRICS[name].limits, s)) for name, s in scorers.items()
    ]
    return named + [(function, limits) for limits, own in _UNNAMED.items() for function in own]


def _signed(limits: Limits, scorer: Any) -> Limits:
    """Negate a range if the scorer negates its function. ``0 - x`` avoids a negative zero."""
    return limits if scorer_parts(scorer).greater_is_better else (0 - limits[1], 0 - limits[0])


def _function_and_options(scorer: Any) -> tuple[Any, dict[str, Any]]:
    function, options, *_ = scorer_parts(scorer)
    if isinstance(function, partial):
        return function.func, function.keywords | options
    return function, options
