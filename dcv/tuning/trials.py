"""Reports a run's score to an Optuna trial as its splits finish, and stops if it is pruned."""

from itertools import pairwise
from typing import Any

import numpy as np

from dcv.engine.record import Record
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.entries import counted_once
from dcv.results.inference.aggregation import must_pool, scorable
from dcv.scoring.predictions import Predictions
from dcv.tuning.grids import GridName

_MOST_REPORTS = 100
_FEWEST_POOLED_ROWS = 10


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
    """Reports the score on the first k splits as step k - 1, whichever split finished first.

    ``WilcoxonPruner`` takes its steps for independent scores. So it is told the score of only the
    splits since the last step, which is one split unless there are too many, or they are pooled.
    """

    def __init__(self, trial: Any, contents: ResultContents, record: Record) -> None:
        contents.metrics[0].check_higher_is_better("prune a trial")
        self._trial, self._contents, self._record = trial, contents, record
        self._is_pooled = must_pool(contents, contents.metrics[0])
        self._scorable = scorable(contents, contents.metrics[0])
        # Scores are better when higher, so a study that minimises is taken to return -score.
        self._sign = -1 if _directions(trial) == ["MINIMIZE"] else 1
        is_cumulative = not _has_wilcoxon_pruner(trial)
        n_splits = len(contents.splits)
        n_steps = min(n_splits, _MOST_REPORTS)
        if self._is_pooled and not is_cumulative:
            n_steps = min(n_steps, max(len(contents.splits.tests.values) // _FEWEST_POOLED_ROWS, 1))
        stops = np.linspace(0, n_splits, n_steps + 1).round().astype(int).tolist()
        # The splits that each step scores, with the last step first.
        self._due = [slice(0 if is_cumulative else a, b) for a, b in pairwise(stops)][::-1]

    def update(self) -> None:
        """Make the reports that are due, and raise ``optuna.TrialPruned`` if the pruner says so."""
        settled = self._record.done.copy()
        settled[self._record.splits.positions_of([f.split for f in self._record.failures])] = True
        while self._due and settled[self._due[-1]].all():
            splits = self._due.pop()
            if np.isnan(score := self._score(splits)):
                continue
            self._trial.report(self._sign * score, splits.stop - 1)
            if self._due and self._trial.should_prune():  # pruning at the end saves nothing
                from optuna import TrialPruned

                raise TrialPruned(f"Pruned after {splits.stop} of {len(settled)} splits.")

    def _score(self, splits: slice) -> float:
        """Return the score of these splits, or NaN if one of them failed."""
        record, metric = self._record, self._contents.metrics[0]
        if not record.done[splits].all():
            return np.nan
        if not self._is_pooled:
            scores = record.scores_by(metric.name)[splits][self._scorable[splits]]
            return float(scores.mean()) if len(scores) else np.nan
        tests, offsets = record.splits.tests.take(splits), record.splits.tests.offsets
        rows = slice(offsets[splits.start], offsets[splits.stop])
        responses = {method: response[rows] for method, response in record.responses.items()}
        predictions = Predictions(self._contents.target, tests, responses).pooled()
        metric = counted_once(metric, tests.values, record.splits.n_samples)
        with catching():  # the first few rows may lack a class
            return float(predictions.score(metric).values[0])


def _has_wilcoxon_pruner(trial: Any) -> bool:
    pruner = trial.study.pruner if hasattr(trial, "study") else None
    pruner = getattr(pruner, "_wrapped_pruner", pruner)  # of a PatientPruner
    return any(base.__name__ == "WilcoxonPruner" for base in type(pruner).__mro__)


def _directions(trial: Any) -> list[str]:
    """List "MINIMIZE" or "MAXIMIZE" for each objective. A fixed or frozen trial has none."""
    return (
        [direction.name for direction in trial.study.directions] if hasattr(trial, "study") else []
    )
