"""``dcv.evaluate``, which cross-validates some models on the same splits."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from dcv.core.docstrings import with_shared_text
from dcv.core.options import ShortcutLevel, StorePath
from dcv.engine.run import OnError
from dcv.evaluation import arguments
from dcv.evaluation.plan import Plan
from dcv.fitting.workload import Extract
from dcv.results.result import Result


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
    model_resources: Mapping[str, Mapping[str, float]] | None = None,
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
    model_resources : dict of dicts, default=None
        The Dask resources that each fit of single models needs, as ``{name: {"GPU": 1}}``. Those
        models run only on workers of your cluster that have them, and the others on any.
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
        If the cluster cannot run or finish the job. Its ``result`` has the finished fits, and so
        has that of the ``KeyboardInterrupt`` after a Ctrl-C.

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
    arguments.check_run_name_has_store(run_name, store)
    plan = Plan.of(SimpleNamespace(**locals()))
    with plan.open() as run:
        return plan.evaluation(run).complete()
