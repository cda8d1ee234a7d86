"""What a round asks of a model's fits, and how much of that a saved outcome answers."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.model import Model
from dcv.core.outcome import Outcome
from dcv.fitting.job import Outputs
from dcv.scoring.metric import Metric
from dcv.store.documents import Document, Saved
from dcv.store.keys import ModelKeys, Print


@dataclass(frozen=True, eq=False)
class Question:
    """An outcome is saved with a list of *answers*: words such as ``score:<fingerprint>``."""

    model: Model
    keys: ModelKeys
    outputs: Outputs

    @property
    def metrics(self) -> list[Metric]:
        is_scored = self.outputs.scores or self.outputs.train_scores
        return [metric for metric, _ in self.keys.metrics] if is_scored else []

    @property
    def obstacle(self) -> str:
        """Why no saved outcome can serve, if that is so."""
        needed = [self.keys.fit, *(mark for _, mark in self._of_the_model())]
        return next((mark.obstacle for mark in needed if mark.obstacle), "")

    def answers_in(self, outcome: Outcome) -> list[str]:
        """What a fresh outcome answers."""
        absent = [method for method in self.model.methods if method not in outcome.responses]
        if not self.outputs.responses:  # spare ones are also absent where asking for them raised
            absent = [method for method in absent if not hasattr(self.model.estimator, method)]
        asked = self._of_the_model()
        if self.outputs.scores:
            asked += [("score", mark) for m, mark in self.keys.metrics if not m.needs_model]
        return [
            *(f"response:{method}" for method in outcome.responses),
            *(f"no_response:{method}" for method in absent),
            *(f"{kind}:{mark.digest}" for kind, mark in asked if mark.digest),
        ]

    def is_answered_by(self, answers: Collection[str]) -> bool:
        methods = self.model.methods if self.outputs.responses else ()
        scored = self.keys.metrics if self.outputs.scores else ()
        return (
            all(f"{kind}:{mark.digest}" in answers for kind, mark in self._of_the_model())
            and all(f"response:{m}" in answers or f"no_response:{m}" in answers for m in methods)
            and all(f"score:{p.digest}" in answers or _can_score(m, answers) for m, p in scored)
        )

    def usable(self, saved: Saved, answers: Collection[str]) -> BoolArray:
        """For each split, whether it is free of failed scores that only a new fit can make good."""
        beyond_repair = {
            metric.name
            for metric in self.metrics
            if self.outputs.train_scores or not _can_score(metric, answers)
        }
        failed = [f.split for f in saved.outcome.failures if f.metric in beyond_repair]
        return np.isin(saved.outcome.splits, failed, invert=True)

    def to_score(self, saved: Saved, answers: Collection[str]) -> list[Metric]:
        """The metrics to compute from the saved responses: new ones, and those that failed."""
        failed = {failure.metric for failure in saved.outcome.failures}
        return [
            metric
            for metric, mark in (self.keys.metrics if self.outputs.scores else ())
            if _can_score(metric, answers)
            and (metric.name in failed or f"score:{mark.digest}" not in answers)
        ]

    def selection(self, saved: Saved, answers: Collection[str]) -> Document:
        """The fields of a revision that say which parts of the outcome are wanted."""
        outcome, outputs = saved.outcome, self.outputs
        scores, train_scores = (
            self._own_scores(saved, names) for names in (outcome.scores, outcome.train_scores)
        )
        stale = {metric.name for metric in self.to_score(saved, answers)}
        return {
            "responses": [method for method in outcome.responses if method in self.model.methods],
            "scores": [name for name in scores if name not in stale] if outputs.scores else [],
            "train_scores": train_scores if outputs.train_scores else [],
            "new": outputs.new,
            "extracts": outputs.extracts,
        }

    def _own_scores(self, saved: Saved, names: Collection[str]) -> list[str]:
        """A scorer that returned a dict left its scores under names that no metric has."""
        own = {metric.name for metric in self.metrics}
        has_dict = any(m.needs_model and m.name not in names for m in self.metrics)
        return [name for name in names if name in own or (has_dict and name not in saved.metrics)]

    def _of_the_model(self) -> list[tuple[str, Print]]:
        """What is asked that predictions on the test rows cannot give."""
        keys, outputs = self.keys, self.outputs
        return [
            *(("score", mark) for m, mark in keys.metrics if outputs.scores and m.needs_model),
            *(("train_score", mark) for _, mark in keys.metrics if outputs.train_scores),
            *([("new", keys.new)] if outputs.new else []),
            *([("extract", keys.extract)] if outputs.extracts else []),
        ]


def _can_score(metric: Metric, answers: Collection[str]) -> bool:
    """Whether the response that the metric would choose is there, or known not to exist."""
    for method in metric.methods:
        if f"no_response:{method}" not in answers:
            return f"response:{method}" in answers
    return not metric.needs_model
