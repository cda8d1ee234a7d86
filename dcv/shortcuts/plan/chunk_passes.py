"""Answers leave-one-out on an X that is read a Dask chunk at a time, and never held in one place.

Some families see their training rows only through sums: each class's count, means and sums of
products. A few weighted rows can have the same sums as millions. The first pass condenses each
chunk to such rows. The second puts each chunk beside the condensed form of all the others, and
gives that to the family's ordinary solver, so the algebra and its error bounds exist only once.

No real fit can see all the rows. So between the passes, the audit runs the same method on a sample
of the rows, and compares it with real fits on that sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Failure, Outcome
from dcv.core.remote import RemoteRows
from dcv.fitting.job import Job, RoundPart
from dcv.fitting.refit import methods_to_call
from dcv.fitting.scores import finished
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState, Workload
from dcv.shortcuts.base import Features, NoShortcut, Problem
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline
from dcv.shortcuts.run import chunk_tasks
from dcv.shortcuts.run.audit import Audit
from dcv.shortcuts.run.chunk_tasks import Answered, FirstPass, ModelGroup, SecondPass, leaving_out
from dcv.shortcuts.run.condensing import CountedRows
from dcv.shortcuts.run.leave_out import Shortcut
from dcv.shortcuts.run.messages import AuditSample, NotApplicable

_SAMPLED_ROWS = 1000
MOST_FAILURES = 10_000
"""With more unanswered splits than this, the data is at fault, and the run ends."""
_MOST_BYTES_OF_SUMS = 2**30


@dataclass(frozen=True, eq=False)
class Unanswered:
    """Splits on which the sums cannot stand for some models' fits."""

    models: tuple[int, ...]
    numbers: IntArray
    reason: Reason
    is_whole: bool = False
    """Whether these are all the splits. If not, there is only one model."""


class Passes:
    """Answers one round for groups of models that ``check_covered`` has accepted."""

    def __init__(
        self, workload: Workload, round: RoundPart, groups: Mapping[tuple[int, ...], ParsedPipeline]
    ) -> None:
        self._state, self._round = WorkerState(replace(workload, on_arrival=tuple)), round
        self._X: RemoteRows = workload.data.X
        self._target = round.target(workload.data)
        self._groups = {models: self._group(models, parsed) for models, parsed in groups.items()}

    def __iter__(self) -> Iterator[Outcome | Unanswered]:
        others: dict[tuple[int, ...], list[CountedRows]] = {}
        try:
            y = self._numeric_target()
        except NoShortcut as refusal:
            yield from (self._unanswered(models, refusal.reason) for models in self._groups)
            return
        sampled = self._sampled(y)
        condensed, sample = self._first_pass(y, sampled)
        for (models, group), parts in zip(self._groups.items(), condensed, strict=True):
            if reason := _refusal(parts) or _audit(group, sample, y[sampled]):
                yield self._unanswered(models, reason)
            else:
                others[models] = list(group.condenser.all_but_each(parts))
        if others:
            yield from self._second_pass(y, others)

    def _group(self, models: tuple[int, ...], parsed: ParsedPipeline) -> ModelGroup:
        state, target = self._state, self._target
        assert parsed.family.sums is not None
        stripped = []  # with only what a chunk's task needs
        for index in models:
            model = state.models[index]
            methods = methods_to_call(state, index, self._round.outputs, model.estimator)
            stripped.append(Model(model.name, model.estimator, methods=tuple(methods)))
        rows = np.unique(target.codes, return_index=True)[1] if target.is_single_label else [0]
        return ModelGroup(
            stripped, parsed.estimator, parsed.family.sums, target.take(np.array(rows))
        )

    def _numeric_target(self) -> Array:
        """Return y as class codes, or as numbers of the shape (n_rows, n_outputs)."""
        problem = Problem(Features(None), self._target, ())
        return problem.codes if self._target.has_classes else problem.numbers

    def _sampled(self, y: Array) -> IntArray:
        """Choose the audit's rows, evenly spaced in each class and enough to condense each half."""
        classes = range(len(self._target.classes)) if self._target.has_classes else [None]
        needs_scatter = any(group.sums.needs_scatter for group in self._groups.values())
        size = max(_SAMPLED_ROWS // len(classes), 20 + 5 * self._X.shape[1] * needs_scatter)
        members = (np.arange(len(y)) if c is None else np.flatnonzero(y == c) for c in classes)
        chosen = [rows[np.linspace(0, len(rows) - 1, size, dtype=np.intp)] for rows in members]
        return np.unique(np.concatenate(chosen))

    def _spans(self) -> Iterator[tuple[int, int, int]]:
        """Yield the number, the start and the end of each chunk that has rows."""
        for at, (start, stop) in enumerate(pairwise(self._X.offsets.tolist())):
            if start < stop:
                yield at, start, stop

    def _first_pass(self, y: Array, sampled: IntArray) -> tuple[list[Any], list[Any]]:
        """Return each group's condensed chunks, and each chunk's part of the sampled rows."""
        groups, requests = list(self._groups.values()), {}
        for at, start, stop in self._spans():
            first, last = np.searchsorted(sampled, [start, stop])
            requests[at] = FirstPass(groups, y[start:stop], sampled[first:last] - start)
        found = dict(self._X.map(chunk_tasks.condense, requests))
        condensed, samples = zip(*(found[at] for at in requests), strict=True)
        return list(zip(*condensed, strict=True)), list(samples)

    def _second_pass(
        self, y: Array, others: Mapping[tuple[int, ...], list[CountedRows]]
    ) -> Iterator[Outcome | Unanswered]:
        splits, groups = self._round.splits, [self._groups[models] for models in others]
        # The numbers of the splits, by the row that each tests.
        number_of = np.full(len(y), -1, np.int32)
        number_of[splits.tests.values] = splits.numbers
        requests = {}
        for position, (at, start, stop) in enumerate(self._spans()):
            if len(tested := np.flatnonzero(number_of[start:stop] >= 0)):
                rest = [each[position] for each in others.values()]
                is_all = len(tested) == stop - start
                requests[at] = SecondPass(groups, y[start:stop], rest, None if is_all else tested)
        for at, answers in self._X.map(chunk_tasks.answer, requests):
            numbers = number_of[self._X.offsets[at] : self._X.offsets[at + 1]].astype(np.intp)
            for models, answered in zip(others, answers, strict=True):
                yield from self._placed(models, answered, numbers)

    def _placed(
        self, models: tuple[int, ...], answered: Answered, numbers: IntArray
    ) -> Iterator[Outcome | Unanswered]:
        """Give a chunk's outcomes the run's numbers and their scores, and name what is missing."""
        job = Job(Shortcut(models, len(numbers), "exact", fewest=1), self._round)
        reason = _refusal(answered) or Reason(Code.NOT_COVERED, "rounding may decide the result")
        for at, model in enumerate(models):
            is_missing = numbers >= 0
            for outcome in answered:
                if isinstance(outcome, Outcome) and outcome.model == at:
                    is_missing[outcome.splits] = False
                    splits = numbers[outcome.splits]
                    outcome = replace(outcome, model=model, round=job.round.number, splits=splits)
                    yield finished(self._state, job, outcome)
            if is_missing.any():
                yield Unanswered((model,), numbers[is_missing], reason)

    def _unanswered(self, models: tuple[int, ...], reason: Reason) -> Unanswered:
        return Unanswered(models, self._round.splits.numbers, reason, is_whole=True)


def _refusal(items: Sequence[Any]) -> Reason | None:
    return next((item.reason for item in items if isinstance(item, NotApplicable)), None)


def _audit(group: ModelGroup, parts: Sequence[Any], y: Array) -> Reason | None:
    """Treat the sample as a whole data set in two chunks. Return why it fails, if it does."""
    parts = [part for part in parts if part.shape[0]]
    is_sparse = sparse.issparse(parts[0])
    X = sparse.vstack(parts, "csr") if is_sparse else np.vstack([np.asarray(p) for p in parts])
    X = X.astype(np.float64)
    if group.sums.needs_scatter:  # a column that is seldom set may be constant here
        X = X[:, np.ptp(X, axis=0) > 0]
    rows, halves = group.rows(X, y), np.arange(len(y)) % 2 == 0
    tested = np.flatnonzero(halves)
    answered = group.answer(
        rows.take(halves), group.condenser(rows.take(~halves)), np.arange(len(tested))
    )
    samples = [item for item in answered if isinstance(item, AuditSample)]
    if not samples:
        return _refusal(answered) or Reason(Code.NOT_COVERED, "rounding decides the results")
    state = group.state(X, y)
    for sample in samples:
        audit, row = Audit(sample, ()), tested[[sample.split]]
        with catching(state.workload.warning_filters):  # they would be about the sample alone
            verdict = audit.run(state, Job(audit, leaving_out(row, row, len(y))))
        if reason := _refusal(verdict):
            return reason
    return None


def check_covered(parsed: ParsedPipeline, data: Dataset, round: RoundPart) -> None:
    """Raise ``NoShortcut`` unless sums over the chunks can answer for this model and round."""
    if parsed.family.sums is None:
        raise NoShortcut(type(parsed.estimator).__name__, Code.NO_FAMILY)
    splits, weights = round.splits, (parsed.weights, *(leaf.weights for leaf in parsed.leaves))
    is_scaled = all(isinstance(n, Leaf) and type(n.step) is StandardScaler for n in parsed.nodes)
    is_balanced = getattr(parsed.estimator, "class_weight", None) == "balanced"
    obstacles = {
        "the splits are not leave-one-out": not splits.is_leave_one_out,
        "it has other steps than StandardScaler": not is_scaled or parsed.target_function,
        "it has sample weights": any(each is not None for each in weights),
        "it has balanced class weights, and not a dict of them": is_balanced,
        "it is to predict X_new": round.outputs.new,
        "it takes only some of the columns": parsed.model.columns is not None,
    }
    if found := next((text for text, is_met in obstacles.items() if is_met), None):
        raise NoShortcut(found)
    if splits.test_counts.max() > 1:
        raise NoShortcut("some splits are the same")
    n_classes = len(data.target.classes) if data.target.is_single_label else 1
    n_rows, width = data.X.shape
    n_condensed = n_classes * (2 * width if parsed.family.sums.needs_scatter else 1)
    if n_condensed > n_rows:
        raise NoShortcut("X has too few rows for its columns")
    if 8 * n_condensed * width * data.X.n_chunks > _MOST_BYTES_OF_SUMS:
        raise NoShortcut("the sums of so many chunks and columns would take over 1 GiB")


def not_covered_error(model: str, reason: Reason, obstacle: str) -> ValueError:
    """Return the error for a model that needs refits, where ``obstacle`` prevents joining X."""
    return ValueError(
        f"Model {model!r} needs all the rows in one place ({reason}), but {obstacle}. Only "
        "leave-one-out of least squares, ridge, naive Bayes and LDA can work on the chunks where "
        "they lie. Use a sample of the rows or more memory, or raise dcv.largest-join in Dask's "
        "configuration."
    )


def unanswered_error(model: str, reason: Reason, obstacle: str) -> ValueError:
    """Return the error for a covered model whose sums leave too many splits unanswered."""
    return ValueError(
        f"The sums cannot stand for the fits of model {model!r} ({reason}). Refits would need all "
        f"the rows in one place, but {obstacle}. If the values of X are the cause, fill or drop "
        "those that are missing, drop columns that are constant or follow from others (such as one "
        "dummy of each category), and put a StandardScaler before the model."
    )


def failed_splits(model: int, round: int, numbers: IntArray, reason: Reason) -> Outcome:
    """Return a few unanswered splits as failed fits."""
    message = f"The sums cannot stand for this fit ({reason}), and X is too large to refit."
    return Outcome.failed(model, round, (Failure(n, "error", message) for n in numbers.tolist()))
