"""Sequential selection: each step adds or drops the column that gives the best score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import FitFailedWarning

from dcv.compat.cv_setup import CVSetup
from dcv.compat.score_matrix import ScoreMatrix, check_no_dict
from dcv.core.arrays import FloatArray, IntArray
from dcv.core.errors import counted, warn
from dcv.core.limits import Limit
from dcv.core.outcome import Failure, Origin
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.selection.selection import Selection
from dcv.shortcuts.run.subset_scores import Estimates

# Of the largest score in a step. A family's responses are a hundred times closer to a refit's.
_ERROR_OF_FAMILIES = 1e-6


class _Step(NamedTuple):
    """A step's winner: the column that it changed, those that it left, and their score."""

    changed: int
    columns: IntArray
    score: float
    error: float


class SequentialSelection(Selection):
    """Each step is one round, with a candidate for each subset that the shortcut left unknown."""

    def __init__(self, setup: CVSetup, run: Run, may_derive: bool) -> None:
        super().__init__(setup, run, may_derive)
        self._shortcut = self._shortcut_on(setup.splits)
        self._n_columns: int = setup.workload.data.X.shape[1]
        self._n_candidates = 0
        self._failures: list[Failure] = []  # of the current step

    def select(self, is_forward: bool, n_steps: int, tol: float | None) -> dict[str, Any]:
        """Take so many steps, or stop before one that gains less than ``tol``.

        Return the selector's fitted attributes.
        """
        if self._shortcut is None and tol is None:
            Limit.SUBSETS.check(sum(self._n_columns - step for step in range(n_steps)))
        columns: IntArray = np.arange(0 if is_forward else self._n_columns)
        steps: list[_Step] = []
        for _ in range(n_steps):
            step = self._step(columns, is_forward)
            if tol is not None and steps and self._gain(steps[-1], step, tol) < tol:
                break
            steps.append(step)
            columns = step.columns
        if self._shortcut is not None:
            self._shortcut.audit()
        results = {
            "feature": np.array([step.changed for step in steps], np.intp),
            "n_features": np.array([len(step.columns) for step in steps], np.intp),
            "mean_test_score": np.array([step.score for step in steps], np.float64),
        }
        return {
            "support_": np.isin(np.arange(self._n_columns), columns),
            "n_features_to_select_": len(columns),
            "cv_results_": results,
            "n_fits_": self._n_fits,
        }

    def _step(self, columns: IntArray, is_forward: bool) -> _Step:
        changed = np.delete(np.arange(self._n_columns), columns) if is_forward else columns

        def subsets(positions: IntArray) -> list[IntArray]:
            return [np.setxor1d(columns, changed[[at]], assume_unique=True) for at in positions]

        found, averaged = Estimates.unknown(len(changed)), self._overall.averaged
        if self._shortcut is not None and averaged.any():
            found = self._shortcut.changing(columns, changed, is_forward, averaged)
        if len(unknown := np.flatnonzero(np.isnan(found.scores))):
            found.scores[unknown], found.errors[unknown] = self._submitted(subsets(unknown))
        best = self._best(found, lambda positions: self._refitted(subsets(positions)))
        self._report_failures()
        (subset,) = subsets(np.array([best]))
        return _Step(int(changed[best]), subset, found.scores[best], found.errors[best])

    def _report_failures(self) -> None:
        if failures := self._failures:
            warn(
                f"{counted(len(failures), 'fit')} failed or could not be scored, and those subsets "
                f"of the columns were passed over. The first failure was {failures[0].message}",
                FitFailedWarning,
            )
            self._failures = []

    def _explain_nan(self) -> str:
        if not self._failures:
            return super()._explain_nan()
        first = self._failures[0]
        return f"the first failure was {first.message}\n\n{first.traceback}".strip()

    def _gain(self, old: _Step, new: _Step, tol: float) -> float:
        """Return the gain in score, from real fits if estimates are too close to ``tol``."""
        if abs(new.score - old.score - tol) < old.error + new.error:
            return float(np.diff(self._refitted([old.columns, new.columns]))[0])
        return new.score - old.score

    def _submitted(self, subsets: Sequence[IntArray]) -> Estimates:
        """Score subsets as ordinary candidates, for which the run may have a family or a store."""
        records = self._records(subsets)
        scores, data = self._scores(records), self._setup.workload.data
        (metric,) = self._setup.workload.metrics_for(0)
        is_of_labels = data.target.has_classes and metric.methods == ("predict",)
        if is_of_labels or self._run.options.shortcuts != "exact":
            return Estimates(scores, np.zeros(len(scores)))
        error = _ERROR_OF_FAMILIES * np.abs(scores[np.isfinite(scores)]).max(initial=0)
        return Estimates(
            scores, error * np.array([(r.origins > Origin.FITTED).any() for r in records])
        )

    def _refitted(self, subsets: Sequence[IntArray]) -> FloatArray:
        # No shortcut can give the fitted models, so to ask for them is to ask for real fits.
        return self._scores(self._records(subsets, fitted=True))

    def _records(self, subsets: Sequence[IntArray], fitted: bool = False) -> list[Record]:
        self._n_candidates += len(subsets)
        Limit.SUBSETS.check(self._n_candidates, is_exact=False)
        models = [self._model.on_columns(columns) for columns in subsets]
        round = Round(models, self._setup.splits, self._setup.outputs(fitted=fitted), "record")
        self._run.complete(round)
        self._count_fits(round.records)
        return round.records

    def _scores(self, records: Sequence[Record]) -> FloatArray:
        """Return each record's overall score, which is NaN if one of its fits failed."""
        self._failures += [failure for record in records for failure in record.failures]
        check_no_dict(list({name for record in records for name in record.scores}))
        matrix = ScoreMatrix(records, ["score"], np.nan)
        if self._overall.metric.is_pooled:
            return matrix.pooled(self._overall, self._setup.workload.data.target)
        by_split = matrix.test()[:, self._overall.averaged]
        return np.array([row.mean() if len(row) else np.nan for row in by_split])
