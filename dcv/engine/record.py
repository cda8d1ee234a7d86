"""Collecting one model's outcomes, each in its place whatever the order of arrival."""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.dataset import Target
from dcv.core.notes import Code, Note
from dcv.core.outcome import Failure, Outcome, Tally
from dcv.core.splits import Splits
from dcv.scoring.predictions import Predictions

T = TypeVar("T")
_changing = threading.Lock()  # a run in the background adds to records while the caller reads them


class Record:
    """Holds what one model gave on one set of splits.

    ``origins``, the seconds and the scores have shape (n_splits,). Each of ``responses`` has a row
    for each of ``splits.tests.values``. Values for splits that are not ``done`` mean nothing.
    ``extracts``, ``fitted`` and ``chosen`` are keyed by the split's number.

    A response method is kept only if every split's model has it. A search may pick, on some split,
    a model that lacks it.
    """

    race: tuple[tuple[int, float], ...] = ()
    """In a race, after each stage: on how many splits the model had run, and its score on them."""
    is_dropped = False
    inner_fits = 0
    stack_arguments: Mapping[str, Any] | None = None
    """Only for an assessed stack: the arguments with which ``stack`` fits it on all the rows."""
    rebalanced: "Record | None" = None
    """The same model on the rebalanced splits, once they have been fitted."""
    rebalance: "Callable[[], Record | None] | None" = None
    """Only for a result of ``per_unit``, which cannot fit: makes ``rebalanced`` from the rows'."""

    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.origins = np.zeros(len(splits), np.int8)
        self.fit_seconds = np.zeros(len(splits))
        self.score_seconds = np.zeros(len(splits))
        self.responses: dict[str, Array] = {}
        self.scores: dict[str, FloatArray] = {}
        self.train_scores: dict[str, FloatArray] = {}
        self.new: dict[str, Tally] = {}
        self.extracts: dict[int, Mapping[str, Array]] = {}
        self.fitted: dict[int, Any] = {}
        self.chosen: dict[int, Mapping[str, Any]] = {}
        self.failures: list[Failure] = []
        self._is_begun = False
        self.note = Note()
        self.description: Mapping[str, Any] = {}
        """The model's parameters, and its run's seed and versions, from ``store.description``."""
        self.stack_weights: dict[int, Mapping[str, float]] | None = None
        """Only for an assessed stack: by split, its members' weights, if it has weights."""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "rebalance"}
        return state | {"note": (self.note.text, sorted(c.name for c in self.note.codes))}

    def __copy__(self) -> "Record":
        record = Record.__new__(Record)
        vars(record).update(vars(self))
        return record

    def __setstate__(self, state: dict[str, Any]) -> None:
        Record.__init__(self, state["splits"])  # an older pickle lacks the newer attributes
        if isinstance(note := state["note"], str):  # as 0.1.0 wrote it
            note = Note.stored(note)
        else:
            note = Note(note[0], frozenset(code for code in Code if code.name in note[1]))
        vars(self).update(state, note=note)

    @property
    def done(self) -> BoolArray:
        """Marks the splits that gave a result."""
        done: BoolArray = self.origins != 0
        return done

    @property
    def is_run(self) -> BoolArray:
        """Marks the splits that gave a result or a failure."""
        return self.done | np.isin(self.splits.numbers, [f.split for f in self.failures])

    @property
    def n_failed(self) -> int:
        return sum(failure.loses_split for failure in self.failures)

    @property
    def n_run(self) -> int:
        """The number of splits that gave a result or a failure."""
        return int(self.done.sum()) + self.n_failed

    @property
    def dropped_after(self) -> int | None:
        """If a race dropped the model: the number of splits that it had run on."""
        return self.race[-1][0] if self.is_dropped else None

    def scores_by(self, metric: str) -> FloatArray:
        """Return each split's score. Of a scorer that returns a dict, the first key counts."""
        if metric in self.scores or not self.scores:
            return self.scores.get(metric, np.full(len(self.splits), np.nan))
        return next(iter(self.scores.values()))

    def add(self, outcome: Outcome) -> None:
        """Put an outcome's values in the places of its splits."""
        with _changing:
            self._add(outcome)

    def snapshot(self) -> "Record":
        """Return a copy that later outcomes do not change. It shares the fitted models."""
        with _changing:
            record = copy.copy(self)
            for name in "origins", "fit_seconds", "score_seconds", "failures":
                setattr(record, name, getattr(self, name).copy())
            for name in "new", "extracts", "fitted", "chosen":
                setattr(record, name, dict(getattr(self, name)))
            for name in "responses", "scores", "train_scores":
                setattr(record, name, copy.deepcopy(getattr(self, name)))
        return record

    def _add(self, outcome: Outcome) -> None:
        self.failures += outcome.failures
        self.inner_fits += outcome.inner_fits
        if not len(outcome.splits):
            return
        if self._is_begun:
            responses = _common(self.responses, outcome.responses)
            new = _common(self.new, outcome.new)
        else:
            responses, new, self._is_begun = outcome.responses, outcome.new, True
        positions = self.splits.positions_of(outcome.splits)
        self.fit_seconds[positions] = outcome.fit_seconds
        self.score_seconds[positions] = outcome.score_seconds
        tests = self.splits.tests
        if responses:
            _place(self.responses, responses, tests.places(positions), len(tests.values))
        _place(self.scores, outcome.scores, positions, len(tests))
        _place(self.train_scores, outcome.train_scores, positions, len(tests))
        for method, tally in new.items():
            self.new[method] = self.new[method] + tally if method in self.new else tally
        self.extracts.update(zip(map(int, outcome.splits), outcome.extracts, strict=False))
        self.chosen.update(zip(map(int, outcome.splits), outcome.chosen, strict=False))
        self.fitted.update(zip(map(int, outcome.splits), outcome.fitted, strict=False))
        self.origins[positions] = outcome.origin  # last, so that Ctrl-C leaves no split half done

    def predictions(self, target: Target, among: BoolArray | bool = True) -> Predictions:
        """Return the predictions of the splits that are done, and marked in ``among``."""
        tests, done = self.splits.tests, self.done & among
        if done.all():
            return Predictions(target, tests, self.responses)
        positions = np.flatnonzero(done)
        rows = tests.places(positions)
        responses = {method: response[rows] for method, response in self.responses.items()}
        return Predictions(target, tests.take(positions), responses)


def _common(kept: dict[str, T], arrived: Mapping[str, T]) -> Mapping[str, T]:
    """Drop from ``kept`` what has not arrived, and return what has arrived of the rest."""
    for method in kept.keys() - arrived.keys():
        del kept[method]
    return {method: arrived[method] for method in kept}


def _place(into: dict[str, Array], parts: Mapping[str, Array], at: IntArray, length: int) -> None:
    """Write each part at the rows ``at`` of its array in ``into``, which is made on first use."""
    for name, part in parts.items():
        if name not in into:
            into[name] = np.zeros((length, *part.shape[1:]), part.dtype)
            if part.dtype.kind == "f":
                into[name].fill(np.nan)
        whole = into[name]
        if whole.shape[1:] != part.shape[1:]:
            raise ValueError(
                f"{name} gave rows of shape {whole.shape[1:]} on one split and {part.shape[1:]} "
                "on another, so they cannot be lined up. Leave it out with response_methods."
            )
        if whole.dtype != part.dtype:
            whole = into[name] = whole.astype(np.result_type(whole, part), copy=False)
        whole[at] = part
