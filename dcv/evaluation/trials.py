"""Reporting a run's score to an Optuna trial as its splits finish, and stopping when told to."""

from typing import Any

import numpy as np

from dcv.evaluation.candidates import GridName
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference.layout import must_pool
from dcv.results.record import Record
from dcv.scoring.predictions import Predictions

_MOST_REPORTS = 100


def for_trial(
    trial: Any, models: Any, estimators: dict[str, Any], run_name: str | None
) -> tuple[dict[str, Any], str]:
    """Check a trial, and name its model and its run after it, unless the caller has named them."""
    if not (hasattr(trial, "report") and hasattr(trial, "should_prune")):
        raise TypeError(f"trial must be the Trial that Optuna gives the objective; got {trial!r}.")
    if len(estimators) > 1:
        raise ValueError(
            f"A trial has one score, and this call has {len(estimators)} models. Pass one model, "
            "or leave out trial= and use race=True."
        )
    if len(_directions(trial)) > 1:
        raise ValueError("Optuna cannot prune a study with several objectives; leave out trial=.")
    name = f"trial {trial.number}"
    if hasattr(models, "fit"):
        estimators = {GridName.of(name, trial.params): models}
    if run_name is None:
        run_name = f"{trial.study.study_name} {name}" if hasattr(trial, "study") else name
    trial.set_user_attr("dcv_run", run_name)
    return estimators, run_name


class TrialReporter:
    """Reports the score on the first k splits as step k - 1, whichever split finished first."""

    def __init__(self, trial: Any, contents: ResultContents, record: Record) -> None:
        self._trial, self._contents, self._record = trial, contents, record
        self._is_pooled = must_pool(contents, contents.metrics[0])
        # Scores are better when higher, so a study that minimises is taken to return -score.
        self._sign = -1 if _directions(trial) == ["MINIMIZE"] else 1
        n_splits = len(contents.splits)
        steps = np.linspace(0, n_splits, min(n_splits, _MOST_REPORTS) + 1).round().astype(int)
        self._counts = steps[:0:-1].tolist()

    def update(self) -> None:
        """Make the reports that are due, and raise ``optuna.TrialPruned`` if the pruner says so."""
        settled = self._record.done.copy()
        settled[self._record.splits.positions_of([f.split for f in self._record.failures])] = True
        while self._counts and settled[: self._counts[-1]].all():
            count = self._counts.pop()
            if np.isnan(score := self._score(count)):
                continue
            self._trial.report(self._sign * score, count - 1)
            if self._counts and self._trial.should_prune():  # after the last, nothing is saved
                from optuna import TrialPruned

                raise TrialPruned(f"Pruned after {count} of {len(settled)} splits.")

    def _score(self, count: int) -> float:
        record, metric = self._record, self._contents.metrics[0]
        if not record.done[:count].all():
            return np.nan
        if not self._is_pooled:
            return float(record.scores_by(metric.name)[:count].mean())
        tests = record.splits.tests.take(slice(count))
        responses = {method: rows[: len(tests.values)] for method, rows in record.responses.items()}
        predictions = Predictions(self._contents.target, tests, responses).pooled()
        with catching():  # the first few rows may lack a class
            return float(predictions.score(metric).values[0])


def _directions(trial: Any) -> list[str]:
    """A fixed or frozen trial has no study."""
    return (
        [direction.name for direction in trial.study.directions] if hasattr(trial, "study") else []
    )
