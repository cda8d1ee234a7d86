"""Finds the saved outcomes that a round can use in place of fits."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from dcv.core.arrays import BoolArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.model import Model
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.scores import score_predictions
from dcv.fitting.warning_log import WarningRecord
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.store.database import Database, Unavailable
from dcv.store.documents import (
    Document,
    SavedOutcome,
    failure_documents,
    split_checksums,
    splits_address,
    splits_from,
)
from dcv.store.keys import Digest, ModelKeys


@dataclass(frozen=True, eq=False)
class CacheQuery:
    """Says what a round asks of one model, and whether a saved outcome can supply it.

    An outcome is saved with *answers*: words such as ``response:predict`` and
    ``score:<fingerprint>``, which tell what it holds without its being read.
    """

    model: Model
    keys: ModelKeys
    outputs: Outputs
    rows: Mapping[int, str] | None = None
    """For a backtest, this has the word for each split's rows; see ``split_rows``."""

    @property
    def metrics(self) -> list[Metric]:
        is_scored = self.outputs.scores or self.outputs.train_scores
        return [metric for metric, _ in self.keys.metrics] if is_scored else []

    @property
    def no_key_reason(self) -> str:
        """Say why no saved outcome can be used, or return "" if one can."""
        needed = [self.keys.fit, *(digest for _, digest in self._of_the_model())]
        return next((digest.no_key_reason for digest in needed if digest.no_key_reason), "")

    @property
    def asks_own_code(self) -> bool:
        """Tell whether a scorer or an extract of the user's is called on the fitted model."""
        return any(digest.has_own_code for _, digest in self._of_the_model())

    def answers_in(self, outcome: Outcome) -> list[str]:
        """List the words to save with a fresh outcome."""
        absent = [method for method in self.model.methods if method not in outcome.responses]
        if not self.outputs.responses:  # spare ones are also absent where asking for them raised
            absent = [method for method in absent if not hasattr(self.model.estimator, method)]
        asked = self._of_the_model()
        if self.outputs.scores:
            asked += [("score", digest) for m, digest in self.keys.metrics if not m.needs_model]
        return [
            *(f"response:{method}" for method in outcome.responses),
            *(f"no_response:{method}" for method in absent),
            *(f"{kind}:{digest.value}" for kind, digest in asked if digest.value),
            *(self.rows[number] for number in outcome.splits.tolist() if self.rows),
        ]

    def is_answered_by(self, answers: Collection[str]) -> bool:
        methods = self.model.methods if self.outputs.responses else ()
        scored = self.keys.metrics if self.outputs.scores else ()
        return (
            all(f"{kind}:{digest.value}" in answers for kind, digest in self._of_the_model())
            and all(f"response:{m}" in answers or f"no_response:{m}" in answers for m in methods)
            and all(f"score:{d.value}" in answers or _can_score(m, answers) for m, d in scored)
        )

    def usable(self, saved: SavedOutcome, answers: Collection[str]) -> BoolArray:
        """Mark the splits without a failed score or extract that only a new fit could repair."""
        beyond_repair = {
            metric.name
            for metric in self.metrics
            if self.outputs.train_scores or not _can_score(metric, answers)
        }
        failed = [
            failure.split
            for failure in saved.outcome.failures
            if failure.metric in beyond_repair
            or (failure.kind == "extract" and self.outputs.extracts)
        ]
        return np.isin(saved.outcome.splits, failed, invert=True)

    def to_score(self, saved: SavedOutcome, answers: Collection[str]) -> list[Metric]:
        """List the metrics to compute from the saved responses: new, failed, or the user's own."""
        failed = {failure.metric for failure in saved.outcome.failures}
        return [
            metric
            for metric, digest in (self.keys.metrics if self.outputs.scores else ())
            if _can_score(metric, answers)
            and (
                digest.has_own_code
                or metric.name in failed
                or f"score:{digest.value}" not in answers
            )
        ]

    def selection(self, saved: SavedOutcome, answers: Collection[str]) -> Document:
        """Return the fields of a revision that say which parts of the outcome are wanted."""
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

    def _own_scores(self, saved: SavedOutcome, names: Collection[str]) -> list[str]:
        """Pick this run's scores. A scorer that returns a dict has names that no metric has."""
        own = {metric.name for metric in self.metrics}
        has_dict = any(m.needs_model and m.name not in names for m in self.metrics)
        return [name for name in names if name in own or (has_dict and name not in saved.metrics)]

    def _of_the_model(self) -> list[tuple[str, Digest]]:
        """List the outputs that need the fitted model, and not just its test predictions."""
        keys, outputs = self.keys, self.outputs
        return [
            *(("score", digest) for m, digest in keys.metrics if outputs.scores and m.needs_model),
            *(("train_score", digest) for _, digest in keys.metrics if outputs.train_scores),
            *([("new", keys.new)] if outputs.new else []),
            *([("extract", keys.extract)] if outputs.extracts else []),
        ]


def _can_score(metric: Metric, answers: Collection[str]) -> bool:
    """Return whether the response that the metric would choose was saved."""
    for method in metric.methods:
        if f"no_response:{method}" not in answers:
            return f"response:{method}" in answers
    return not metric.needs_model


_BY_AGE = "SELECT id, splits, answers, document FROM outcomes WHERE key = ? ORDER BY id"
# Runs that overlap in time cut their sums over splits differently, so they are taken run by run.
_BY_RUN = """
    SELECT id, splits, answers, document FROM outcomes WHERE key = ?
    ORDER BY (SELECT min(run) FROM entries WHERE outcome = outcomes.id), id
"""


@dataclass(frozen=True, eq=False)
class RestoredOutcome:
    """Holds the part of a saved outcome that a run takes, and the revision that describes it."""

    id: int
    """This is the row of the saved outcome from which it was taken."""
    revision: Document
    outcome: Outcome
    warnings: list[WarningRecord]


class OutcomeFinder:
    """Searches for one round. Two splits match if their numbers and their rows are equal."""

    def __init__(self, database: Database, round: RoundPart, target: Target) -> None:
        self._database, self._round, self._target = database, round, target
        self._splits = round.splits
        self._alike = {splits_address(round.splits): np.ones(len(round.splits), bool)}

    def restore(
        self, model: int, key: str, query: CacheQuery, missing: BoolArray
    ) -> Iterator[RestoredOutcome]:
        """Yield outcomes for the ``missing`` splits, and clear each in that mask."""
        sql = _BY_RUN if query.outputs.new else _BY_AGE
        with self._database.reading():
            rows = self._database.rows(sql, key)
        for id, splits, words, address in rows:
            answers = set(words.split())
            if not (missing.any() and query.is_answered_by(answers)):
                continue
            alike = self._matching(id, splits, answers, query)
            if not np.any(alike & missing) or (saved := self._read(id, address, model)) is None:
                continue
            places, wanted = _find(self._splits, saved.outcome.splits)
            wanted &= missing[places] & alike[places]
            wanted &= query.usable(saved, answers)
            # Predictions for X_new are summed over the splits, and cannot be taken apart.
            if wanted.all() if query.outputs.new else wanted.any():
                missing[places[wanted]] = False
                yield self._taken(id, saved, np.flatnonzero(wanted), query, answers)

    def first_run(self, key: str) -> int | None:
        """Return the oldest run that has outcomes under this key, if any can be read."""
        sql = "SELECT min(run) FROM entries JOIN outcomes ON outcome = outcomes.id WHERE key = ?"
        with suppress(Unavailable), self._database.reading():
            return cast(int | None, self._database.value(sql, key))
        return None

    def _matching(self, id: int, splits: str, answers: set[str], query: CacheQuery) -> BoolArray:
        """Mark the round's splits that the saved outcome may have too."""
        if query.rows is not None:
            return np.array([word in answers for word in query.rows.values()])
        if splits not in self._alike and not self._is_of_other_splits(answers):
            with self._database.reading():
                if self._database.has_row("outcomes", id):
                    theirs = splits_from(self._database.get(splits))
                    self._alike[splits] = _also_in(self._splits, theirs)
        return self._alike.get(splits, np.zeros(len(self._splits), bool))

    def _is_of_other_splits(self, answers: set[str]) -> bool:
        theirs = {word for word in answers if word.startswith("split:")}
        return bool(theirs and self._checksums) and theirs.isdisjoint(self._checksums)

    @cached_property
    def _checksums(self) -> set[str]:
        return split_checksums(self._splits, range(len(self._splits)))

    def _read(self, id: int, address: str, model: int) -> SavedOutcome | None:
        """Read an outcome, unless its run has just been dropped."""
        database = self._database
        with database.reading():
            if not database.has_row("outcomes", id):
                return None
            return SavedOutcome.of(database.get(address), model, self._round.number)

    def _taken(
        self,
        id: int,
        saved: SavedOutcome,
        positions: IntArray,
        query: CacheQuery,
        answers: set[str],
    ) -> RestoredOutcome:
        revision = query.selection(saved, answers)
        revision |= {"positions": positions, "added_scores": {}, "failures": []}
        outcome = saved.revised(revision)
        if metrics := query.to_score(saved, answers):
            every = saved.revised(revision | {"responses": list(saved.outcome.responses)})
            tests = self._splits.numbered(outcome.splits).tests
            predictions = Predictions(self._target, tests, every.responses)
            scores, failures = score_predictions(metrics, predictions, outcome.splits)
            revision |= {"added_scores": scores, "failures": failure_documents(failures)}
            outcome = replace(saved.revised(revision), failures=tuple(failures))
        return RestoredOutcome(id, revision, outcome, saved.warnings)


def _find(splits: Splits, numbers: IntArray) -> tuple[IntArray, BoolArray]:
    """Return the position of the split with each number, and whether there is one."""
    places = np.minimum(np.searchsorted(splits.numbers, numbers), len(splits) - 1)
    return places, splits.numbers[places] == numbers


def _also_in(ours: Splits, theirs: Splits) -> BoolArray:
    """Mark each of our splits for which they have one with the same number and the same rows."""
    places, alike = _find(theirs, ours.numbers)
    alike &= ours.forms == theirs.forms[places]
    for own, other in ((ours.tests, theirs.tests), (ours.trains, theirs.trains)):
        alike &= own.sizes == other.sizes[places]
        at = np.flatnonzero(alike)
        alike[at] = _equal_items(own.take(at), other.take(places[at]))
    return alike


def _equal_items(ours: Ragged, theirs: Ragged) -> BoolArray:
    differences = np.concatenate([[0], np.cumsum(ours.values != theirs.values)])
    equal: BoolArray = np.diff(differences[ours.offsets]) == 0
    return equal
