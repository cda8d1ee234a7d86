"""``dcv.submit`` and ``dcv.attach``."""

import inspect
from contextlib import closing
from types import SimpleNamespace
from typing import Any

from dcv.core.docstrings import with_shared_text
from dcv.evaluation.evaluate import evaluate
from dcv.evaluation.plan import Plan, options_of
from dcv.execution.placement import users_client
from dcv.execution.submitted.link import Link, is_in_this_process
from dcv.fitting.batch import inside_fit
from dcv.submitting.background import BackgroundRun
from dcv.submitting.handle import SubmittedRun
from dcv.submitting.listing import cluster_of, find_run
from dcv.submitting.remote import RemoteRun


@with_shared_text
def submit(models: Any, X: Any, y: Any = None, **arguments: Any) -> SubmittedRun:
    """Start ``evaluate``, and return without waiting for its fits.

    On a Dask cluster of yours, the run goes on after this process has ended, and ``attach`` finds
    it from any other. It survives the loss of any worker, but not that of the scheduler, which
    holds it until ``drop_run``. Without such a cluster it runs in the background of this process,
    and ends with it. Either way it has its own copy of the data.

    Parameters
    ----------
    models : estimator, list of estimators, or dict of them by name
        As for ``evaluate``.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        As for ``evaluate``, but for a cluster it must not be a Dask object.
    {optional_y}
    **arguments : dict
        The other arguments of ``evaluate``. A ``run_name`` needs no store, and on a cluster must
        not be in use. There a ``trial`` is refused, and a ``store`` is read now, and written by
        ``partial`` and ``result``.

    Returns
    -------
    SubmittedRun
        Its ``result`` is that of ``evaluate``.

    Raises
    ------
    ValueError
        If the scheduler would have to hold more than ``dcv.scheduler-memory`` allows.

    See Also
    --------
    attach : Find a run on a cluster.
    runs : List the runs on a cluster.

    Examples
    --------
    {regressors}
    >>> running = dcv.submit(models, X, y, n_jobs=1)  # or with client=
    >>> running.result().best().model
    'ridge'
    """
    try:
        bound = inspect.signature(evaluate).bind(models, X, y, **arguments)
    except TypeError as error:
        raise TypeError(f"submit() {error}; it takes the arguments of evaluate.") from None
    bound.apply_defaults()
    call = SimpleNamespace(**bound.arguments)
    options = options_of(call)
    client = None if inside_fit.get() else users_client(options)
    if client is None or is_in_this_process(client):
        return SubmittedRun(BackgroundRun(call), options.progress)
    return SubmittedRun(RemoteRun.submit(Plan.of(call), client), options.progress)


@with_shared_text
def attach(client: Any, run_name: str | int) -> SubmittedRun:
    """Find a run that was submitted to a cluster, from any process.

    This process needs the same version of dcv and minor version of Python, and the modules of the
    run's models. It unpickles what the scheduler sends, so attach only to a cluster that you trust.

    Parameters
    ----------
    client : Client, Cluster, str, path or None
        The cluster, as for ``evaluate``. None means that of the active Dask client.
    run_name : str or int
        The run's name, or its number in ``runs``.

    Returns
    -------
    SubmittedRun
        The same as ``submit`` returned.

    See Also
    --------
    runs : List the runs on a cluster.
    drop_run : Free a run on a cluster.

    Examples
    --------
    {diabetes}
    >>> from distributed import LocalCluster
    >>> with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
    ...     running = dcv.submit(Ridge(), X, y, client=cluster, run_name="first")
    ...     result = dcv.attach(cluster, "first").result()
    >>> result.models
    ['ridge']
    """
    with closing(Link(client := cluster_of(client))) as link:
        return SubmittedRun(RemoteRun.attach(link, client, find_run(link, run_name)))
