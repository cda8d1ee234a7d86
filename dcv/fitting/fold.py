"""Slices the data of one split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.model import Model
from dcv.core.rebalancing import rescaled, uneven_weights
from dcv.core.rows import own_copy, take_columns, take_rows
from dcv.core.swapping import fullest_row, swapped_rows
from dcv.fitting.job import Job
from dcv.fitting.workload import WorkerState


@dataclass(frozen=True, eq=False)
class Fold:
    """Gives out one split's rows. Each slice is a copy, since a fit may write to its input.

    ``train`` and ``test`` are in the order in which a model gets them: by time, if there is one.
    """

    number: int
    train: IntArray
    test: IntArray
    data: Dataset
    target: Target
    is_rebalanced: bool = field(default=False, kw_only=True)
    columns: IntArray | None = field(default=None, kw_only=True)
    """If given, the only columns of X that the fold has."""

    @classmethod
    def of(cls, state: WorkerState, job: Job) -> Self:
        """Return the fold of a job's first split."""
        splits = job.splits
        number = int(splits.numbers[0])
        target = target_of(state, job)
        train, test = map(state.data.for_fit, (splits.train(0), splits.test(0)))
        parts = number, train, test, state.data, target
        return cls(*parts, is_rebalanced=splits.is_rebalanced, columns=job.round.columns)

    def as_split(self, responses: Mapping[str, Array], job: Job) -> dict[str, Array]:
        """Put responses on ``test`` back in the order in which the job's split lists those rows."""
        if self.data.time is None:
            return dict(responses)
        by_row = np.argsort(self.test)
        back = by_row[np.searchsorted(self.test, job.splits.test(0), sorter=by_row)]
        return {method: response[back] for method, response in responses.items()}

    def fresh(self, state: WorkerState, model: int) -> Any:
        """Return an unfitted copy of a model, with the seeds and inner splits of this fold."""
        estimator = state.cloner(model).fresh(state.workload.seed, self.number)
        return state.inner_splits(model).bind(estimator, self.train)

    def params(self, model: Model) -> dict[str, Any]:
        """Return the arguments of a model's fit. A rebalanced split rescales the weights too."""
        uneven = uneven_weights(model.params, self.target) if self.is_rebalanced else {}
        evened = {name: rescaled(w, self.target.codes, self.train) for name, w in uneven.items()}
        return model.params.for_rows(self.train) | evened

    def X(self, model: Model, rows: IntArray) -> Any:
        """Return these rows of X. Of a precomputed kernel, only the training columns are kept."""
        if model.is_pairwise:
            _check_square(self.data.X)
            return take_columns(take_rows(self.data.X, rows), self.train)
        if held := model.constant_columns:
            donors = np.full(len(rows), fullest_row(self.data.X, self.train, held))
            return model.own_columns(swapped_rows(self.data.X, rows, [(held, donors)]))
        # The order of slicing decides the memory layout, and so a fit's last digits. It is that of
        # scikit-learn's SequentialFeatureSelector for a model's columns, and of RFE for a fold's.
        X = take_rows(model.own_columns(self.data.X), rows)
        return X if self.columns is None else take_columns(X, self.columns)

    def y(self, rows: IntArray) -> Any:
        return take_rows(self.target.y, rows)

    def X_new(self, model: Model) -> Any:
        X_new = model.own_columns(self.data.X_new)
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
