"""Cross-validating some models on the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.arrays import FloatArray
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import ClusterError, check_choice, term
from dcv.core.options import RunOptions, ShortcutLevel, StorePath
from dcv.core.rows import dense, index_of
from dcv.core.splitting import follows_groups, is_lpo
from dcv.core.time_splits import with_time
from dcv.engine.naming import named_estimators
from dcv.engine.notices import warn_failures
from dcv.engine.preparing import Setup, make_dataset, make_model, prepare
from dcv.engine.record import Record
from dcv.engine.run import OnError, Round, Run
from dcv.engine.unlabelled import with_unlabelled
from dcv.evaluation import arguments, routing
from dcv.evaluation.kept_models import MemoryWatch
from dcv.evaluation.rebalanced_round import RoundPair
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Extract
from dcv.results.contents import ResultContents, RunInputs, weighted
from dcv.results.inference.aggregation import must_pool
from dcv.results.result import Result
from dcv.scoring.metric import Metric
from dcv.store.description import describe_model, describe_run
from dcv.store.writer import RunLabel
from dcv.tuning.drop_rule import DropRule
from dcv.tuning.grids import GridName
from dcv.tuning.nested import spread_search
from dcv.tuning.racing import submit_or_race
from dcv.tuning.trials import TrialReporter, for_trial


@with_shared_text
def evaluate(
    models: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    time: Any = None,
    scoring: Any = None,
    score_weights: Any = None,
    params: Mapping[str, Any] | None = None,
    model_params: Mapping[str, Mapping[str, Any]] | None = None,
    response_methods: str | Sequence[str] | None = None,
    X_new: Any = None,
    extract: Extract | None = None,
    on_error: OnError = "record",
    random_state: Any = None,
    pilot: int | None = None,
    race: bool = False,
    trial: Any = None,
    keep_models: bool = False,
    run_name: str | None = None,
    client: Any = None,
    n_jobs: int | None = -1,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> Result:
    """Fit every model on every split, and keep the out-of-fold predictions.

    Scores, intervals, comparisons and stacks are then computed from those predictions. The fits run
    on a Dask cluster, on this machine's cores or in this process. Where they run, and in which
    order, changes the result by no more than rounding.

    Parameters
    ----------
    models : estimator, list of estimators, or dict of them by name
        Those without a name are named after their class, and a pipeline after its last step.
        ``grid`` makes such a dict from values of parameters.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The features, in any form that the models take, such as a pandas or polars frame or a list
        of texts. Rows are matched to ``y`` by position. X and y may also be Dask futures, delayed
        objects or collections, which then stay on the cluster.
    {optional_y}
    cv : int, str, splitter or iterable of (train, test), default=5
        The splits, which all the models share. A number means that many unshuffled folds, with the
        classes or a sorted target spread over them. "loo" is leave-one-out. "lpo" leaves out each
        pair of a positive and a negative, and makes the AUC the default metric. "5x10" is 5
        shuffled folds, 10 times. "shuffle:20" is 20 random splits that each test a fifth of the
        rows, and "shuffle:20:0.1" tests a tenth. These are stratified, and follow ``random_state``.
    groups : array-like of shape (n_samples,), default=None
        Each row's group, such as its subject. A number of folds then keeps each group in one fold,
        and a text as ``cv`` leaves out whole groups. So does a number of folds inside a model, as
        in a search or ``LassoCV``.
    {time}
    scoring : str, scorer, list or dict, default=None
        A metric's name in scikit-learn or a scorer; or a list of them, or a dict of them by name.
        The first is the main metric, and higher is always better. By default it is accuracy for
        classifiers and R² for regressors, unless the models share a ``score`` method of their own.
    score_weights : array-like of shape (n_samples,), default=None
        Each sample's weight in every score. A ``sample_weight`` in ``params`` weights only the
        fits, unless metadata routing is on and the scorers request it.
    params : dict, default=None
        Arguments for every model's ``fit``. Those with an entry per sample are cut down to the
        training rows, unless wrapped in ``whole``.
    model_params : dict of dicts, default=None
        Further arguments for the ``fit`` of single models, as ``{name: {argument: value}}``.
    response_methods : str or list of str, default=None
        The methods whose answers to keep, beside those that the metrics need. By default they are
        all of "predict", "predict_proba" and "decision_function" that a model has.
    X_new : array-like, sparse matrix or data frame of shape (n_new, n_features), default=None
        Unlabelled rows that every split's model also predicts, for ``Result.new`` and ``blend``.
    extract : callable, default=None
        A function ``extract(fitted, X_test, y_test)`` that returns a dict of numbers or arrays, for
        ``Result.extracted``. It runs beside each fit, so the model need not be sent back.
    on_error : {"record", "raise"}, default="record"
        Whether a failed fit is listed in ``Result.failures``, with a warning, or ends the run.
    random_state : int or RandomState, default=None
        It seeds the estimators and the splitter that have no seed of their own. By default they are
        seeded from NumPy's global generator.
    pilot : int, default=None
        If given, only a fixed sample of this many splits is run, and ``Result.pilot`` projects the
        cost of them all. With a store, the full run reuses these fits.
    race : bool, default=False
        Whether to stop fitting a model once it is clear that it cannot win on the main metric.
        ``Result.work`` then says after how many splits each was dropped. A pilot does not race.
    trial : optuna.Trial, default=None
        The running score of the one model is reported to this trial in the order of the splits, and
        ``optuna.TrialPruned`` is raised when its pruner says so.
    keep_models : bool, default=False
        Whether the result keeps each split's fitted model, for prediction intervals, and for
        ``finalize`` and ``stack`` to use in place of a refit. Every split is then fitted, whatever
        a shortcut or a store knows.
    run_name : str, default=None
        A name for this run in the store, by which ``load`` finds it.
    {client}
    n_jobs : int, default=-1
        {n_jobs_meaning}
    {store, timeout, shortcuts, progress}

    Returns
    -------
    Result
        Every model's predictions and scores on every split. Printing it ranks the models.

    Raises
    ------
    ClusterError
        If the cluster cannot run or finish the job.

    See Also
    --------
    assess_stack : Find out whether a stack of the models does better.
    finalize : Fit the best model for use.
    report : Write the result as an HTML page.

    References
    ----------
    Airola, Pahikkala, Waegeman, De Baets and Salakoski (2011). An experimental comparison of
    cross-validation techniques for estimating the area under the ROC curve. Computational
    Statistics & Data Analysis 55, 1828-1844. It is the source of "lpo".

    Examples
    --------
    {regression_result}
    >>> result.summary()[["score", "low", "high"]].round(2)
           score   low  high
    model
    ridge   0.48  0.38  0.58
    near    0.45  0.31  0.58

    Leave-one-out for ridge takes a shortcut in place of 442 fits:

    >>> result = dcv.evaluate(Ridge(0.1), X, y, cv="loo", n_jobs=1)
    >>> result.pooled(["r2", "neg_mean_absolute_error"]).round(2)
             r2  neg_mean_absolute_error
    model
    ridge  0.49                   -44.53
    """
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    check_choice("on_error", on_error, ("record", "raise"))
    _check_pilot(pilot)
    arguments.check_run_name(run_name, store)
    if not (extract is None or callable(extract)):
        raise TypeError(f"extract must be a function of (fitted, X_test, y_test); got {extract!r}.")
    estimators = named_estimators(models)
    check_choice("race setting", race, (True, False))
    check_choice("keep_models setting", keep_models, (True, False))
    if trial is not None:
        estimators, run_name = for_trial(trial, models, estimators, run_name)
    arguments.check_response_methods(response_methods, estimators.values())
    data = make_dataset(X, y, arguments.common_task(estimators), options, groups, X_new)
    data = with_time(data.detached(), time, cv)
    arguments.check_target(data.target)
    arguments.check_groups(data.groups)
    data = with_unlabelled(data, estimators.values())
    scoring = "roc_auc" if scoring is None and is_lpo(cv) else scoring
    chosen = arguments.choose_metrics(scoring, estimators, data.target)
    fit_params = arguments.fit_params(estimators, params, model_params)
    fit_params, requested = routing.route(estimators, chosen, fit_params, scoring is None)
    weights = arguments.checked_weights(routing.shared_weights(requested, score_weights), data)
    metrics = tuple(routing.given(weighted(m, weights), requested[m.name], data) for m in chosen)
    candidates = [
        # A clone, so that a later stack is not changed by what the caller does to the estimator.
        make_model(str(name), clone(estimator), fit_params[name], methods, data)
        for name, estimator in estimators.items()
        for methods in [arguments.methods_to_keep(estimator, response_methods, metrics)]
    ]
    setup = prepare(
        data, candidates, cv, options, metrics=metrics, extract=extract, random_state=random_state
    )
    settings = {str(name): name.settings for name in estimators if isinstance(name, GridName)}
    contents = replace(_empty_contents(setup, cv, options, weights), settings=settings)
    contents = contents if pilot is None else _as_pilot(contents, pilot)
    label = RunLabel(run_name, settings, contents.pilot_of, contents.splits, setup.splitter_text)
    with Run(setup.workload, options, label, spread_search) as run:
        race = race and pilot is None
        return fill(run, contents, on_error, race=race, trial=trial, keep_models=keep_models)


def fill(
    run: Run,
    contents: ResultContents,
    on_error: OnError,
    *,
    race: bool = False,
    trial: Any = None,
    keep_models: bool = False,
) -> Result:
    """Fit the models of ``contents`` on its splits, and return it with their records."""
    assert contents.inputs is not None
    workload = contents.inputs.workload
    has_new, has_extract = workload.data.X_new is not None, workload.extract is not None
    outputs = Outputs(
        responses=True, scores=True, new=has_new, extracts=has_extract, fitted=keep_models
    )
    round = Round(workload.models, contents.splits, outputs, on_error)
    shared = describe_run(workload, run.options.shortcuts)
    for model, record in zip(round.models, round.records, strict=True):
        record.description = shared | describe_model(model)
    rule = None
    if race:
        main = contents.metrics[0]
        rule = DropRule(workload, contents.splits, main, is_pooled=must_pool(contents, main))
    rounds = RoundPair(run, round, contents, may_stop=race or trial is not None)
    reporter = None if trial is None else TrialReporter(trial, contents, rounds.first.records[0])
    memory = MemoryWatch(round)
    try:
        submit_or_race(run, rounds.first, rule, rounds.submit_second)
        for _, outcome in run.as_completed():
            memory.observe(outcome)
            if reporter is not None:
                reporter.update()
    except ClusterError as error:
        error.result = filled(contents, round.by_name)
        raise
    failures = [(name, f) for name, record in round.by_name.items() for f in record.failures]
    warn_failures(
        failures, sum(record.n_run for record in round.records), f"See {term('result.failures')}."
    )
    rounds.finish()
    return filled(contents, round.by_name)


def _empty_contents(
    setup: Setup, cv: Any, options: RunOptions, weights: FloatArray | None
) -> ResultContents:
    workload, data = setup.workload, setup.workload.data
    splitter = setup.splitter if hasattr(setup.splitter, "split") else None
    if follows_groups(cv) and data.groups is None and data.time is None:
        splitter = 5 if cv is None else cv  # so that it follows those of another fit
    return ResultContents(
        data.target,
        setup.splits,
        {},
        workload.metrics,
        groups=None if data.groups is None else dense(data.groups),
        time=data.time,
        score_weights=weights,
        index=data.index,
        new_index=index_of(data.X_new),
        inputs=RunInputs(workload, options, data.spot_check_rows(), splitter),
        seed=workload.seed,
        splitter=setup.splitter_text,
    )


def filled(contents: ResultContents, records: Mapping[str, Record]) -> Result:
    return Result(replace(contents, records=records, metrics=_as_scored(contents.metrics, records)))


def _as_scored(metrics: tuple[Metric, ...], records: Mapping[str, Record]) -> tuple[Metric, ...]:
    """A scorer that returned a dict stands for one metric per key."""
    scored = dict.fromkeys(name for record in records.values() for name in record.scores)
    if len(metrics) > 1 or not scored or metrics[0].name in scored:
        return metrics
    return tuple(replace(metrics[0], name=name) for name in scored)


def _check_pilot(pilot: object) -> None:
    is_count = isinstance(pilot, Integral) and not isinstance(pilot, bool) and int(pilot) > 0
    if not (pilot is None or is_count):
        raise ValueError(f"pilot must be a number of splits to try, such as 20; got {pilot!r}.")


def _as_pilot(contents: ResultContents, size: int) -> ResultContents:
    """The sample is the same on every call, and a larger one includes it."""
    splits = contents.splits
    sample = np.sort(splits.sampling_order[:size])
    return replace(contents, splits=splits.take(sample), pilot_of=len(splits))
