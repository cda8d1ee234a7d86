"""A search that is itself being cross-validated: its inner fits become rounds of the outer run.

Left alone, a search does all its fits within one task, so a few outer splits keep only a few
workers busy. Here the driver does the search's thinking instead. For each outer split it draws the
candidates and the inner splits, submits them as a round on that split's training rows, and picks
the winner. One last task refits the winner, and scores the fitted search like any other model.

Whatever goes wrong on the driver, the split is handed to a worker as a plain fit, which then fails
just as the search alone would.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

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
from dcv.tuning.base_search import BaseSearch
from dcv.tuning.racing import start
from dcv.tuning.refit_best import RefitBest
from dcv.tuning.searches import GridSearchCV, RandomizedSearchCV

# With more outer splits than this, and than twice the slots, they alone keep the workers busy.
_MOST_OUTER_SPLITS = 32

# A subclass may do anything in its fit, so only these very classes are taken apart.
_EQUIVALENTS: dict[type, type[BaseSearch]] = {
    GridSearchCV: GridSearchCV,
    RandomizedSearchCV: RandomizedSearchCV,
    model_selection.GridSearchCV: GridSearchCV,
    model_selection.RandomizedSearchCV: RandomizedSearchCV,
}


def spread_search(run: Run, job: Job) -> Iterator[Job | None]:
    """Yield the job as it is, or if it fits a search, start that on one split after another."""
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
    has_callbacks = run.workload.around_fit or callbacks_of(search)
    is_special = has_callbacks or getattr(search, "timeout", None)
    is_plain_round = job.round.target_order is None and job.round.subset is None
    is_few = len(job.splits) <= max(_MOST_OUTER_SPLITS, 2 * run.slots)
    return is_plain_round and is_few and not (is_special or job.runs_on_driver or inside_fit.get())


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
        is_ours, needed = isinstance(given, BaseSearch), state.inner_splits(index).needed
        if not (is_ours or needed) and is_number(given.cv):
            self._search.cv = check_cv(given.cv, y, classifier=is_classifier(given))
        with self._as_in_a_fit():
            self._setup = self._search._prepare(X, y, params)
            if not (is_ours or self._setup.scores_as_scikit_learn):
                raise NotImplementedError("scikit-learn's searches average all rows and splits.")
            if self._setup.other_splits is not None:
                raise NotImplementedError("Only one round is spread.")
            self._rule = self._search._drop_rule(self._setup)
            if self._setup.workload.data.target.task != state.data.target.task:
                raise NotImplementedError("The workers know the data for another task.")

    def start(self) -> None:
        workload, level = self._setup.workload, self._search.shortcuts
        if level == "exact" and self._run.options.shortcuts == "off":
            level = "off"
        subset = self._run.open_subset(self._job, self._rows, workload.data, level)
        models = [replace(model, metrics=workload.metrics) for model in workload.models]
        round = self._search._round(self._setup)
        self._round = replace(round, models=models, on_error="record", subset=subset)
        start(self._run, self._round, self._rule, lambda: self._finish(subset))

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
        with self._as_in_a_fit():
            search._conclude(self._setup, records)
        learnt = {name: value for name, value in vars(search).items() if name.endswith("_")}
        return RefitBest(
            self._job.strategy.models[0],
            subset,
            self._run.number_of(self._round.models[search.best_index_]),
            cloudpickle.dumps(learnt),
            sum(record.fit_seconds.sum() + record.score_seconds.sum() for record in records),
            sum(
                record.n_run - int(np.sum(record.origins == Origin.RESTORED)) for record in records
            ),
        )

    @contextmanager
    def _as_in_a_fit(self) -> Iterator[None]:
        """Leave the search's own store alone, and gather its warnings as a worker would."""
        token = inside_fit.set(True)
        try:
            with catching(self._run.workload.warning_filters) as log:
                yield
        finally:
            inside_fit.reset(token)
        self._run.warnings.add(log)
