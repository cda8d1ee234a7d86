"""The process that holds the local cluster.

It runs as ``python -m dcv.execution.dask.host WORKERS [MODULE ...]``.

Started inside the caller, a cluster would re-run a script that has no ``__main__`` guard, change
its environment and die of its Ctrl-C. The host prints its address and credentials on one line,
and ends everything when its input closes, however the caller went.
"""

import json
import logging
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.util import get_temp_dir
from typing import Any, NoReturn

import psutil

_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
_LONGEST_TMPDIR = 75
_SETTINGS = {
    "distributed.worker.multiprocessing-method": _START_METHOD,
    # A fit may start processes of its own, or hold the GIL for hours.
    "distributed.worker.daemon": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    # A lost task comes straight back to be isolated, and does not take further workers down.
    "distributed.scheduler.allowed-failures": 0,
    # After this long Dask would close the nanny of a worker that is still restarting.
    "distributed.deploy.lost-worker-timeout": "1000 days",
    # Dask's default makes the allocator return memory so eagerly that small fits slow by a third.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Nothing here can be spilled, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing-interval": "50ms",
    # HTTP has no authentication, so its servers get nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's watch over itself would take a tenth of a core from the fits, even between runs.
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "500ms",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


def main(n_workers: int, modules: list[str]) -> NoReturn:
    to_caller = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what fits print must not fill a pipe that nobody reads
    scratch = _scratch_directory()
    threading.Thread(target=_end_with_caller, args=(scratch,), daemon=True).start()
    try:
        _preload(modules)
        cluster = _start_cluster(n_workers, scratch)
        credentials = cluster.security.tls_client_cert, cluster.security.tls_client_key
        print(json.dumps([cluster.scheduler_address, *credentials]), file=to_caller, flush=True)
        threading.Event().wait()
    except Exception:
        traceback.print_exc()
    _end(scratch)


def _scratch_directory() -> str:
    """The one in which multiprocessing puts the fork server's socket, whose path must be short."""
    if _START_METHOD == "forkserver" and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR:
        tempfile.tempdir = "/tmp"
    return get_temp_dir()


def _preload(modules: list[str]) -> None:
    """Import the libraries once, for every worker that is ever started, beside our own imports."""
    if _START_METHOD == "forkserver":
        from multiprocessing import forkserver

        multiprocessing.set_forkserver_preload([*modules, "dcv.execution.dask.preload"])
        forkserver.ensure_running()


def _start_cluster(n_workers: int, scratch: str) -> Any:
    import dask
    from distributed import LocalCluster, Security

    dask.config.set({**_SETTINGS, "temporary-directory": scratch})
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=1.0,  # of the machine's: one large fit may use what the others leave
        host="127.0.0.1",
        protocol="tls",
        security=Security.temporary(),  # loopback is open to every user of the machine
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL + 1,
    )


def _end_with_caller(scratch: str) -> None:
    os.read(0, 1)
    _end(scratch)


def _end(scratch: str) -> NoReturn:
    logging.disable()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()  # which multiprocessing's tracker survives, to free its semaphores
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
