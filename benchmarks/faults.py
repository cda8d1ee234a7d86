"""What faults and the defences against them cost: `timeout=`, Ctrl-C, a soak, a large dataset."""

import os
import random
import signal
import tempfile
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
from sklearn.base import BaseEstimator, RegressorMixin

import dcv
from benchmarks.engine import seconds_asleep
from benchmarks.harness import Peer, Row, race, timed
from tests.clusters import CommandLineCluster

_SECONDS_OF_LIFE = 2.0, 9.0


class Busy(RegressorMixin, BaseEstimator):
    """Computes for so many seconds of processor time, and predicts the mean of y plus a shift."""

    def __init__(self, seconds: float = 0.0, shift: float = 0.0) -> None:
        self.seconds = seconds
        self.shift = shift

    def fit(self, X: Any, y: Any) -> "Busy":
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        self.mean_ = np.mean(y) + self.shift
        return self

    def predict(self, X: Any) -> Any:
        return np.full(len(X), self.mean_)


def run() -> Iterator[Row]:
    yield from cost_of_timeout()
    yield from interruption()
    yield from stragglers()
    yield from soak()
    yield from large_dataset()


def cost_of_timeout(n_fits: int = 40) -> Iterator[Row]:
    def predictions(**options: Any) -> Any:
        X, y = np.zeros((200, 5)), np.arange(200.0)
        return dcv.evaluate(Busy(0.1), X, y, cv=n_fits, progress=False, **options).oof()

    for n_jobs in (1, 2):
        with_timeout = partial(predictions, n_jobs=n_jobs, timeout=60)
        with_timeout()  # starts the child processes, which later runs reuse
        work = f"{n_fits} fits of 100 ms with timeout=, n_jobs={n_jobs}"
        without = Peer("the same without", partial(predictions, n_jobs=n_jobs), at_least=0.91)
        yield from race(work, with_timeout, without)


def interruption() -> Iterator[Row]:
    def seconds_to_return(**options: Any) -> float:
        X, y = np.zeros((200, 5)), np.arange(200.0)
        dcv.evaluate(Busy(), X, y, progress=False, **options)
        ctrl_c = threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT))
        due = time.perf_counter() + ctrl_c.interval
        ctrl_c.start()
        with suppress(KeyboardInterrupt):
            dcv.evaluate(Busy(30), X, y, progress=False, **options)
        return time.perf_counter() - due

    with _cluster() as (cluster, _):
        places = {
            "on the local cluster": {"n_jobs": 2},
            "with n_jobs=1 and timeout=": {"n_jobs": 1, "timeout": 60},
            "on a remote cluster": {"client": cluster.address},
        }
        for place, options in places.items():
            yield Row(f"Ctrl-C {place}", "seconds", seconds_to_return(**options), at_most=2)


def stragglers() -> Iterator[Row]:
    """Each run has a cluster of its own, since the last one's straggler may still be at work."""

    def seconds(n_workers: int, *, slowness: int = 1, frozen_after: float | None = None) -> float:
        with tempfile.TemporaryDirectory() as directory, CommandLineCluster(directory) as cluster:
            for number in range(n_workers):
                env = {"SLOWNESS": str(slowness if number == 3 else 1)}
                last = cluster.add_worker("--no-nanny", env=env)
            cluster.wait_for_workers(n_workers)
            seconds_asleep(cluster.address, 400, 0)
            if frozen_after is not None:
                threading.Timer(frozen_after, last.send_signal, [signal.SIGSTOP]).start()
            return seconds_asleep(cluster.address, 300, 0.05)

    faults = {"100 times slower": {"slowness": 100}, "frozen after 1 s": {"frozen_after": 1}}
    rounds = [[seconds(3), *(seconds(4, **fault) for fault in faults.values())] for _ in range(3)]
    alone, *hindered = np.median(rounds, axis=0)
    for fault, taken in zip(faults, hindered, strict=True):
        work, detail = f"A fourth worker, {fault}", f"{taken:.3g} s against {alone:.3g} s"
        yield Row(work, "time ÷ that of three alone", taken / alone, at_most=1.5, detail=detail)


def soak(n_models: int = 50, n_samples: int = 2000) -> Iterator[Row]:
    """Each fit predicts one new row too, and a fit counted twice would move their average."""
    y = np.arange(n_samples, dtype=float)
    models = {f"shift {shift}": Busy(0.0005, shift) for shift in range(n_models)}
    options = {"cv": "loo", "scoring": "neg_mean_absolute_error", "progress": False}
    with _cluster() as (cluster, client), _repeating(_Killer(cluster), 0.25) as killer:
        evaluate = partial(dcv.evaluate, models, y[:, None], y, X_new=[[0.0]], client=client)
        seconds, result = timed(partial(evaluate, **options))
    others = (y.sum() - y) / (n_samples - 1)
    wrong = 0
    for name, model in models.items():
        wrong += np.sum(~np.isclose(result.oof(name), others + model.shift, rtol=1e-12))
        wrong += not np.isclose(result.new(name)[0], y.mean() + model.shift, rtol=1e-12)
    work = f"{n_models * n_samples:,} fits, a worker killed every few seconds"
    detail = f"{len(killer.killed)} kills in {seconds:.0f} s"
    yield Row(work, "fits lost, doubled or wrong", wrong, at_most=0, detail=detail)


def large_dataset(n_bytes: int = 10**9) -> Iterator[Row]:
    X, y = np.ones((n_bytes // 8000, 1000)), np.arange(n_bytes // 8000, dtype=float)
    work = f"{n_bytes / 1e9:g} GB, 10 folds, 2 workers"
    with _cluster("--memory-limit", "0") as (cluster, client), warnings.catch_warnings():
        warnings.simplefilter("error")
        dcv.evaluate(Busy(0.2), X[:20], y[:20], cv=10, client=client)
        client.run(_count_chunks)
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        peaks = _Peaks([psutil.Process(), psutil.Process(cluster.scheduler.pid), *workers])
        with _repeating(peaks, 0.02):
            dcv.evaluate(Busy(2.0), X, y, cv=10, client=client, progress=False)
        received = np.array(list(client.run(_bytes_received).values())) / X.nbytes
    driver, scheduler, *on_workers = peaks.growth / X.nbytes
    yield Row(work, "copies received by a worker, at most", received.max(), at_most=1.05)
    yield Row(work, "further copies in the driver", driver)
    yield Row(work, "copies in the scheduler", scheduler)
    yield Row(work, "copies in a worker", max(on_workers), detail="with one fit's slices")


def _count_chunks(dask_worker: Any) -> None:
    """The scheduler sends the data as tasks, which Dask's log of transfers leaves out."""
    counter = SimpleNamespace(n_bytes=0)

    def transition(key: Any, start: str, finish: str, **_: Any) -> None:
        if "dcv-segment" in str(key) and (start, finish) == ("executing", "memory"):
            counter.n_bytes += dask_worker.state.tasks[key].nbytes

    counter.transition = transition
    dask_worker.plugins["chunks"] = counter


def _bytes_received(dask_worker: Any) -> int:
    from_peers = sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)
    return int(from_peers + dask_worker.plugins["chunks"].n_bytes)


@contextmanager
def _cluster(*worker_arguments: str) -> Iterator[tuple[CommandLineCluster, Any]]:
    from distributed import Client  # not at the top: whoever fits a Busy imports this module

    env = {"DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver"}
    with tempfile.TemporaryDirectory() as directory, CommandLineCluster(directory) as cluster:
        for _ in range(2):
            cluster.add_worker(*worker_arguments, env=env)
        with Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield cluster, client


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[Any]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield action
    finally:
        over.set()
        thread.join()


class _Killer:
    """Kills each worker, which its nanny replaces, once it has had its share of processor time.

    By the clock, a busy machine would see every worker killed before it had imported anything.
    """

    def __init__(self, cluster: CommandLineCluster) -> None:
        self._nannies = [psutil.Process(worker.pid) for worker in cluster.workers]
        self._lifetimes = defaultdict(partial(random.Random(0).uniform, *_SECONDS_OF_LIFE))
        self.killed: set[psutil.Process] = set()

    def __call__(self) -> None:
        with suppress(psutil.Error):
            fork_servers = (child for nanny in self._nannies for child in nanny.children())
            for worker in (child for server in fork_servers for child in server.children()):
                if sum(worker.cpu_times()[:2]) > self._lifetimes[worker]:
                    worker.kill()
                    self.killed.add(worker)


class _Peaks:
    def __init__(self, processes: list[psutil.Process]) -> None:
        self._processes = processes
        self._start = self._resident()
        self.growth = np.zeros(len(processes))

    def __call__(self) -> None:
        self.growth = np.maximum(self.growth, self._resident() - self._start)

    def _resident(self) -> Any:
        return np.array([process.memory_info().rss for process in self._processes])
