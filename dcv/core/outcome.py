"""Holds what one model gave on some splits, as arrays, with its failures."""

import operator
import traceback
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import Any, Literal, Self

import cloudpickle
import numpy as np

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.unpickling import unpickle


@dataclass(frozen=True, eq=False)
class Tally:
    """A running mean of arrays, such as the splits' predictions for ``X_new``.

    The sum is compensated: ``error`` carries what rounding lost from ``total``, so that the order
    of arrival does not change the mean. The three arrays have the same shape.
    """

    total: FloatArray
    error: FloatArray
    count: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """Return the tally of one array, in which NaN counts as no observation."""
        present = ~np.isnan(values)
        total = np.where(present, values, 0).astype(np.float64)
        return cls(total, np.zeros_like(total), present.astype(np.int32))

    def __add__(self, other: "Tally") -> "Tally":
        total = self.total + other.total
        with np.errstate(invalid="ignore"):
            share = total - self.total  # Knuth's two-sum
            lost = (self.total - (total - share)) + (other.total - share)
        error = self.error + other.error + np.where(np.isfinite(total), lost, 0)
        return Tally(total, error, self.count + other.count)

    @property
    def mean(self) -> FloatArray:
        with np.errstate(invalid="ignore"):
            mean: FloatArray = (self.total + self.error) / self.count
        return mean


FailureKind = Literal["error", "scoring", "extract", "exit", "crash", "memory", "timeout"]


@dataclass(frozen=True)
class Failure:
    """Says why a split gave nothing or, for "scoring" and "extract", why it lacks that part."""

    split: int
    kind: FailureKind
    message: str
    traceback: str = ""
    pickled_error: bytes | None = None
    metric: str | None = None
    in_fit: bool = True
    """False if the model was fitted, and then failed to predict, score or extract."""
    worker: str | None = None
    """The address of the worker, if the fit ran on the user's cluster."""

    @classmethod
    def of(
        cls, error: BaseException, split: int, *, metric: str | None = None, in_fit: bool = True
    ) -> Self:
        message = f"{type(error).__name__}: {error}"
        text = "".join(traceback.format_exception(error))
        kind = _kind_of(error) if metric is None else "scoring"
        pickled = None
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(split, kind, message, text, pickled, metric, in_fit and metric is None)

    @property
    def loses_split(self) -> bool:
        """Whether the split gave nothing at all."""
        return self.kind not in ("scoring", "extract")

    def exception(self) -> Exception:
        """Return the original exception if it survives pickling, or else one that quotes it."""
        error = None
        with suppress(Exception):
            error = unpickle(self.pickled_error or b"")
        if not isinstance(error, Exception):
            error = (TimeoutError if self.kind == "timeout" else RuntimeError)(self.message)
        if self.traceback:
            error.__cause__ = FitTraceback(f"\n{self.traceback}")
        return error


class FitTraceback(Exception):
    """Shows where an exception was raised, which may have been in another process."""


def _kind_of(error: BaseException) -> FailureKind:
    if isinstance(error, SystemExit):
        return "exit"
    return "memory" if isinstance(error, MemoryError) else "error"


class Origin(IntEnum):
    """How a split's results were obtained. Arrays of these use 0 for a split that has none."""

    FITTED = 1
    SHORTCUT = 2
    RESTORED = 3


@dataclass(frozen=True, eq=False)
class Outcome:
    """Holds what one model gave on some splits of one round.

    ``splits`` numbers the splits that gave results. ``responses`` has a row for each of their
    test rows, split after split, with class columns in the order of ``Target.classes``. ``new``
    is summed over them. The other arrays and tuples have an entry per split, or are empty.
    """

    model: int
    round: int
    splits: IntArray
    fit_seconds: FloatArray
    score_seconds: FloatArray
    origin: Origin = Origin.FITTED
    responses: Mapping[str, Array] = field(default_factory=dict)
    scores: Mapping[str, FloatArray] = field(default_factory=dict)
    train_scores: Mapping[str, FloatArray] = field(default_factory=dict)
    new: Mapping[str, Tally] = field(default_factory=dict)
    extracts: tuple[Mapping[str, Array], ...] = ()
    fitted: tuple[Any, ...] = ()
    failures: tuple[Failure, ...] = ()
    chosen: tuple[Mapping[str, Any], ...] = ()
    """For a search: its best parameters on each split."""
    inner_fits: int = 0
    """For a search: how many times it scored a candidate on an inner split, in all."""

    @classmethod
    def failed(cls, model: int, round: int, failures: Iterable[Failure]) -> "Outcome":
        nothing = np.empty(0)
        return cls(model, round, np.empty(0, np.intp), nothing, nothing, failures=tuple(failures))

    @property
    def settled(self) -> IntArray:
        """The numbers of the splits that this outcome accounts for, failed ones included."""
        failed = [failure.split for failure in self.failures if failure.loses_split]
        return np.append(self.splits, np.array(failed, np.intp))

    @property
    def n_settled(self) -> int:
        """Return how many splits this outcome accounts for, failed ones included."""
        return len(self.splits) + sum(failure.loses_split for failure in self.failures)


def merge_outcomes(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Concatenate outcomes into as few as their shapes allow."""
    alike: dict[Hashable, list[Outcome]] = {}
    for outcome in outcomes:
        alike.setdefault(_shapes(outcome), []).append(outcome)
    return [parts[0] if len(parts) == 1 else _concatenate(parts) for parts in alike.values()]


def _shapes(outcome: Outcome) -> Hashable:
    """Return a key that is equal for outcomes that can be concatenated."""
    responses = tuple((k, v.shape[1:], v.dtype) for k, v in outcome.responses.items())
    new = tuple((name, tally.total.shape) for name, tally in outcome.new.items())
    scores = tuple(outcome.scores), tuple(outcome.train_scores)
    return outcome.model, outcome.round, outcome.origin, responses, new, scores, not outcome.chosen


def _concatenate(parts: Sequence[Outcome]) -> Outcome:
    first = parts[0]
    return Outcome(
        first.model,
        first.round,
        np.concatenate([part.splits for part in parts]),
        np.concatenate([part.fit_seconds for part in parts]),
        np.concatenate([part.score_seconds for part in parts]),
        first.origin,
        _joined([part.responses for part in parts]),
        _joined([part.scores for part in parts]),
        _joined([part.train_scores for part in parts]),
        {name: reduce(operator.add, (part.new[name] for part in parts)) for name in first.new},
        tuple(extract for part in parts for extract in part.extracts),
        tuple(fitted for part in parts for fitted in part.fitted),
        tuple(failure for part in parts for failure in part.failures),
        tuple(params for part in parts for params in part.chosen),
        sum(part.inner_fits for part in parts),
    )


def _joined(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
