"""Slices the data of one split."""

from dataclasses import dataclass
from typing import Any, Self

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.model import Model
from dcv.core.rows import own_copy, take_columns, take_rows
from dcv.fitting.job import Job
from dcv.fitting.workload import WorkerState


@dataclass(frozen=True, eq=False)
class Fold:
    """Gives out one split's rows. Each slice is a copy, since a fit may write to its input."""

    number: int
    train: IntArray
    test: IntArray
    data: Dataset
    target: Target

    @classmethod
    def of(cls, state: WorkerState, job: Job, position: int = 0) -> Self:
        splits = job.splits
        number = int(splits.numbers[position])
        target = target_of(state, job)
        train = state.data.for_fit(splits.train(position))
        return cls(number, train, splits.test(position), state.data, target)

    def fresh(self, state: WorkerState, model: int) -> Any:
        """Return an unfitted copy of a model, with the seeds and inner splits of this fold."""
        estimator = state.cloner(model).fresh(state.workload.seed, self.number)
        return state.inner_splits(model).bind(estimator, self.train)

    def X(self, model: Model, rows: IntArray) -> Any:
        if model.is_pairwise:
            _check_square(self.data.X)
            return take_columns(take_rows(self.data.X, rows), self.train)
        return take_rows(self.data.X, rows)

    def y(self, rows: IntArray) -> Any:
        return take_rows(self.target.y, rows)

    def X_new(self, model: Model) -> Any:
        X_new = self.data.X_new
        return take_columns(X_new, self.train) if model.is_pairwise else own_copy(X_new)


def target_of(state: WorkerState, job: Job) -> Target:
    """Return the target of this job's round, which a permutation test has reordered."""
    if job.round.target_order is None:
        return state.data.target
    key = "target", job.round.number
    return state.remember(key, lambda: job.round.target(state.data))


def _check_square(X: Any) -> None:
    if not hasattr(X, "shape"):
        raise ValueError(
            "Precomputed kernels or affinity matrices have to be passed as arrays or sparse "
            "matrices."
        )
    if len(X.shape) != 2 or X.shape[0] != X.shape[1]:
        raise ValueError(f"X should be a square kernel matrix; it has shape {X.shape}.")
