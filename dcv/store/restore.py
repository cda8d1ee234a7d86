"""Find the saved outcomes that a round can use in place of fits.

Many outcomes may share a model's key. They are filtered by their tags (query.py), then by their
splits, and only those that remain are read.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from dcv.core.arrays import BoolArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.job import RoundPart
from dcv.fitting.scores import score_predictions
from dcv.fitting.warning_log import WarningRecord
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
from dcv.store.query import CacheQuery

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
