"""The drop-ins ``cross_validate``, ``cross_val_score`` and ``cross_val_predict``."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dcv.compat.cv_setup import CVSetup, FunctionCall, clone_with
from dcv.compat.score_matrix import ErrorScore, ScoreMatrix, check_no_dict
from dcv.compat.scorers import Scorers
from dcv.core.arrays import Array, FloatArray
from dcv.core.dataset import Target
from dcv.core.docstrings import with_shared_text
from dcv.core.options import ShortcutLevel, StorePath
from dcv.engine.record import Record
from dcv.engine.unlabelled import with_unlabelled
from dcv.fitting.job import Outputs
from dcv.scoring.predictions import as_estimator_returns
from dcv.tuning.nested import spread_search


@with_shared_text
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: ErrorScore = np.nan,
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> dict[str, Any]:
    """Score a model on each split by one or several metrics, and time its fits.

    It takes the place of ``sklearn.model_selection.cross_validate``. The arguments from ``time`` on
    are dcv's own.

    Parameters
    ----------
    {estimator, X, optional_y, groups}
    scoring : str, callable, list or dict, default=None
        A metric's name or a scorer, which may return a dict of scores; or a list of names, or a
        dict of names or scorers. By default it is the estimator's ``score`` method.
    {cv, n_jobs, verbose, params, pre_dispatch, return_train_score}
    return_estimator : bool, default=False
        Whether to return each split's fitted model. Where a fit failed, the model is unfitted.
    return_indices : bool, default=False
        Whether to return the numbers of each split's rows.
    {error_score, time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    dict
        Each of these has an entry for each split. A lone metric is named "score".

        fit_time, score_time
            The seconds spent on fitting, and on scoring.
        test_<metric>, train_<metric>
            The scores on the test rows, and with ``return_train_score`` on the training rows.
        estimator
            The models, with ``return_estimator``.
        indices
            With ``return_indices``, a dict that has the rows under "train" and "test".

    See Also
    --------
    evaluate : Keep the predictions of several models, and get intervals.

    Examples
    --------
    {iris_and_bayes}
    >>> found = dcv.cross_validate(GaussianNB(), X, y, scoring=["accuracy", "neg_log_loss"])
    >>> list(found)
    ['fit_time', 'score_time', 'test_accuracy', 'test_neg_log_loss']
    >>> found["test_accuracy"].round(2)
    array([0.93, 0.97, 0.93, 0.93, 1.  ])
    """
    call = FunctionCall("cross_validate", locals())
    scorers = Scorers.of(estimator, scoring)
    setup = call.set_up(scorers)
    outputs = setup.outputs(train_scores=return_train_score, fitted=return_estimator)
    matrix = ScoreMatrix.of(setup.run(outputs, spread=spread_search), scorers, error_score)
    results: dict[str, Any] = {
        "fit_time": matrix.fit_seconds[0],
        "score_time": matrix.score_seconds[0],
    }
    if return_estimator:
        results["estimator"] = _estimators(setup, matrix.records[0])
    if return_indices:
        trains, tests = zip(*setup.splits, strict=True)
        results["indices"] = {"train": trains, "test": tests}
    for name in matrix.names:
        results[f"test_{name}"] = matrix.test(name)[0]
        if return_train_score:
            results[f"train_{name}"] = matrix.train(name)[0]
    return results


@with_shared_text
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: ErrorScore = np.nan,
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> FloatArray:
    """Score a model on each split.

    It takes the place of ``sklearn.model_selection.cross_val_score``. The arguments from ``time``
    on are dcv's own.

    Parameters
    ----------
    {estimator, X, optional_y, groups, scorer, cv, n_jobs, verbose, params, pre_dispatch}
    {error_score, time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    ndarray of shape (n_splits,)
        The score on each split's test rows.

    See Also
    --------
    cross_validate : Score by several metrics, and time the fits.
    evaluate : Keep the predictions of several models, and get intervals.

    Examples
    --------
    {iris_and_bayes}
    >>> dcv.cross_val_score(GaussianNB(), X, y, cv=3).round(2)
    array([0.92, 0.94, 0.96])
    """
    call = FunctionCall("cross_val_score", locals())
    scorers = Scorers.single(call.name, estimator, scoring)
    setup = call.set_up(scorers)
    matrix = ScoreMatrix.of(setup.run(setup.outputs(), spread=spread_search), scorers, error_score)
    check_no_dict(matrix.names)
    scores: FloatArray = matrix.test()[0]
    return scores


def _estimators(setup: CVSetup, record: Record) -> list[Any]:
    """List the fitted models. Where a split failed, an unfitted one keeps its place."""
    estimator = setup.workload.models[0].estimator
    return [
        setup.without_seeds(record.fitted[split]) if is_done else clone_with(estimator, {})
        for split, is_done in enumerate(record.done)
    ]


@with_shared_text
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
    time: Any = None,
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> Any:
    """Predict each sample by the model that was not trained on it.

    It takes the place of ``sklearn.model_selection.cross_val_predict``. The arguments from ``time``
    on are dcv's own.

    Parameters
    ----------
    {estimator, X, optional_y, groups, cv, n_jobs, verbose, params, pre_dispatch}
    method : str, default="predict"
        The estimator's method to call: "predict", "predict_proba", "predict_log_proba" or
        "decision_function".
    {time, client, store, timeout, shortcuts, progress}

    Returns
    -------
    ndarray of shape (n_samples,) or (n_samples, n_columns)
        Row ``i`` is sample ``i``, and columns follow the sorted labels. A classifier with several
        outputs may give a list of such arrays.

    Raises
    ------
    ValueError
        Unless the splits test every sample exactly once, which splits in time order do not.
        ``Result.oof`` takes any splits.

    Examples
    --------
    {iris_and_bayes}
    >>> dcv.cross_val_predict(GaussianNB(), X, y, method="predict_proba")[[0, 70]].round(2)
    array([[1.  , 0.  , 0.  ],
           [0.  , 0.08, 0.92]])
    """
    call = FunctionCall("cross_val_predict", locals())
    setup = _with_method(call.set_up(scorers=None), method)
    if np.any(setup.splits.test_counts != 1):
        raise ValueError(
            "cross_val_predict only works for partitions, which test every sample exactly once. "
            "dcv.evaluate(...).oof() takes any splits."
        )
    (record,) = setup.run(Outputs(responses=True), spread=spread_search)
    if method not in record.responses:
        raise AttributeError(f"This {type(estimator).__name__!r} has no attribute {method!r}.")
    by_sample = np.empty_like(record.responses[method])
    by_sample[setup.splits.tests.values] = record.responses[method]
    return _in_original_shape(by_sample, method, setup.workload.data.target)


def _in_original_shape(response: Array, method: str, target: Target) -> Any:
    """Turn a kept response back into what the estimator's method returns, such as a list."""
    if method == "predict":
        return type(target.y)(response) if sparse.issparse(target.y) else response
    returned = as_estimator_returns(response, target)
    if method == "decision_function" and isinstance(returned, list):
        return [part[:, 1] if part.shape[1] == 2 else part for part in returned]
    return returned


def _with_method(setup: CVSetup, method: str) -> CVSetup:
    """Return the set-up in which the model answers by this method alone."""
    data, (model,) = setup.workload.data, setup.workload.models
    if method != "predict" and data.target.task == "other":
        # It is a classifier without the tag, and its columns must still be lined up by class.
        data = replace(data, target=Target(data.y, "classification"))
    data = with_unlabelled(data, [model.estimator])
    models = [replace(model, methods=(method,))]
    return replace(setup, workload=replace(setup.workload, data=data, models=models))
