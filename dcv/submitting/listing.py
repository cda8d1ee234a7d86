"""``dcv.runs`` and ``dcv.drop_run``, for a store or for a cluster."""

from contextlib import closing
from numbers import Integral
from typing import Any

import pandas as pd

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import suggestion
from dcv.core.options import RunOptions, StorePath
from dcv.execution.placement import users_client
from dcv.execution.submitted.link import Facts, Link
from dcv.store.runs import COLUMNS, drop_stored_run, list_runs

_COLUMNS = {name: kind for name, kind in COLUMNS.items() if name != "has_result"}
_COLUMNS |= {"status": object, "bytes": "int64"}


@with_shared_text
def runs(store: StorePath | None = None, *, client: Any = None) -> pd.DataFrame:
    """List the runs in a store or on a cluster, oldest first.

    Each call that was given the store is a run. A cluster lists those of ``submit``.

    Parameters
    ----------
    store : str or path, default=None
        The file that was given as ``store``.
    client : Client, Cluster, str or path, default=None
        A cluster that runs were submitted to, in place of a store.

    Returns
    -------
    DataFrame
        It is indexed by the run's number, and has these columns.

        name
            The ``run_name``, if it had one.
        started, finished
            The times, in UTC. The second is missing while it runs, or if it was cut short.
        models, metric
            A list of the models' names, and the name of the main metric.
        samples, splits
            How many it had.
        pilot_of
            For a pilot, the number of splits of the whole job.
        done, failed
            How many fits succeeded, and how many failed, in a rebalanced round too.
        has_result
            Whether ``load`` can open it. A cluster has the next two columns in its place.
        status, bytes
            The run's ``status``, and how much the scheduler holds for it.

    Examples
    --------
    {filled_store}
    >>> dcv.runs(store)[["name", "models", "done", "failed"]]
          name   models  done  failed
    run
    1    first  [ridge]     5       0
    >>> folder.cleanup()
    """
    if (store is None) == (client is None):
        raise TypeError("runs takes either a store, or a cluster as client=.")
    if store is not None:
        return list_runs(store)
    with closing(Link(client)) as link:
        rows = [_row(facts) for facts in link.ask("list")]
    table = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object)
    return table.astype(_COLUMNS).set_index("run")


@with_shared_text
def drop_run(
    store: StorePath | int | None = None, run: int | str | None = None, *, client: Any = None
) -> None:
    """Delete a run from a store or from a cluster.

    A store keeps the outcomes and the data that other runs use. A cluster cancels the run if it is
    still going, and frees its name and its memory: ``drop_run("first", client=client)``.

    Parameters
    ----------
    store : str or path, default=None
        The file that was given as ``store``. With a ``client``, the run may stand here.
    run : int or str, default=None
        The run's number in ``runs``, or a name that no other run has.
    client : Client, Cluster, str or path, default=None
        A cluster that runs were submitted to, in place of a store.

    Examples
    --------
    {filled_store}
    >>> dcv.drop_run(store, "first")
    >>> len(dcv.runs(store))
    0
    >>> folder.cleanup()
    """
    if client is not None and (store is None or run is None):
        with closing(Link(client)) as link:
            link.ask("drop", find_run(link, store if run is None else run)["id"])
    elif client is not None or store is None or isinstance(store, int):
        raise TypeError("drop_run takes a store and a run, or a run and a cluster as client=.")
    elif run is None:
        raise TypeError("run must be a run's number or name; got None.")
    else:
        drop_stored_run(store, run)


def cluster_of(client: Any) -> Any:
    """Return ``client``, or else the active Dask client."""
    if (found := users_client(RunOptions(client))) is None:
        raise ValueError("No Dask client is active; pass the cluster that has the run.")
    return found


def find_run(link: Link, run: object) -> Facts:
    """Return what the scheduler knows of the run with this name or number."""
    if isinstance(run, bool) or not isinstance(run, Integral | str):
        raise TypeError(f"run must be a run's number or name; got {run!r}.")
    listed: list[Facts] = link.ask("list")
    for facts in listed:
        if run in (facts["name"], facts["number"]):
            return facts
    known = [facts["name" if isinstance(run, str) else "number"] for facts in listed]
    hint = suggestion(run, known) if known else "it has none"
    raise ValueError(
        f"There is no run {run!r} on the scheduler at {link.address}; {hint.rstrip('.')}"
        f"{'' if hint.endswith('?') else '.'} A run is gone once it is dropped, or its scheduler "
        "is restarted."
    )


def _row(facts: Facts) -> dict[str, Any]:
    is_finished = facts["state"] == "finished"
    return facts | {
        "run": facts["number"],
        "finished": pd.Timestamp(int(facts["finished"] * 1000), unit="ms", tz="UTC")
        if is_finished
        else None,
        "models": list(facts["models"]),
        "status": facts["state"],
        "bytes": facts["n_bytes"],
    }
