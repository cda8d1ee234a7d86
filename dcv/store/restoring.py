"""Finding the saved outcomes that spare a round its fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dcv.core.arrays import BoolArray, IntArray, Ragged
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.core.target import Target
from dcv.fitting.caught import Caught
from dcv.fitting.job import Round
from dcv.fitting.scores import score_predictions
from dcv.scoring.predictions import Predictions
from dcv.store.database import Database
from dcv.store.documents import Document, Saved, failure_documents, splits_address, splits_from
from dcv.store.questions import Question

_BY_AGE = "SELECT id, splits, answers, document FROM outcomes WHERE key = ? ORDER BY id"
# Runs that overlap in time cut their sums over splits differently, so they are taken run by run.
_BY_RUN = """
    SELECT id, splits, answers, document FROM outcomes WHERE key = ?
    ORDER BY (SELECT min(run) FROM entries WHERE outcome = outcomes.id), id
"""


@dataclass(frozen=True, eq=False)
class Restored:
    id: int
    """Of the saved outcome that it was taken from."""
    revision: Document
    outcome: Outcome
    warnings: list[Caught]


class Finder:
    """For one round. A split is the same if its number and its rows are, in whatever set."""

    def __init__(self, database: Database, round: Round, target: Target) -> None:
        self._database, self._round, self._target = database, round, target
        self._splits = round.splits
        self._alike = {splits_address(round.splits): np.ones(len(round.splits), bool)}

    def restore(
        self, model: int, key: str, question: Question, missing: BoolArray
    ) -> Iterator[Restored]:
        """Outcomes for the ``missing`` splits, which it strikes from that mask."""
        query = _BY_RUN if question.outputs.new else _BY_AGE
        with self._database.reading() as has_tables:
            rows = self._database.execute(query, (key,)).fetchall() if has_tables else []
        for id, splits, words, address in rows:
            answers = set(words.split())
            if not (missing.any() and question.is_answered_by(answers)):
                continue
            if (saved := self._read(id, splits, address, model, missing)) is None:
                continue
            places, wanted = _find(self._splits, saved.outcome.splits)
            wanted &= missing[places] & self._alike[splits][places]
            wanted &= question.usable(saved, answers)
            # Predictions for X_new are summed over the splits, and cannot be taken apart.
            if wanted.all() if question.outputs.new else wanted.any():
                missing[places[wanted]] = False
                yield self._taken(id, saved, np.flatnonzero(wanted), question, answers)

    def _read(
        self, id: int, splits: str, address: str, model: int, missing: BoolArray
    ) -> Saved | None:
        """None if it has no split to offer, or if its run has just been dropped."""
        if splits in self._alike and not np.any(self._alike[splits] & missing):
            return None
        database = self._database
        with database.reading():
            if not database.value("SELECT 1 FROM outcomes WHERE id = ?", id):
                return None
            if splits not in self._alike:
                self._alike[splits] = _also_in(self._splits, splits_from(database.get(splits)))
            return Saved.of(database.get(address), model, self._round.number)

    def _taken(
        self, id: int, saved: Saved, positions: IntArray, question: Question, answers: set[str]
    ) -> Restored:
        revision = question.selection(saved, answers)
        revision |= {"positions": positions, "added_scores": {}, "failures": []}
        outcome = saved.revised(revision)
        if metrics := question.to_score(saved, answers):
            every = saved.revised(revision | {"responses": list(saved.outcome.responses)})
            tests = self._splits.numbered(outcome.splits).tests
            predictions = Predictions(self._target, tests, every.responses)
            scores, failures = score_predictions(metrics, predictions, outcome.splits)
            revision |= {"added_scores": scores, "failures": failure_documents(failures)}
            outcome = replace(saved.revised(revision), failures=tuple(failures))
        return Restored(id, revision, outcome, saved.warnings)


def _find(splits: Splits, numbers: IntArray) -> tuple[IntArray, BoolArray]:
    """The position of the split with each number, and whether there is one."""
    places = np.minimum(np.searchsorted(splits.numbers, numbers), len(splits) - 1)
    return places, splits.numbers[places] == numbers


def _also_in(ours: Splits, theirs: Splits) -> BoolArray:
    """For each of our splits, whether they have one with the same number and the same rows."""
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
