"""Checks saved outcomes of users' own code against fresh fits, before they are restored.

A fingerprint cannot see all that such code reads: a file, a database, a name inside a string. So
one saved split is fitted again, or a few if they test few rows. If the results differ, the fits are
repeated to learn how much the model differs from itself, since it may draw unseeded random numbers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from dcv.core.arrays import Array, IntArray, offsets_of
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.job import Job, JobResult, RoundPart
from dcv.fitting.refit import Refit
from dcv.store.code_check import is_code_mismatch

_ROWS_TO_CHECK = 30  # tested rows
_LARGEST_SHARE = 0.1  # of the saved splits, though one is always checked
_MOST_REPEATS = 4
_NOISE_FACTOR = 3.0  # saved outcomes may differ from fresh ones by this many times the noise

Values = dict[tuple[str, str], dict[int, Array]]
"""Each output, such as ``("response", "predict")``, maps a split's number to its values there."""


class Verdict(Enum):
    CURRENT = auto()
    """The saved outcomes match fresh fits, and are restored."""
    STALE = auto()
    """They do not match, and are never restored again."""
    FAILED = auto()
    """The fresh fit failed, so the outcomes are not restored now, but stay for later runs."""


class ModelCheck:
    """Compares one model's saved outcomes with fresh fits. Until then ``verdict`` is None."""

    def __init__(
        self,
        model: int,
        round: RoundPart,
        saved: Sequence[Outcome],
        with_scores: bool,
        within: "RoundCheck",
    ) -> None:
        """Pass ``with_scores`` to compare scores and extracts too, and not only responses."""
        self._with_scores = with_scores
        numbers = _splits_to_check(saved, round.splits)
        self._saved: Values = {}
        for outcome in saved:
            self._collect(self._saved, outcome, round.splits, numbers)
        self.job = Job(Refit(model), replace(round, splits=round.splits.numbered(numbers)))
        self._repeats: list[Values] = [{}]
        self._n_pending = len(numbers)
        self.verdict: Verdict | None = None
        self.within = within
        within.add(self)

    def receive(self, done: JobResult) -> Iterator[Job]:
        """Take in some fresh fits, and yield the job again if it must be repeated."""
        if any(map(is_code_mismatch, done.warnings)):  # the worker is wrong, and not the store
            self.verdict = Verdict.CURRENT
        elif sum(len(outcome.splits) for outcome in done.outcomes) < len(done.job.splits):
            self.verdict = Verdict.FAILED
        else:
            for outcome in done.outcomes:
                self._collect(self._repeats[-1], outcome, self.job.splits, outcome.splits)
            self._n_pending -= len(done.job.splits)
            self.verdict = None if self._n_pending else self._judge()
            if not (self._n_pending or self.verdict):
                self._repeats.append({})
                self._n_pending = len(self.job.splits)
                yield self.job

    def _judge(self) -> Verdict | None:
        """Return the verdict, or None if the fits must be repeated to measure their noise.

        The noise is the largest distance between the first fresh fit and a repeat of it.
        """
        first, *others = self._repeats
        unexplained = []  # the noise of each output that differs by more than it can explain
        for output in self._saved.keys() & first.keys():
            noise = max((_distance(first[output], o.get(output, {})) for o in others), default=0)
            if _distance(self._saved[output], first[output]) > _NOISE_FACTOR * noise:
                unexplained.append(noise)
        if not unexplained:
            return Verdict.CURRENT
        is_repeatable = others and not min(unexplained)
        return Verdict.STALE if is_repeatable or len(self._repeats) == _MOST_REPEATS else None

    def _collect(self, into: Values, outcome: Outcome, splits: Splits, numbers: IntArray) -> None:
        """Add to ``into`` what an outcome has for the splits with these numbers."""
        offsets = offsets_of(splits.numbered(outcome.splits).tests.sizes)
        for at in np.flatnonzero(np.isin(outcome.splits, numbers)):
            rows = slice(offsets[at], offsets[at + 1])
            found = {("response", name): each[rows] for name, each in outcome.responses.items()}
            if self._with_scores or not found:
                found |= {("score", name): each[at] for name, each in outcome.scores.items()}
                found |= {("train", name): each[at] for name, each in outcome.train_scores.items()}
                extract = outcome.extracts[at] if outcome.extracts else {}
                found |= {("extract", name): each for name, each in extract.items()}
            for output, values in found.items():
                into.setdefault(output, {})[int(outcome.splits[at])] = np.ravel(values)


class RoundCheck:
    """Holds the checks of a round's models, their jobs, and the rounds that wait for them."""

    def __init__(self) -> None:
        self.unstarted: list[Job] = []
        self.waiting: list[int] = []  # round numbers
        self._undecided: dict[tuple[int, ...], ModelCheck] = {}

    @property
    def is_done(self) -> bool:
        return not self._undecided

    def add(self, check: ModelCheck) -> None:
        self._undecided[check.job.strategy.models] = check
        self.unstarted.append(check.job)

    def receive(self, done: JobResult) -> None:
        if check := self._undecided.get(done.job.strategy.models):
            self.unstarted += check.receive(done)
            if check.verdict is not None:
                del self._undecided[done.job.strategy.models]


def _splits_to_check(saved: Sequence[Outcome], splits: Splits) -> IntArray:
    """Choose split numbers evenly from the saved outcomes, beginning with the oldest."""
    numbers = np.concatenate([outcome.splits for outcome in saved])
    wanted = math.ceil(_ROWS_TO_CHECK / max(splits.tests.sizes.mean(), 1))
    count = max(min(wanted, int(_LARGEST_SHARE * len(numbers))), 1)
    return np.sort(numbers[np.linspace(0, len(numbers) - 1, count).astype(int)])


def _distance(ours: dict[int, Array], theirs: dict[int, Array]) -> float:
    """Return the norm of the difference, or 0 if it is within rounding. Labels differ by 0 or 1."""
    squares = 0.0
    for number in ours.keys() & theirs.keys():
        a, b = ours[number], theirs[number]
        if a.shape != b.shape:
            return math.inf
        if a.dtype.kind != "f" or b.dtype.kind != "f":
            squares += sum(str(x) != str(y) for x, y in zip(a.tolist(), b.tolist(), strict=True))
            continue
        rounding = math.sqrt(np.finfo(a.dtype).eps) * np.abs(a[np.isfinite(a)]).max(initial=0)
        differs = ~np.isclose(a, b, rtol=0, atol=rounding, equal_nan=True)
        squares += float(np.sum((a[differs].astype(float) - b[differs]) ** 2))
    return math.inf if math.isnan(squares) else math.sqrt(squares)
