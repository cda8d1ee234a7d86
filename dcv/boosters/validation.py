"""Holds the rows that a booster trains or stops on, and scores its predictions of the latter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.class_columns import on_classes
from dcv.core.dataset import Target
from dcv.core.model import Params, task_of
from dcv.core.queries import Queries
from dcv.core.rows import take_rows
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions


@dataclass(frozen=True)
class FitData:
    """Holds features and labels, with the per-row arguments of the booster's ``fit``."""

    X: Any
    y: Any
    arguments: Mapping[str, Any]
    queries: Queries | None = None

    def take(self, rows: IntArray) -> "FitData":
        arguments = {name: take_rows(value, rows) for name, value in self.arguments.items()}
        return FitData(
            take_rows(self.X, rows), self.y[rows], arguments, take_rows(self.queries, rows)
        )

    def for_fit(self) -> dict[str, Any]:
        """Return the arguments in the form that the library takes."""
        return Params(self.arguments).for_rows(np.arange(len(self.y)))


class ValidationScore:
    """Computes a metric from the probabilities or numbers predicted for the validation rows."""

    def __init__(self, metric: Metric, model: Any, train: FitData, valid: FitData) -> None:
        # The training labels follow, so that the target has every class that the model knows.
        self._target = Target(np.concatenate([valid.y, train.y]), task_of(model))
        self._tests = Ragged.of(
            [np.arange(len(valid.y))] if valid.queries is None else valid.queries.members()
        )
        weights = valid.arguments.get("sample_weight")
        params = Params({} if weights is None else {"sample_weight": weights})
        self.metric = replace(metric, params=params)

    def __call__(self, predicted: Array, booster: Any = None) -> float:
        """Return the score, which for a ranker is the mean over the queries.

        Columns follow the ``classes_`` of ``booster`` if that is given, and are otherwise sorted.
        """
        target, responses = self._target, {"predict": predicted}
        if target.is_single_label:
            proba = np.c_[1 - predicted, predicted] if predicted.ndim == 1 else predicted
            proba = on_classes(target.classes, proba, "predict_proba", booster)
            finite = proba.astype(np.float64).clip(1e-300, 1 - 1e-16)  # certainty has no logit
            responses = {
                "predict": target.classes[proba.argmax(axis=1)],
                "predict_proba": proba,
                "decision_function": logit(finite[:, 1] if finite.shape[1] == 2 else finite),
            }
        elif target.has_classes:
            responses = {"predict": (predicted > 0.5).astype(int), "predict_proba": predicted}
        scores = Predictions(target, self._tests, responses).score(self.metric)
        if np.isnan(scores.values).any():
            raise ValueError(
                f"{self.metric.name} has no value on EarlyStopping's {len(predicted)} validation "
                "rows. Raise validation_fraction, or choose another scoring."
            ) from next(iter(scores.errors.values()), None)
        return float(scores.values.mean())
