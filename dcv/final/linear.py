"""Stands in for every split's linear model by its coefficients, so that none has to be kept.

The run derives the coefficients. Splits of which it is unsure are refitted, and so are a few others
as an audit. If the audit fails, the model gets no intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.outcome import Origin
from dcv.core.rows import dense, own_copy
from dcv.engine.run import Round, Run
from dcv.final.intervals import FittedModels
from dcv.fitting.job import Outputs
from dcv.results.contents import ResultContents, RunInputs


@dataclass(frozen=True, eq=False)
class LinearModels:
    """``SplitModels`` that predict from the arrays of a ``SplitCoefficients``."""

    steps: Sequence[Any]
    centre: FloatArray
    intercepts: FloatArray
    """The predictions at ``centre``, shape (n_outputs, n_splits)."""
    slopes: FloatArray
    """Shape (n_outputs, n_columns, n_splits)."""
    refitted: FittedModels
    positions: IntArray
    """The splits whose real fits are in ``refitted``. Those override the coefficients."""

    def predict_each(self, X: Any) -> Array:
        real = self.refitted.predict_each(X)  # first, so that X is checked in scikit-learn's words
        each = self.derived(X)
        each[..., self.positions] = real
        return each

    def derived(self, X: Any) -> Array:
        """Predict from the coefficients alone, shape (n_outputs, n_rows, n_splits)."""
        for step in self.steps:
            X = step.transform(own_copy(X))
        each: Array = (dense(X).astype(np.float64) - self.centre) @ self.slopes
        each += self.intercepts[:, None]
        return each


def linear_models(contents: ResultContents, part: RunInputs) -> LinearModels | None:
    """Return the splits' models of the one model in ``part``, if a shortcut can derive them."""
    splits, (model,) = contents.splits, part.workload.models
    record = contents.records[model.name]
    has_many_splits = splits.is_leave_one_out or Origin.SHORTCUT in record.origins
    if not (has_many_splits and record.done.all()):
        return None
    with Run(part.for_further_fits(), part.options) as run:
        found = run.coefficients(model, splits)
        if found is None or 2 * len(sure := np.flatnonzero(found.risks < 1)) < len(splits):
            return None
        audited = np.unique(sure[[0, int(found.risks[sure].argmax()), -1]])
        positions = np.union1d(audited, np.flatnonzero(~(found.risks < 1)))
        refits = Round([model], splits.take(positions), Outputs(fitted=True), runs_on_driver=True)
        run.complete(refits)
    refitted = FittedModels([refits.records[0].fitted[n] for n in refits.splits.numbers.tolist()])
    models = LinearModels(
        found.steps, found.centre, found.intercepts, found.slopes, refitted, positions
    )
    real = refitted.predict_each(found.sample)[..., np.searchsorted(positions, audited)]
    allowed = found.tolerance * np.maximum(np.abs(real), found.scale[:, None, None])
    agrees = np.all(np.abs(models.derived(found.sample)[..., audited] - real) <= allowed)
    return models if agrees else None
