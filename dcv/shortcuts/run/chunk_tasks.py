"""The tasks of the two passes over a Dask X, each on the worker that has its chunk.

``condense`` is the first pass and ``answer`` the second; ``plan/chunk_passes.py`` has the method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.dataset import Dataset, Target
from dcv.core.model import Model
from dcv.core.outcome import Outcome, merge_outcomes
from dcv.core.rows import take_rows
from dcv.core.splits import Splits
from dcv.fitting.job import Job, Outputs, PlannerMessage, RoundPart
from dcv.fitting.workload import WorkerState, Workload
from dcv.shortcuts.base import NoShortcut, Sums
from dcv.shortcuts.run.condensing import Condenser, CountedRows
from dcv.shortcuts.run.leave_out import Shortcut
from dcv.shortcuts.run.messages import NotApplicable

# Each costs a set-up of the solver. With more, the data is at fault and not a few odd rows.
_MOST_RECOMPUTED = 200

Answered = list[Outcome | PlannerMessage]
"""Models are numbered within their group, and splits by the row of the chunk that they test."""


@dataclass(frozen=True, eq=False)
class ModelGroup:
    """Models that share a solver, and all else that a worker needs to answer for them."""

    models: list[Model]
    estimator: Any
    sums: Sums
    target: Target
    """One row of each class, or else just one row: it gives the classes and the shape of y."""

    @property
    def condenser(self) -> Condenser:
        return Condenser(self.target.has_classes, self.sums.needs_scatter)

    def rows(self, X: Any, y: Array) -> CountedRows:
        return CountedRows(self.sums.checked(self.estimator, X), y, np.ones(len(y)))

    def state(self, X: Any, y: Array, counts: Array | None = None) -> WorkerState:
        """Return the state of a run of these models on these rows."""
        given = self.target.y
        values = self.target.classes[y] if self.target.has_classes else y
        values = values.reshape(len(y), *np.shape(given)[1:])
        data = Dataset(X, Target(values, self.target.task), len(y), counts=counts)
        return WorkerState(Workload(data, self.models, seed=0))

    def answer(self, rows: CountedRows, others: CountedRows, tested: IntArray) -> Answered:
        """Leave out each of the ``tested`` rows in turn. ``others`` are the rest of the data."""
        answered = self._solve(CountedRows.joined([others, rows]), len(others.y) + tested, tested)
        unsure = [tested] * len(self.models)
        for item in answered:
            if isinstance(item, Outcome):
                unsure[item.model] = np.setdiff1d(tested, item.splits, assume_unique=True)
        if 0 < len(every := np.unique(np.concatenate(unsure))) <= _MOST_RECOMPUTED:
            again = self._recomputed(rows, others, every)
            answered += merge_outcomes(o for o in again if o.splits[0] in unsure[o.model])
        return answered

    def _recomputed(
        self, rows: CountedRows, others: CountedRows, unsure: IntArray
    ) -> Iterator[Outcome]:
        """Solve from sums that never held the left-out row, so that no digits cancel."""
        is_sure = ~np.isin(np.arange(len(rows.y)), unsure)
        few = CountedRows.joined([self.condenser(others, rows.take(is_sure)), rows.take(unsure)])
        for at, number in enumerate(unsure, start=len(few.y) - len(unsure)):
            without = few._replace(counts=few.counts * (np.arange(len(few.y)) != at))
            answered = self._solve(without, np.array([at]), np.array([number]))
            yield from (item for item in answered if isinstance(item, Outcome))

    def _solve(self, rows: CountedRows, tested: IntArray, numbers: IntArray) -> Answered:
        """Run the ordinary shortcut on splits with these ``numbers`` that each test one row."""
        shortcut = Shortcut(tuple(range(len(self.models))), len(tested), "exact", fewest=1)
        job = Job(shortcut, leaving_out(tested, numbers, len(rows.y)))
        return shortcut.run(self.state(*rows), job)


def leaving_out(tested: IntArray, numbers: IntArray, n_rows: int) -> RoundPart:
    """Return a round whose splits have these ``numbers``, and each leave out one tested row."""
    splits = Splits.leaving_out(Ragged(tested, np.arange(len(tested) + 1)), n_rows)
    return RoundPart(0, replace(splits, numbers=numbers), Outputs(responses=True))


class FirstPass(NamedTuple):
    """The request to condense one chunk, with its part of y and its rows to send to the audit."""

    groups: Sequence[ModelGroup]
    y: Array
    sampled: IntArray


def condense(chunk: Any, request: FirstPass) -> tuple[list[CountedRows | NotApplicable], Any]:
    """Return the chunk's condensed form for each group, and the rows for the audit."""
    found: dict[Any, CountedRows | NotApplicable] = {}
    keys = [group.sums.key(group.estimator) for group in request.groups]
    for key, group in dict(zip(keys, request.groups, strict=True)).items():
        try:
            found[key] = group.condenser(group.rows(chunk, request.y))
        except NoShortcut as refusal:
            found[key] = NotApplicable((), refusal.reason)
    return [found[key] for key in keys], take_rows(chunk, request.sampled)


class SecondPass(NamedTuple):
    """The request to answer one chunk's splits, with the other chunks condensed for each group."""

    groups: Sequence[ModelGroup]
    y: Array
    others: Sequence[CountedRows]
    tested: IntArray | None
    """None stands for all the rows."""


def answer(chunk: Any, request: SecondPass) -> list[Answered]:
    """Return each group's outcomes for the splits that test a row of this chunk."""
    tested = np.arange(len(request.y)) if request.tested is None else request.tested
    return [
        group.answer(group.rows(chunk, request.y), others, tested)
        for group, others in zip(request.groups, request.others, strict=True)
    ]
