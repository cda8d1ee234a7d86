"""What dcv itself costs: to start, in the driver's memory, and per task and per split."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

import dcv
from benchmarks.engine import Sleeper
from benchmarks.harness import Peer, Row, dask_client, race

SMALL_SCRIPT = """
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from {library} import cross_val_score
X, y = load_breast_cancer(return_X_y=True)
print(cross_val_score(RandomForestClassifier(random_state=0), X, y, n_jobs=2).mean())
"""

ONE_CALL = """
from sklearn.datasets import load_iris
from sklearn.svm import SVC
from {library} import {function}
print({function}(SVC(), *load_iris(return_X_y=True)){scores}.mean())
"""

# The peak is sampled, since the one that the kernel keeps is inherited from the parent process.
MEMORY_SCRIPT = """
import concurrent.futures, numpy as np, psutil, dcv
from sklearn.dummy import DummyRegressor
def run(n):
    X, y = np.zeros((n, 1)), np.arange(float(n))
    result = dcv.evaluate(DummyRegressor(), X, y, cv="loo", n_jobs=2, shortcuts="off")
    np.testing.assert_allclose(result.oof(), (y.sum() - y) / (n - 1))
run(50)
resident = [psutil.Process().memory_info().rss]
running = concurrent.futures.ThreadPoolExecutor().submit(run, {rows})
while concurrent.futures.wait([running], timeout=0.005).not_done:
    resident.append(psutil.Process().memory_info().rss)
running.result()
print((max(resident) - resident[0]) / 1e6)
"""


def printed_by(script: str) -> float:
    return float(
        subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    )


def whole_process() -> Iterator[Row]:
    ours, theirs = (
        partial(printed_by, SMALL_SCRIPT.format(library=library))
        for library in ("dcv", "sklearn.model_selection")
    )
    work = "A small script on two workers, as a whole process"
    for row in race(work, ours, Peer("scikit-learn", theirs), rounds=5):
        yield Row(work, "time ÷ scikit-learn's", 1 / row.value, at_most=1.5, detail=row.detail)


def one_call() -> Iterator[Row]:
    ours = ONE_CALL.format(library="dcv", function="evaluate", scores=".scores()['accuracy']")
    theirs = ONE_CALL.format(
        library="sklearn.model_selection", function="cross_val_score", scores=""
    )
    work, peer = "A script that evaluates SVC on iris", Peer("", partial(printed_by, theirs))
    for row in race(work, partial(printed_by, ours), peer, rounds=15):
        yield Row(work, "time ÷ scikit-learn's", 1 / row.value, at_most=1.15, detail=row.detail)


def call_after_call() -> Iterator[Row]:
    job = DecisionTreeClassifier(random_state=0), *load_iris(return_X_y=True)
    theirs = Peer("scikit-learn", partial(cross_val_score, *job, n_jobs=2), at_least=1)
    ours = partial(dcv.cross_val_score, *job, n_jobs=2)
    yield from race("5-fold tree on iris, n_jobs=2, call after call", ours, theirs, rounds=201)


def driver_memory() -> Iterator[Row]:
    small, large = (printed_by(MEMORY_SCRIPT.format(rows=rows)) for rows in (5_000, 50_000))
    work, detail = "Leave-one-out, 50,000 rows, refitted", f"{small:.2g} MB at 5,000 rows"
    yield Row(work, "MB that the driver's peak grows", large, at_most=100, detail=detail)


def _cpu_seconds(client: Any, job: Any) -> tuple[float, int]:
    """The scheduler runs in this process, so its time counts with the driver's."""
    scheduler = client.cluster.scheduler
    tasks, started = scheduler.n_tasks, time.process_time()
    job(client=client, progress=False, shortcuts="off")
    return time.process_time() - started, scheduler.n_tasks - tasks


def capacity() -> Iterator[Row]:
    """The cost of a task from a run of tiny batches; that of a split from one of large batches."""
    from sklearn.dummy import DummyRegressor

    def job(model: Any, rows: int) -> Any:
        return partial(dcv.evaluate, model, np.zeros((rows, 1)), np.arange(float(rows)), cv="loo")

    with dask_client(workers=2, threads=32) as client:
        few = np.median([_cpu_seconds(client, job(Sleeper(), 1000)) for _ in range(5)], axis=0)
    with dask_client(workers=2) as client:
        idle_started, started = time.process_time(), time.perf_counter()
        time.sleep(3)
        idle = (time.process_time() - idle_started) / (time.perf_counter() - started)
        started = time.perf_counter()
        cpu, tasks = _cpu_seconds(client, job(DummyRegressor(), 30_000))
        cpu -= idle * (time.perf_counter() - started)
    per_task = few[0] / few[1]
    per_split = max(cpu - tasks * per_task, 0.0) / 30_000
    work = "Driver and scheduler together"
    yield Row(work, "CPU ms per task", per_task * 1e3)
    yield Row(work, "CPU µs per split", per_split * 1e6)
    for fit in (0.001, 0.1):  # a task lasts a second, or one fit if that is longer
        cores = 1 / (per_task + per_split / fit)
        yield Row(work, f"cores kept busy with {fit * 1e3:g} ms fits", cores, detail="a projection")


def run() -> Iterator[Row]:
    yield from whole_process()
    yield from one_call()
    yield from call_after_call()
    yield from driver_memory()
    yield from capacity()
