"""``cross_val_predict``."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dcv.compat.arguments import check_arguments
from dcv.compat.conduct import Conduct
from dcv.compat.metadata import Metadata
from dcv.compat.trial import Trial
from dcv.core.arrays import Array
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
    options = RunOptions(client, n_jobs, store, timeout, shortcuts, progress)
    metadata = Metadata.of_function("cross_val_predict", estimator, cv, None, groups, params)
    trial = _asking_for(
        method, Trial.of(estimator, X, y, cv, None, metadata, Conduct(options, verbose))
    )
    if np.any(trial.splits.test_counts != 1):
        raise ValueError(
            "cross_val_predict only works for partitions, which test every sample exactly once. "
            "dcv.evaluate(...).oof() takes any splits."
        )
    (record,) = trial.run(Outputs(responses=True))
    if method not in record.responses:
        raise AttributeError(f"This {type(estimator).__name__!r} has no attribute {method!r}.")
    by_sample = np.empty_like(record.responses[method])
    by_sample[trial.splits.tests.values] = record.responses[method]
    return _in_original_shape(by_sample, method, trial.workload.data.target)


def _in_original_shape(response: Array, method: str, target: Target) -> Any:
    if method == "predict":
        return type(target.y)(response) if sparse.issparse(target.y) else response
    returned = as_estimator_returns(response, target)
    if method == "decision_function" and isinstance(returned, list):
        return [part[:, 1] if part.shape[1] == 2 else part for part in returned]
    return returned


def _asking_for(method: str, trial: Trial) -> Trial:
    """Columns are lined up by class also for a classifier that is not tagged as one."""
    data, (model,) = trial.workload.data, trial.workload.models
    if method != "predict" and data.target.task == "other":
        data = replace(data, target=Target(data.y, "classification"))
    models = (replace(model, methods=(method,)),)
    return replace(trial, workload=replace(trial.workload, data=data, models=models))
