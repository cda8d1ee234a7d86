"""Find the saved outcomes that a round can use in place of fits.

Many outcomes may share a model's key. They are filtered by their tags, then by their splits, and
only those that remain are read. Each outcome is saved with *tags*, in the column ``answers``, which
say what it holds without its being read:

- ``response:<method>``, or ``no_response:<method>`` if the model lacks that method;
- ``score:``, ``train_score:``, ``new:`` and ``extract:``, with the fingerprint of what was asked;
- ``split:`` and ``rows:``, which identify its splits.

A missing score needs no fit if it can be computed from the saved responses.
"""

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


_BY_AGE = "SELECT id, splits, answers, document FROM outcomes WHERE key = ? ORDER BY id"
# Runs that overlap in time cut their sums over splits differently, so they are taken run by run.
_BY_RUN = """
    SELECT id, splits, answers, document FROM outcomes WHERE key = ?
    ORDER BY (SELECT min(run) FROM entries WHERE outcome = outcomes.id), id
"""


@dataclass(frozen=True, eq=False)
class RestoredOutcome:
    """The part of a saved outcome that a run takes, and the revision that describes it."""

    id: int
    """The saved outcome's row in the table ``outcomes``."""
    revision: Document
    outcome: Outcome
    warnings: list[WarningRecord]


class OutcomeFinder:
    """Searches the store for one round. Splits match if their numbers and their rows are equal."""

    def __init__(self, database: Database, round: RoundPart, target: Target) -> None:
        self._database, self._round, self._target = database, round, target
        self._splits = round.splits
        self._matches_by_address = {splits_address(round.splits): np.ones(len(round.splits), bool)}

    def restore(
        self, model: int, key: str, query: CacheQuery, missing: BoolArray
    ) -> Iterator[RestoredOutcome]:
        """Yield outcomes for the ``missing`` splits, and clear each in that mask."""
        sql = _BY_RUN if query.outputs.new else _BY_AGE
        with self._database.reading():
            rows = self._database.rows(sql, key)
        for id, splits, tag_text, address in rows:
            tags = set(tag_text.split())
            if not (missing.any() and query.is_satisfied_by(tags)):
                continue
            matches = self._matching(id, splits, tags, query)
            if not np.any(matches & missing) or (saved := self._read(id, address, model)) is None:
                continue
            positions, wanted = _positions_of(self._splits, saved.outcome.splits)
            wanted &= missing[positions] & matches[positions]
            wanted &= query.usable(saved, tags)
            # Predictions for X_new are summed over the splits, and cannot be taken apart.
            if wanted.all() if query.outputs.new else wanted.any():
                missing[positions[wanted]] = False
                yield self._restored(id, saved, np.flatnonzero(wanted), query, tags)

    def first_run(self, key: str) -> int | None:
        """Return the oldest run that has outcomes under this key, if any can be read."""
        sql = "SELECT min(run) FROM entries JOIN outcomes ON outcome = outcomes.id WHERE key = ?"
        with suppress(Unavailable), self._database.reading():
            return cast(int | None, self._database.value(sql, key))
        return None

    def _matching(self, id: int, splits: str, tags: set[str], query: CacheQuery) -> BoolArray:
        """Return a mask of the round's splits that a saved outcome may cover."""
        if query.rows is not None:
            return np.array([tag in tags for tag in query.rows.values()])
        if splits not in self._matches_by_address and not self._is_of_other_splits(tags):
            with self._database.reading():
                if self._database.has_row("outcomes", id):
                    theirs = splits_from(self._database.get(splits))
                    self._matches_by_address[splits] = _has_equal_split(self._splits, theirs)
        return self._matches_by_address.get(splits, np.zeros(len(self._splits), bool))

    def _is_of_other_splits(self, tags: set[str]) -> bool:
        """Return True if the checksums in the tags prove that no split is shared."""
        theirs = {tag for tag in tags if tag.startswith("split:")}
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

    def _restored(
        self,
        id: int,
        saved: SavedOutcome,
        positions: IntArray,
        query: CacheQuery,
        tags: set[str],
    ) -> RestoredOutcome:
        """Take these positions of a saved outcome, and compute the scores that it lacks."""
        revision = query.selection(saved, tags)
        revision |= {"positions": positions, "added_scores": {}, "failures": []}
        outcome = saved.revised(revision)
        if metrics := query.to_score(saved, tags):
            every = saved.revised(revision | {"responses": list(saved.outcome.responses)})
            tests = self._splits.numbered(outcome.splits).tests
            predictions = Predictions(self._target, tests, every.responses)
            scores, failures = score_predictions(metrics, predictions, outcome.splits)
            revision |= {"added_scores": scores, "failures": failure_documents(failures)}
            outcome = replace(saved.revised(revision), failures=tuple(failures))
        return RestoredOutcome(id, revision, outcome, saved.warnings)


def _positions_of(splits: Splits, numbers: IntArray) -> tuple[IntArray, BoolArray]:
    """Return the position of the split with each number, and whether there is one."""
    positions = np.minimum(np.searchsorted(splits.numbers, numbers), len(splits) - 1)
    return positions, splits.numbers[positions] == numbers


def _has_equal_split(ours: Splits, theirs: Splits) -> BoolArray:
    """Return a mask of our splits for which they have one with the same number and rows."""
    positions, matches = _positions_of(theirs, ours.numbers)
    matches &= ours.forms == theirs.forms[positions]
    for own, other in ((ours.tests, theirs.tests), (ours.trains, theirs.trains)):
        matches &= own.sizes == other.sizes[positions]
        at = np.flatnonzero(matches)
        matches[at] = _equal_items(own.take(at), other.take(positions[at]))
    return matches


def _equal_items(ours: Ragged, theirs: Ragged) -> BoolArray:
    """Compare two ragged arrays of the same sizes, item by item; shape (n_items,)."""
    differences = np.concatenate([[0], np.cumsum(ours.values != theirs.values)])
    equal: BoolArray = np.diff(differences[ours.offsets]) == 0
    return equal
