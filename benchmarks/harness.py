"""Timing contenders in turn, checking that they agree, and holding figures against targets.

A benchmark is a module with ``run()``, which yields ``Row``s.
"""

import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil

_CALLER = """
import pickle, sys
function, arguments = pickle.load(sys.stdin.buffer)
pickle.dump(function(*arguments), sys.stdout.buffer, protocol=5)
"""


@dataclass(frozen=True)
class Row:
    work: str
    measure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def target(self) -> str:
        if self.at_least is not None and self.at_most is not None:
            return f"{self.at_least:g} to {self.at_most:g}"
        if self.at_least is not None:
            return f"≥ {self.at_least:g}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}"

    @property
    def is_missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


def print_table(name: str, rows: Iterable[Row]) -> None:
    print(f"\n## {name}\n\n| Work | Measure | Figure | Target | Detail |\n|---|---|--:|---|---|")
    for row in rows:
        target = f"{row.target} **missed**" if row.is_missed else row.target
        figure = f"{row.value:,.0f}" if row.value >= 100 else f"{row.value:.3g}"
        print(f"| {row.work} | {row.measure} | {figure} | {target} | {row.detail} |", flush=True)


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[], Any]
    at_least: float | None = None
    """How many times faster than this peer dcv should be."""


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = run()
    return time.perf_counter() - started, answer


def assert_close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


def race(
    work: str,
    ours: Callable[[], Any],
    *peers: Peer,
    agree: Callable[[Any, Any], None] = assert_close,
    rounds: int = 3,
) -> Iterator[Row]:
    """For each peer, the median over rounds of its time divided by dcv's in the same round.

    The contenders take turns, in an order that reverses each round, since a machine's speed drifts.
    """
    contenders = [ours, *(peer.run for peer in peers)]
    seconds = np.empty((rounds, len(contenders)))
    for round in range(rounds):
        answers = {}
        for at in range(len(contenders))[:: -1 if round % 2 else 1]:
            seconds[round, at], answers[at] = timed(contenders[at])
        for at in range(1, len(contenders)):
            agree(answers[0], answers[at])
    medians = np.median(seconds, axis=0)
    for at, peer in enumerate(peers, start=1):
        ratio = statistics.median(seconds[:, at] / seconds[:, 0])
        detail = f"{medians[0]:.3g} s against {medians[at]:.3g} s"
        yield Row(work, f"× {peer.name}", ratio, peer.at_least, detail=detail)


class Peaks(NamedTuple):
    answer: Any
    own: int
    """This is the most resident memory that the process had, in bytes."""
    total: int
    """This counts its descendants too, and a page that several share only once (PSS)."""


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Peaks:
    """Call a function in a process of its own, and sample the memory that it takes."""
    own = total = 0
    with tempfile.TemporaryFile() as answer:
        process = psutil.Popen(
            [sys.executable, "-c", _CALLER], stdin=subprocess.PIPE, stdout=answer
        )
        with process.stdin:
            pickle.dump((function, arguments), process.stdin)
        while process.poll() is None:
            started = time.perf_counter()
            with suppress(psutil.Error):
                own = max(own, process.memory_info().rss)
                family = [process, *process.children(recursive=True)]
                total = max(total, sum(member.memory_full_info().pss for member in family))
            time.sleep(max(0.01, 3 * (time.perf_counter() - started)))
        assert process.returncode == 0
        answer.seek(0)
        return Peaks(pickle.load(answer), own, total)


def warm_up(estimator: Any = None) -> None:
    """Start dcv's two local workers and joblib's two, so that no contender pays for a start.

    They fit the ``estimator`` too, if there is one, and so import its library.
    """
    import dask
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import cross_val_score

    import dcv

    X, y = load_iris(return_X_y=True)
    estimator = RandomForestClassifier(5) if estimator is None else estimator
    with dask.config.set({"dcv.small-jobs-in-process": False}):
        dcv.evaluate(estimator, X, y, cv=10, n_jobs=2, progress=False)
    cross_val_score(estimator, X, y, cv=10, n_jobs=2)


@contextmanager
def dask_client(workers: int = 2, threads: int = 1) -> Iterator[Any]:
    """A warm cluster on loopback, with Dask's defaults. It is not made the default client."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(_import_libraries)
        yield client


def on_joblib_dask(client: Any, run: Callable[[], Any]) -> Callable[[], Any]:
    """``run``, with joblib sending its work to this client."""
    from joblib import parallel_config

    def peer() -> Any:
        with client.as_current(), parallel_config(backend="dask", client=client):
            return run()

    return peer


def _import_libraries() -> None:
    import sklearn.ensemble  # noqa: F401

    import dcv.execution.dask.worker  # noqa: F401
