"""The process that holds the local cluster: ``python -m dcv.execution.dask.host [MODULE ...]``.

Started inside the driver, a cluster would re-run a script that has no ``__main__`` guard, change
its environment and die of its Ctrl-C. Each line of the host's input is a number of workers. When
that many are up, it answers with a line that holds its directory, address and credentials. It
ends everything at an empty line or at the end of its input, so also if the driver is killed.

The host replaces dead and stopped workers. Dask's nannies would replace the dead, but at ten open
files each, 32 of them exceed the 256 that macOS allows.
"""

import asyncio
import json
import logging
import multiprocessing
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.util import get_temp_dir
from typing import IO, Any, NoReturn

import psutil

from dcv.execution.processes import CAN_FORK, take_standard_streams

_LONGEST_TMPDIR = 75
_SECONDS_BETWEEN_CHECKS = 0.1
_CHECKS_WHILE_STOPPED = 15
_SERVER_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tls",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL + 1,
}
_SETTINGS: dict[str, Any] = {
    # A fit may hold the GIL for hours.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    # A lost task comes straight back to be isolated, and does not take further workers down.
    "distributed.scheduler.allowed-failures": 0,
    # Nothing here can be spilled, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing-interval": "50ms",
    # HTTP has no authentication, so its servers get nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's self-monitoring would take a tenth of a core from the fits, even between runs.
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "500ms",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}
_shutting_down = threading.Lock()  # keeps the workers that are being ended from being replaced


def main(modules: list[str]) -> NoReturn:
    """Run the cluster. ``modules`` are imported once, before the workers are forked."""
    from_driver, to_driver = take_standard_streams()
    scratch = _scratch_directory()
    requests: queue.SimpleQueue[int] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(from_driver, requests, scratch), daemon=True).start()
    try:
        _raise_open_file_limit()
        context = _worker_context(modules)
        _keep_workers(_start_scheduler(scratch), context, scratch, requests, to_driver)
    except Exception:
        traceback.print_exc()
    _shut_down(scratch)


def _listen(from_driver: IO[bytes], requests: queue.SimpleQueue[int], scratch: str) -> None:
    """Queue the driver's requests, and shut down when they end."""
    with suppress(OSError):
        while line := from_driver.readline().strip():
            requests.put(int(line))
    _shut_down(scratch)


def _scratch_directory() -> str:
    """Return the directory of the fork server's socket, whose path must be short."""
    if CAN_FORK and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR:
        tempfile.tempdir = "/tmp"
    return get_temp_dir()


def _raise_open_file_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)  # macOS's ceiling
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _worker_context(modules: list[str]) -> Any:
    """Return the workers' multiprocessing context. A fork server imports once for them all."""
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload([*modules, "dcv.execution.dask.preload"])
    forkserver.ensure_running()  # now, so that its imports overlap with ours
    return multiprocessing.get_context("forkserver")


def _start_scheduler(scratch: str) -> Any:
    import dask
    from distributed import LocalCluster, Security

    dask.config.set({**_SETTINGS, "temporary-directory": scratch})
    return LocalCluster(
        n_workers=0,
        security=Security.temporary(),  # loopback is open to every user of the machine
        scheduler_kwargs={"dashboard": False},
        **_SERVER_OPTIONS,
    )


def _keep_workers(
    cluster: Any, context: Any, scratch: str, requests: queue.SimpleQueue[int], to_driver: IO[bytes]
) -> NoReturn:
    """Keep as many workers alive as were last asked for, and answer each request once it is met."""
    address, security = cluster.scheduler_address, cluster.security
    answer = json.dumps([scratch, address, security.tls_client_cert, security.tls_client_key])
    workers: list[Any] = []
    # Checks and not seconds, since this process may be suspended along with the workers.
    checks_while_stopped: dict[Any, int] = {}
    wanted, is_answered, has_started = requests.get(), False, False
    while True:
        if not has_started and (dead := [w for w in workers if not w.is_alive()]):
            raise RuntimeError(f"A worker ended with status {dead[0].exitcode} as it started.")
        workers = [worker for worker in workers if worker.is_alive()]
        checks_while_stopped = {
            w: checks_while_stopped.get(w, 0) + 1 for w in workers if _is_stopped(w.pid)
        }
        for worker in [
            w for w, checks in checks_while_stopped.items() if checks > _CHECKS_WHILE_STOPPED
        ]:
            worker.kill()
        while len(workers) < wanted:
            workers.append(context.Process(target=_run_worker, args=(address, security, scratch)))
            with _shutting_down:
                workers[-1].start()
        if is_answered:
            with suppress(queue.Empty):
                wanted, is_answered = requests.get(timeout=_SECONDS_BETWEEN_CHECKS), False
        elif len(cluster.scheduler.running) >= wanted:
            to_driver.write(f"{answer}\n".encode())
            to_driver.flush()
            is_answered = has_started = True
        else:
            time.sleep(_SECONDS_BETWEEN_CHECKS / 5)


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def _run_worker(address: str, security: Any, scratch: str) -> NoReturn:
    """Be a worker until the scheduler dismisses it or the host dies."""
    import dask
    from distributed import Worker
    from distributed.config import get_loop_factory

    async def serve() -> None:
        # The limit is all the machine's memory: one large fit may use what the others leave.
        worker = Worker(address, nthreads=1, memory_limit=1.0, security=security, **_SERVER_OPTIONS)
        await (await worker).finished()

    def end_with_host() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    threading.Thread(target=end_with_host, daemon=True).start()
    dask.config.set({**_SETTINGS, "temporary-directory": scratch})
    asyncio.Runner(loop_factory=get_loop_factory()).run(serve())
    os._exit(0)


def _shut_down(scratch: str) -> NoReturn:
    _shutting_down.acquire(timeout=1)
    logging.disable()
    for child in (children := psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            child.terminate()  # which multiprocessing's tracker survives, to free fits' semaphores
            child.resume()  # a stopped process acts on no signal
    if sys.platform == "win32":  # where a file that is still open cannot be removed
        psutil.wait_procs(children, timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
