"""Scoring with scikit-learn's scorers and a stand-in that replays a model's predictions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.core.rows import take_rows
from dcv.scoring.metric import Metric

NOT_A_NUMBER = "scoring must return a number"

# Left alone, these guess which class each column belongs to from the labels in the test set.
_TAKE_LABELS = ("neg_log_loss", "neg_brier_score", "d2_log_loss", "d2_brier", "top_k", "roc_auc_ov")


def as_estimator_returns(response: Array, target: Target) -> Any:
    """A kept response in scikit-learn's shape: several outputs make a list of matrices."""
    if response.ndim < 3 or not target.has_classes:
        return response
    widths = [len(classes) for classes in target.classes_by_output]
    return [response[:, output, :width] for output, width in enumerate(widths)]


class StandIn(BaseEstimator):
    """Answers each response method with what the fitted model answered."""

    def __init__(self, responses: Mapping[str, Array], target: Target) -> None:
        self.responses = responses
        self.target = target

    @property
    def classes_(self) -> Any:
        if self.target.is_single_label or any(r.ndim == 3 for r in self.responses.values()):
            return self.target.classes
        # One column per label: scikit-learn's multilabel models number them. Three at least,
        # or a scorer would take them for the two classes of one label and keep a single column.
        return np.arange(max(3, self.target.values.shape[1]))

    def __getattr__(self, name: str) -> Callable[[Any], Any]:
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)

        def replay(X: Any) -> Any:
            return as_estimator_returns(self.responses[name].copy(), self.target)

        replay.__name__ = name
        return replay

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.target.has_classes else "regressor"
        return tags


def replay_score(
    metric: Metric, target: Target, rows: IntArray, responses: Mapping[str, Array]
) -> float:
    """The metric on one test set, by its scorer."""
    params = metric.params.for_rows(rows)
    if target.is_single_label and (metric.standard or "").startswith(_TAKE_LABELS):
        params["labels"] = target.classes
    truth = take_rows(target.y, rows)
    # A scorer takes keywords other than sample_weight only while routing is on.
    routing = get_config()["enable_metadata_routing"] or bool(params.keys() - {"sample_weight"})
    with config_context(enable_metadata_routing=routing):
        return as_number(metric.scorer(StandIn(responses, target), None, truth, **params), metric)


def as_number(score: Any, metric: Metric) -> float:
    if np.size(score) != 1 or np.asarray(score).dtype.kind not in "biuf":
        raise ValueError(
            f"{NOT_A_NUMBER}, got {score} ({type(score)}) instead. (scorer={metric.name})"
        )
    return float(np.asarray(score).item())
