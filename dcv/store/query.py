"""Decide whether a saved outcome holds what a round asks of a model.

Each outcome is saved with *tags*, in the column ``answers``, which say what it holds without its
being read:

- ``response:<method>``, or ``no_response:<method>`` if the model lacks that method;
- ``score:``, ``train_score:``, ``new:`` and ``extract:``, with the fingerprint of what was asked;
- ``split:`` and ``rows:``, which identify its splits.

A missing score needs no fit if it can be computed from the saved responses.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.model import Model
from dcv.core.outcome import Outcome
from dcv.fitting.job import Outputs
from dcv.scoring.metric import Metric
from dcv.store.documents import (
    Document,
    SavedOutcome,
)
from dcv.store.keys import Digest, ModelKeys


@dataclass(frozen=True, eq=False)
class CacheQuery:
    """What a round asks of one model."""

    model: Model
    keys: ModelKeys
    outputs: Outputs
    rows: Mapping[int, str] | None = None
    """For a backtest, each split's tag by its number; see backtest_keys.py."""

    @property
    def metrics(self) -> list[Metric]:
        is_scored = self.outputs.scores or self.outputs.train_scores
        return [metric for metric, _ in self.keys.metrics] if is_scored else []

    @property
    def no_key_reason(self) -> str:
        """Say why no saved outcome can be used, or return "" if one can."""
        needed = [self.keys.fit, *(digest for _, digest in self._model_outputs())]
        return next((digest.no_key_reason for digest in needed if digest.no_key_reason), "")

    @property
    def asks_own_code(self) -> bool:
        """Return whether a scorer or an extract of the user's is called on the fitted model."""
        return any(digest.has_own_code for _, digest in self._model_outputs())

    def tags_for(self, outcome: Outcome) -> list[str]:
        """List the tags to save with a fresh outcome."""
        absent = [method for method in self.model.methods if method not in outcome.responses]
        if not self.outputs.responses:  # spare ones are also absent where asking for them raised
            absent = [method for method in absent if not hasattr(self.model.estimator, method)]
        asked = self._model_outputs()
        if self.outputs.scores:
            asked += [("score", digest) for m, digest in self.keys.metrics if not m.needs_model]
        return [
            *(f"response:{method}" for method in outcome.responses),
            *(f"no_response:{method}" for method in absent),
            *(f"{kind}:{digest.value}" for kind, digest in asked if digest.value),
            *(self.rows[number] for number in outcome.splits.tolist() if self.rows),
        ]

    def is_satisfied_by(self, tags: Collection[str]) -> bool:
        """Return whether an outcome with these tags has, or can give, every output."""
        methods = self.model.methods if self.outputs.responses else ()
        scored = self.keys.metrics if self.outputs.scores else ()
        return (
            all(f"{kind}:{digest.value}" in tags for kind, digest in self._model_outputs())
            and all(f"response:{m}" in tags or f"no_response:{m}" in tags for m in methods)
            and all(f"score:{d.value}" in tags or _can_score(m, tags) for m, d in scored)
        )

    def usable(self, saved: SavedOutcome, tags: Collection[str]) -> BoolArray:
        """Return a mask of the splits, without those whose failed score or extract needs a fit."""
        need_refit = {
            metric.name
            for metric in self.metrics
            if self.outputs.train_scores or not _can_score(metric, tags)
        }
        failed = [
            failure.split
            for failure in saved.outcome.failures
            if failure.metric in need_refit or (failure.kind == "extract" and self.outputs.extracts)
        ]
        return np.isin(saved.outcome.splits, failed, invert=True)

    def to_score(self, saved: SavedOutcome, tags: Collection[str]) -> list[Metric]:
        """List the metrics to compute from the saved responses: new, failed, or the user's own."""
        failed = {failure.metric for failure in saved.outcome.failures}
        return [
            metric
            for metric, digest in (self.keys.metrics if self.outputs.scores else ())
            if _can_score(metric, tags)
            and (
                digest.has_own_code or metric.name in failed or f"score:{digest.value}" not in tags
            )
        ]

    def selection(self, saved: SavedOutcome, tags: Collection[str]) -> Document:
        """Return the fields of a revision that say which parts of the outcome are wanted."""
        outcome, outputs = saved.outcome, self.outputs
        scores, train_scores = (
            self._own_scores(saved, names) for names in (outcome.scores, outcome.train_scores)
        )
        stale = {metric.name for metric in self.to_score(saved, tags)}
        return {
            "responses": [method for method in outcome.responses if method in self.model.methods],
            "scores": [name for name in scores if name not in stale] if outputs.scores else [],
            "train_scores": train_scores if outputs.train_scores else [],
            "new": outputs.new,
            "extracts": outputs.extracts,
        }

    def _own_scores(self, saved: SavedOutcome, names: Collection[str]) -> list[str]:
        """Pick this run's scores. A scorer that returns a dict has names that no metric has."""
        own = {metric.name for metric in self.metrics}
        has_dict = any(m.needs_model and m.name not in names for m in self.metrics)
        return [name for name in names if name in own or (has_dict and name not in saved.metrics)]

    def _model_outputs(self) -> list[tuple[str, Digest]]:
        """List (kind, digest) of the outputs that need the fitted model, not just predictions."""
        keys, outputs = self.keys, self.outputs
        return [
            *(("score", digest) for m, digest in keys.metrics if outputs.scores and m.needs_model),
            *(("train_score", digest) for _, digest in keys.metrics if outputs.train_scores),
            *([("new", keys.new)] if outputs.new else []),
            *([("extract", keys.extract)] if outputs.extracts else []),
        ]


def _can_score(metric: Metric, tags: Collection[str]) -> bool:
    """Return whether the response that the metric would choose was saved."""
    for method in metric.methods:
        if f"no_response:{method}" not in tags:
            return f"response:{method}" in tags
    return not metric.needs_model
