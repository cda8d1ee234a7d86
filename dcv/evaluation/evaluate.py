"""Cross-validating some models on the same splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from dcv.core.arrays import FloatArray
from dcv.core.dataset import Dataset
from dcv.core.errors import ClusterError, check_choice
from dcv.core.model import Model
from dcv.core.options import RunOptions, ShortcutLevel, StorePath
from dcv.core.rows import dense, index_of
from dcv.core.splits import Splits
from dcv.core.splitting import choose_splitter
from dcv.engine.collecting import Collector, OnError
from dcv.engine.notices import warn_failures
from dcv.engine.plan import Plan
from dcv.engine.randomness import RunRandomness
from dcv.evaluation import arguments
from dcv.evaluation.candidates import GridName, named_estimators
from dcv.fitting.early_stopping import follow_time_order
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.workload import Extract, Workload
from dcv.results.contents import ResultContents, RunInputs, weighted
from dcv.results.record import Record
from dcv.results.result import Result
from dcv.scoring.metric import Metric
from dcv.store.writer import RunLabel


def evaluate(
    models: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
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
    run_name: str | None = None,
    client: Any = None,
    n_jobs: int | None = -1,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> Result:
    """Fit every model on every split, and keep the out-of-fold predictions.

    Parameters
    ----------
    models : estimator, list of estimators, or dict of them by name
        Unnamed ones are named after their class, a pipeline after its last step. See ``grid``.
    X, y : anything the estimators take
        Rows are matched by position.
    cv : int, "loo", splitter, or iterable of (train, test)
        A number means unshuffled folds, stratified for classifiers.
    groups : array, optional
        With a number of folds or "loo", each group stays in one fold. Estimators that split
        by group inside, such as a search with ``GroupKFold``, get the groups
        of their training rows.
    scoring : str, scorer, list or dict, optional
        As in scikit-learn; by default accuracy or r2. The first is the main metric.
    score_weights : array, optional
        Each sample's weight in every score. A ``sample_weight`` in ``params`` weights only fits.
    params : dict, optional
        Arguments for each model's ``fit``. Those with an entry per sample are sliced, unless
        wrapped in ``whole``.
    model_params : dict, optional
        Further arguments for the ``fit`` of single models: ``{name: {argument: value}}``.
    response_methods : str or list, optional
        What to keep. By default each of predict, predict_proba and decision_function that exists.
    X_new : optional
        Unlabelled rows that every fold's model also predicts; see ``Result.new``.
    extract : callable, optional
        ``extract(fitted, X_test, y_test)`` returns a dict of numbers or arrays. It runs beside
        the fit, so the model need not travel; see ``Result.extracted``.
    on_error : {"record", "raise"}
        Whether a failed fit goes to ``Result.failures``, with a warning, or ends the run.
    random_state : int, optional
        Seeds the estimators and the splitter that have no seed of their own.
    pilot : int, optional
        Run only a seeded sample of this many splits, and project the cost of them all; see
        ``Result.pilot``. With a store, the full run reuses these fits.
    run_name : str, optional
        A name for this run in the store, by which ``load`` finds it.
    client : Client, Cluster, address or scheduler file, optional
        The Dask cluster to run on. By default the active client, or else a local cluster.
    n_jobs : int
        The local cluster's workers: -1 is one per core, and 1 runs in this process.
    store : path, optional
        A file that saves outcomes as they arrive, and spares a later call those fits.
    timeout : float, optional
        Seconds after which a fit is ended, and counts as failed.
    shortcuts : {"exact", "solver", "off"}
        Whether to skip refits whose result can be had more cheaply: to rounding ("exact"), or
        also to a solver's full convergence ("solver").
    progress : bool, optional
        By default a bar on a terminal or in a notebook, and elsewhere a line a minute.

    Returns
    -------
    Result

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> result = evaluate(GaussianNB(), *load_iris(return_X_y=True), cv="loo", n_jobs=1)
    >>> result.pooled().round(3).to_dict()
    {'accuracy': {'gaussiannb': 0.953}}
    """
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    check_choice("on_error", on_error, ("record", "raise"))
    check_pilot(pilot)
    arguments.check_run_name(run_name, store)
    if not (extract is None or callable(extract)):
        raise TypeError(f"extract must be a function of (fitted, X_test, y_test); got {extract!r}.")
    estimators = named_estimators(models)
    arguments.check_response_methods(response_methods, estimators.values())
    data = Dataset.of(X, y, arguments.common_task(estimators), groups, X_new)
    data = data.detached()
    arguments.check_target(data.target)
    arguments.check_groups(data.groups)
    arguments.warn_of_unlabelled(data.target, estimators.values())
    weights = arguments.checked_weights(score_weights, data.n_samples)
    chosen = arguments.choose_metrics(scoring, estimators, data.target)
    metrics = tuple(weighted(metric, weights) for metric in chosen)
    fit_params = arguments.fit_params(estimators, data, params, model_params)
    candidates = tuple(
        arguments.model_of(name, estimator, fit_params[name], response_methods, metrics)
        for name, estimator in estimators.items()
    )
    randomness = RunRandomness(data, options, random_state)
    splitter = choose_splitter(cv, data, group_aware=True)
    splits = randomness.splits(splitter)
    follow_time_order([model.estimator for model in candidates], splits)
    workload = Workload(data, candidates, randomness.seed(candidates), metrics, extract)
    settings = {str(name): name.settings for name in estimators if isinstance(name, GridName)}
    inputs = RunInputs(
        workload, options, data.glimpse(), splitter if hasattr(splitter, "split") else None
    )
    contents = _empty_contents(inputs, splits, weights)
    contents = replace(contents, settings=settings)
    return run_contents(
        contents if pilot is None else as_pilot(contents, pilot), on_error, run_name
    )


def run_contents(
    contents: ResultContents, on_error: OnError, name: str | None = None, *, is_aside: bool = False
) -> Result:
    """Fill a study that has a source and no records yet. See ``RunLabel`` for the rest."""
    assert contents.inputs is not None
    workload = contents.inputs.workload
    has_new, has_extract = workload.data.X_new is not None, workload.extract is not None
    outputs = Outputs(responses=True, scores=True, new=has_new, extracts=has_extract)
    round = RoundPart(0, contents.splits, outputs)
    label = RunLabel(name, contents.settings, contents.pilot_of, is_aside)
    plan = replace(Plan.of(workload, round), label=label)
    collector = Collector(plan, on_error)
    records = _by_name(workload.models, collector.records(round))
    try:
        collector.run(contents.inputs.options)
    except ClusterError as error:
        error.result = filled(contents, records)
        raise
    failures = [(name, f) for name, record in records.items() for f in record.failures]
    warn_failures(failures, plan.n_fits, "See result.failures.")
    return filled(contents, records)


def _empty_contents(
    inputs: RunInputs, splits: Splits, weights: FloatArray | None
) -> ResultContents:
    data = inputs.workload.data
    return ResultContents(
        data.target,
        splits,
        {},
        inputs.workload.metrics,
        groups=None if data.groups is None else dense(data.groups),
        score_weights=weights,
        index=data.index,
        new_index=index_of(data.X_new),
        inputs=inputs,
        seed=inputs.workload.seed,
    )


def _by_name(models: Sequence[Model], records: Sequence[Record]) -> dict[str, Record]:
    return {model.name: record for model, record in zip(models, records, strict=True)}


def filled(contents: ResultContents, records: Mapping[str, Record]) -> Result:
    return Result(replace(contents, records=records, metrics=_as_scored(contents.metrics, records)))


def _as_scored(metrics: tuple[Metric, ...], records: Mapping[str, Record]) -> tuple[Metric, ...]:
    """A scorer that returned a dict stands for one metric per key."""
    scored = dict.fromkeys(name for record in records.values() for name in record.scores)
    if len(metrics) > 1 or not scored or metrics[0].name in scored:
        return metrics
    return tuple(replace(metrics[0], name=name) for name in scored)


def check_pilot(pilot: object) -> None:
    is_count = isinstance(pilot, Integral) and not isinstance(pilot, bool) and int(pilot) > 0
    if not (pilot is None or is_count):
        raise ValueError(f"pilot must be a number of splits to try, such as 20; got {pilot!r}.")


def as_pilot(contents: ResultContents, size: int) -> ResultContents:
    """The sample is the same on every call, and a larger one includes it."""
    splits = contents.splits
    sample = np.sort(np.random.RandomState(0).permutation(len(splits))[:size])
    return replace(contents, splits=splits.take(sample), pilot_of=len(splits))
