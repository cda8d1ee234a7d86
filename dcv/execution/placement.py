"""The one rule for where a job runs: in the caller, on the local cluster or on the user's own.

Strategies state what their jobs cost (``Job.seconds``) and never choose a place. ``choose_place``
does, from the ``Call``, which is fixed for a run, and the ``Work``, which changes as it goes on.
The ``Dispatcher`` asks for each job, and ``SmallJobExecutor`` asks again before each batch.
"""

import multiprocessing
import sys
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

import joblib
from joblib.parallel import get_active_backend

from dcv.core.options import RunOptions
from dcv.execution.dask.external import is_inherited
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit

# Each worker would repeat a shortcut's set-up, so these limits hold even if the cluster is up.
_MOST_STATED_SECONDS_LEFT = 3.0
_MOST_STATED_SECONDS = 10.0


class Place(Enum):
    """Where a job can run."""

    CALLER = auto()
    """The caller's thread or, if the call is isolated, a child of the caller's process."""
    LOCAL_CLUSTER = auto()
    USERS_CLUSTER = auto()


@dataclass(frozen=True)
class Call:
    """What the run's options and the caller's surroundings say about the place."""

    is_inside_fit: bool
    client: Any
    """The user's cluster, named or active, in any form that ``client=`` takes; or None."""
    names_client: bool
    n_workers: int
    """Size of the local cluster; 1 within an outer parallel loop, which has the cores already."""
    is_isolated: bool
    """Whether every fit must run in a child process."""
    allows_small_jobs: bool

    @classmethod
    def of(cls, options: RunOptions, settings: Settings) -> Self:
        is_inside_fit = inside_fit.get()
        client = None if is_inside_fit else users_client(options)
        has_no_workers = is_inside_fit or client is not None or _is_in_parallel_loop()
        return cls(
            is_inside_fit,
            client,
            names_client=options.client is not None,
            n_workers=1 if has_no_workers else joblib.effective_n_jobs(options.n_jobs),
            is_isolated=options.timeout is not None or (settings.isolate and not is_inside_fit),
            allows_small_jobs=settings.small_jobs_in_process,
        )


@dataclass(frozen=True)
class Work:
    """The stated and the measured costs of a run's jobs so far. All figures are in seconds."""

    is_safe: bool
    """Whether every job states its cost, or else runs only scikit-learn's code on small data."""
    stated: float
    stated_left: float
    measured: float
    """Time spent in the caller, beyond what the stated costs allowed for."""
    saving_so_far: float
    """Time that the local cluster would have saved on the finished jobs."""
    saving_ahead: float
    """Time that it would save on the waiting jobs, at the measured pace."""
    cluster_overhead: float
    """Time that it takes to start the local cluster or, if that is up, to open a run on it."""


def choose_place(call: Call, work: Work | None = None, *, runs_on_driver: bool = False) -> Place:
    """Return where a job runs. The first row that applies decides.

    ====================================  ==============  =========================================
    If                                    Place           Why
    ====================================  ==============  =========================================
    The call comes from inside a fit      Caller          Waiting for other tasks could deadlock
    ``runs_on_driver``, no ``client=``    Caller          The caller wants the fitted model
    A Dask client is named or active      User's cluster  The caller may have no cores to spare
    There would be one worker             Caller          A cluster gains nothing
    Isolated, or small jobs turned off    Local cluster   The user asked for other processes
    ``work`` is not given                 Local cluster   Its executor asks again, with the costs
    The work is not safe                  Local cluster   A crash would end the caller
    Stated: over 3 s left or 10 s in all  Local cluster   It will pay for its start
    Measured: a tenth of the overhead     Caller          First fits import modules, and mislead
    The saving exceeds the overhead       Local cluster   It pays
    Otherwise                             Caller          It is quicker
    ====================================  ==============  =========================================
    """
    if call.is_inside_fit or (runs_on_driver and not call.names_client):
        return Place.CALLER
    if call.client is not None:
        return Place.USERS_CLUSTER
    if call.n_workers <= 1:
        return Place.CALLER
    if call.is_isolated or not call.allows_small_jobs or work is None or not work.is_safe:
        return Place.LOCAL_CLUSTER
    if work.stated_left > _MOST_STATED_SECONDS_LEFT or work.stated > _MOST_STATED_SECONDS:
        return Place.LOCAL_CLUSTER
    if work.measured < work.cluster_overhead / 10:
        return Place.CALLER
    # Finished jobs count too, at half weight, since an open run shows only part of what is to come.
    saving = max(work.saving_ahead, work.saving_so_far / 2)
    return Place.LOCAL_CLUSTER if saving >= work.cluster_overhead else Place.CALLER


def users_client(options: RunOptions) -> Any:
    """Return ``options.client``, or else the active Dask client if the run may use it, or None."""
    if options.client is not None:
        return options.client
    backend, _ = get_active_backend()
    wants_threads = _uses_threads(backend) and not backend.nesting_level
    if options.n_jobs == 1 or wants_threads or _is_in_dask_task():
        return None
    return _active_client(backend)


def _is_in_parallel_loop() -> bool:
    is_child = multiprocessing.parent_process() is not None
    return is_child or _is_in_dask_task() or _uses_threads(get_active_backend()[0])


def _uses_threads(backend: Any) -> bool:
    """Return True if the user asked joblib for threads, and inside any of joblib's workers."""
    return bool(getattr(backend, "supports_sharedmem", False))


def _is_in_dask_task() -> bool:
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _active_client(backend: Any) -> Any:
    """Return the client of joblib's back end, or else Dask's current one, or else None."""
    if "distributed" not in sys.modules:  # slow to import, and no client can exist without it
        return None
    from distributed import Client

    try:
        client = getattr(backend, "client", None) or Client.current()
    except ValueError:
        return None
    return None if is_inherited(client) else client
