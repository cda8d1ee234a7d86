"""``cross_val_predict``."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dcv.compat.arguments import check_arguments, with_verbosity
from dcv.compat.metadata import Metadata
from dcv.compat.trial import Trial
from dcv.core.options import RunOptions, ShortcutLevel, StorePath
from dcv.core.target import Target
from dcv.fitting.job import Outputs
from dcv.scoring.replay import as_estimator_returns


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
    client: Any = None,
    store: StorePath | None = None,
    timeout: float | None = None,
    shortcuts: ShortcutLevel = "exact",
    progress: bool | None = None,
) -> Any:
    """Each sample's prediction by the model that was not trained on it.

    The arguments are those of ``sklearn.model_selection.cross_val_predict``, and the run
    options of ``evaluate``: ``client``, ``store``, ``timeout``, ``shortcuts`` and ``progress``.

    Returns
    -------
    ndarray
        Row ``i`` is sample ``i``, and columns follow the sorted labels. A classifier with several
        outputs may give a list of them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> cross_val_predict(GaussianNB(), *load_iris(return_X_y=True), method="predict_proba").shape
    (150, 3)
    """
    check_arguments("cross_val_predict", locals())
    options = with_verbosity(
        RunOptions(client, n_jobs, store, timeout, shortcuts, progress), verbose
    )
    metadata = Metadata.of_function("cross_val_predict", estimator, cv, None, groups, params)
    trial = _asking_for(method, Trial.of(estimator, X, y, cv, None, metadata, options))
    if np.any(trial.splits.test_counts != 1):
        raise ValueError(
            "cross_val_predict only works for partitions, which test every sample exactly once. "
            "dcv.evaluate(...).oof() takes any splits."
        )
    (record,) = trial.run(Outputs(responses=True), "raise")
    if method not in record.responses:
        raise AttributeError(f"This {type(estimator).__name__!r} has no attribute {method!r}.")
    by_sample = np.empty_like(record.responses[method])
    by_sample[trial.splits.tests.values] = record.responses[method]
    target = trial.workload.data.target
    if method != "predict":
        return as_estimator_returns(by_sample, target)
    return type(target.y)(by_sample) if sparse.issparse(target.y) else by_sample


def _asking_for(method: str, trial: Trial) -> Trial:
    """Columns are lined up by class also for a classifier that is not tagged as one."""
    data, (model,) = trial.workload.data, trial.workload.models
    if method != "predict" and data.target.task == "other":
        data = replace(data, target=Target(data.y, "classification"))
    models = (replace(model, methods=(method,)),)
    return replace(trial, workload=replace(trial.workload, data=data, models=models))
