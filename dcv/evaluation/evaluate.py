"""``dcv.evaluate``, which cross-validates some models on the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dcv.core.arrays import FloatArray
from dcv.core.docstrings import with_shared_text
from dcv.core.options import RunOptions, ShortcutLevel, StorePath
from dcv.core.rows import dense, index_of
from dcv.core.splitting import follows_groups, is_lpo
from dcv.engine.naming import named_estimators
from dcv.engine.preparing import Setup, prepare
from dcv.engine.run import OnError, Run
from dcv.evaluation import arguments
from dcv.evaluation.running import run_to_result
from dcv.fitting.workload import Extract
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.result import Result
from dcv.store.writer import RunLabel
from dcv.tuning.grids import GridName
from dcv.tuning.nested import spread_search
from dcv.tuning.trials import for_trial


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
        Those without a name are named after their class: a pipeline after its last step, and a
        search or ``EarlyStopping`` after the model inside it.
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
        and a string as ``cv`` leaves out whole groups. So does a number of folds inside a model,
        as in a search or ``LassoCV``.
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
    # 1. Check the call, and turn its arguments into data, metrics and models.
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    arguments.check_options(on_error, pilot, race, keep_models, extract)
    arguments.check_run_name(run_name, store)
    estimators = named_estimators(models)
    if trial is not None:
        estimators, run_name = for_trial(trial, models, estimators, run_name)
    arguments.check_response_methods(response_methods, estimators.values())
    data = arguments.dataset(estimators, X, y, groups, time, X_new, cv, options)
    fit_params = arguments.fit_params(estimators, params, model_params)
    scoring = "roc_auc" if scoring is None and is_lpo(cv) else scoring
    metrics, weights, fit_params = arguments.metrics(
        estimators, scoring, score_weights, fit_params, data
    )
    to_fit = arguments.models(estimators, fit_params, response_methods, metrics, data)

    # 2. Draw the splits and the seed. ``contents`` is then the whole result but for the records.
    setup = prepare(
        data, to_fit, cv, options, metrics=metrics, extract=extract, random_state=random_state
    )
    settings = {str(name): name.settings for name in estimators if isinstance(name, GridName)}
    contents = replace(_empty_contents(setup, cv, options, weights), settings=settings)
    if pilot is not None:
        contents, race = _as_pilot(contents, pilot), False

    # 3. Fit every model on every split.
    label = RunLabel(run_name, settings, contents.pilot_of, contents.splits, setup.splitter_text)
    with Run(setup.workload, options, label, spread_search) as run:
        return run_to_result(
            run, contents, on_error, race=race, trial=trial, keep_models=keep_models
        )


def _empty_contents(
    setup: Setup, cv: Any, options: RunOptions, weights: FloatArray | None
) -> ResultContents:
    workload, data = setup.workload, setup.workload.data
    splitter = setup.splitter if hasattr(setup.splitter, "split") else None
    if follows_groups(cv) and data.groups is None and data.time is None:
        splitter = 5 if cv is None else cv  # it can then follow the groups of a later fit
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


def _as_pilot(contents: ResultContents, size: int) -> ResultContents:
    """Keep a sample of the splits. It is the same on every call, and a larger one includes it."""
    splits = contents.splits
    sample = np.sort(splits.sampling_order[:size])
    return replace(contents, splits=splits.take(sample), pilot_of=len(splits))
