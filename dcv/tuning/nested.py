"""Spreads the inner fits of a search that is itself being cross-validated over the workers.

Fitted as a plain model, a search makes all its fits within one task, so a few outer splits keep
only a few workers busy. Here the driver takes the search's steps instead. For each outer split it
draws the candidates and the inner splits, submits them as an inner round on that split's training
rows, and picks the winner. One last job refits the winner, and scores the fitted search like any
other model.

If anything fails on the driver, the split goes to a worker as a plain fit, which then succeeds or
fails just as the search alone would.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from dcv.core.outcome import Origin
from dcv.core.remote import RemoteRows
from dcv.core.sklearn_private import callbacks_of
from dcv.core.splitting import is_number
from dcv.engine.run import Run
from dcv.fitting.batch import inside_fit
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import Refit
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import Subset, WorkerState
from dcv.tuning.racing import submit_or_race
from dcv.tuning.refit_best import RefitBest
from dcv.tuning.search_fit import SearchFit
from dcv.tuning.searches import GridSearchCV, RandomizedSearchCV, SearchMixin

# With more outer splits than this, and than twice the slots, they alone keep the workers busy.
_MOST_OUTER_SPLITS = 32

# The searches that are spread, each with the one whose steps it takes. Types must match exactly,
# since a subclass may do anything in its fit.
_EQUIVALENTS: dict[type, Any] = {
    GridSearchCV: GridSearchCV,
    RandomizedSearchCV: RandomizedSearchCV,
    model_selection.GridSearchCV: GridSearchCV,
    model_selection.RandomizedSearchCV: RandomizedSearchCV,
}


def spread_search(run: Run, job: Job) -> Iterator[Job | None]:
    """Yield a job unchanged or, if it fits a search, start an inner round for each split."""
    if not _is_worth_spreading(run, job):
        yield job
        return
    state = WorkerState(replace(run.workload, on_arrival=tuple))
    for split in job.pieces():
        try:
            nested = _NestedSearch(run, state, split)
        except Exception:
            yield split
        else:
            nested.start()
            yield None


def _is_worth_spreading(run: Run, job: Job) -> bool:
    # The driver would have to slice X for the search's own splitter.
    if type(job.strategy) is not Refit or isinstance(run.workload.data.X, RemoteRows):
        return False
    model = run.workload.models[job.strategy.model]
    search = model.estimator
    if type(search) not in _EQUIVALENTS or not search.refit or model.is_pairwise:
        return False
    if (
        model.columns is not None or model.constant_columns
    ):  # inner rounds would see all the columns
        return False
    has_callbacks = run.workload.around_fit or callbacks_of(search)
    must_stay_whole = has_callbacks or getattr(search, "timeout", None) or job.runs_on_driver
    is_plain_round = job.round.target_order is None and job.round.subset is None
    is_few = len(job.splits) <= max(_MOST_OUTER_SPLITS, 2 * run.slots)
    return is_plain_round and is_few and not (must_stay_whole or inside_fit.get())


class _CannotSpread(Exception):
    """An inner round would not give what the search's own ``fit`` gives."""


class _NestedSearch:
    """One search on the training rows of one outer split."""

    def __init__(self, run: Run, state: WorkerState, job: Job) -> None:
        self._run, self._job = run, job
        (index,), fold = job.strategy.models, Fold.of(state, job)
        model, given = state.models[index], fold.fresh(state, index)
        self._search = _EQUIVALENTS[type(given)](**given.get_params(deep=False))
        self._rows = fold.train
        X, y = fold.X(model, fold.train), fold.y(fold.train)
        params = state.inner_splits(index).arguments(fold.train) | fold.params(model)
        is_ours, needed = isinstance(given, SearchMixin), state.inner_splits(index).needed
        if not (is_ours or needed) and is_number(given.cv):  # keep scikit-learn's own folds
            self._search.cv = check_cv(given.cv, y, classifier=is_classifier(given))
        with self._as_on_a_worker():
            self._fit = SearchFit(self._search, self._search._run_options(), X, y, params)
            setup = self._fit.setup
            if not (is_ours or setup.has_plain_means):
                raise _CannotSpread("scikit-learn's searches average all rows and splits.")
            if setup.second_splits is not None:
                raise _CannotSpread("Only one round is spread.")
            self._rule = self._fit.drop_rule()
            if setup.workload.data.target.task != state.data.target.task:
                raise _CannotSpread("The workers know the data for another task.")

    def start(self) -> None:
        """Submit the inner round. The job that refits the winner follows when it ends."""
        workload, level = self._fit.setup.workload, self._search.shortcuts
        if level == "exact" and self._run.options.shortcuts == "off":  # "exact" is only a default
            level = "off"
        subset = self._run.open_subset(self._job, self._rows, workload.data, level)
        resources = self._run.workload.models[self._job.strategy.models[0]].resources
        models = [
            replace(m, metrics=workload.metrics, resources=resources) for m in workload.models
        ]
        self._round = replace(self._fit.round(), models=models, on_error="record", subset=subset)
        submit_or_race(self._run, self._round, self._rule, lambda: self._finish(subset))

    def _finish(self, subset: Subset) -> None:
        try:
            job = replace(self._job, strategy=self._refit_of_best(subset))
        except Exception:
            job = self._job
        self._run.close_subset(subset, job)

    def _refit_of_best(self, subset: Subset) -> RefitBest:
        search, records = self._search, self._round.records
        failures = [failure for record in records for failure in record.failures]
        if failures and search.error_score == "raise":
            raise failures[0].exception()
        with self._as_on_a_worker():
            fitted = self._fit.choose_best(self._round)
        n_restored = sum(int(np.sum(record.origins == Origin.RESTORED)) for record in records)
        return RefitBest(
            self._job.strategy.models[0],
            subset,
            best=self._run.number_of(self._round.models[fitted["best_index_"]]),
            attributes=cloudpickle.dumps(fitted),
            inner_seconds=sum(r.fit_seconds.sum() + r.score_seconds.sum() for r in records),
            inner_fits=sum(record.n_run for record in records) - n_restored,
        )

    @contextmanager
    def _as_on_a_worker(self) -> Iterator[None]:
        """Ignore the search's own store, and collect its warnings, as a fit on a worker does."""
        token = inside_fit.set(True)
        try:
            with catching(self._run.workload.warning_filters) as log:
                yield
        finally:
            inside_fit.reset(token)
        self._run.warnings.add(log)
