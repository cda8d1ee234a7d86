"""``dcv check``: whether a cluster is fit for a run."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
from dask.utils import format_bytes
from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge

import dcv
from dcv.cli.messages import Exit, listed, print_message
from dcv.cli.printing import as_json, as_table
from dcv.core.errors import ClusterError, counted
from dcv.execution.dask.inspection import WorkerFacts, connected, inspect_workers, versions_here

T = TypeVar("T")

_MUST_AGREE = ("python", "scikit-learn")  # up to the minor version; dcv, in full
_NOT_NEEDED = ("dcv", "pandas")  # a run sends the first, and only a frame needs the second
_LITTLE_MEMORY_PER_THREAD = 500_000_000
_TRIAL_SPLITS = 10


def check(address: str, patience: float, wants_json: bool) -> Exit:
    found: dict[str, Any] = {"workers": [], "trial_seconds": None, "problems": [], "notes": []}
    try:
        _examine(address, patience, found)
    except ClusterError as error:
        found["problems"] = [" ".join(str(error).split())]
    print(as_json({"fit": not found["problems"], **found}) if wants_json else _as_text(found))
    return Exit.CLUSTER if found["problems"] else Exit.OK


def _examine(address: str, patience: float, found: dict[str, Any]) -> None:
    """Fill in ``found`` step by step, so that it keeps what was learnt before an error."""
    with connected(address) as client:
        workers = _in_time(lambda: inspect_workers(client), patience, "The workers did not answer")
        found["workers"] = list(map(asdict, workers))
        if not workers:
            raise ClusterError("There are no workers. Start some, unless the cluster adapts.")
        for is_fatal, remark in _differences(workers):
            found["problems" if is_fatal else "notes"].append(remark)
        found["notes"] += _memory_notes(workers)
        if not found["problems"]:
            print_message("Trying some fits; new workers must first import scikit-learn.")
            late = "The workers may be busy: the trial fits did not finish"
            found["trial_seconds"] = _in_time(lambda: _trial(client), patience, late)


def _differences(workers: list[WorkerFacts]) -> Iterator[tuple[bool, str]]:
    """Yield each difference in the workers' software, and whether it rules out a run."""
    for package, ours in versions_here().items():
        for theirs in dict.fromkeys(worker.versions[package] for worker in workers):
            if theirs == ours or (theirs is None and package in _NOT_NEEDED):
                continue
            which = listed(w.address for w in workers if w.versions[package] == theirs)
            is_far = str(theirs).split(".")[:2] != str(ours).split(".")[:2]
            has = f"no {package}" if theirs is None else f"{package} {theirs}"
            yield (
                theirs is None or package == "dcv" or (is_far and package in _MUST_AGREE),
                f"There is {has} on {which}; install {ours}, as here.",
            )


def _memory_notes(workers: list[WorkerFacts]) -> list[str]:
    tight = [w for w in workers if w.memory and w.memory < w.threads * _LITTLE_MEMORY_PER_THREAD]
    which = listed(worker.address for worker in tight)
    return [f"Each thread has under 500 MB of memory on {which}."] if tight else []


def _trial(client: Any) -> float:
    """Time some small fits on the cluster. They must predict what they predict here."""
    X, y = make_regression(n_samples=100, n_features=5, noise=1, random_state=0)

    def predictions(**place: Any) -> Any:
        options = {"cv": _TRIAL_SPLITS, "shortcuts": "off", "on_error": "raise", "progress": False}
        return dcv.evaluate(Ridge(), X, y, **options, **place).oof()  # type: ignore[arg-type]

    expected, started = predictions(n_jobs=1), time.perf_counter()
    try:
        found = predictions(client=client)
    except Exception as error:
        raise ClusterError(f"The trial fits failed: {error}") from error
    if not np.allclose(found, expected):
        raise ClusterError("The trial fits predict other values there than here.")
    return time.perf_counter() - started


def _in_time(work: Callable[[], T], seconds: float, if_late: str) -> T:
    """Run ``work`` with a time limit. Its thread is left behind if the cluster never answers."""
    answers: queue.Queue[T | Exception] = queue.Queue()

    def answer() -> None:
        try:
            answers.put(work())
        except Exception as error:
            answers.put(error)

    threading.Thread(target=answer, daemon=True).start()
    try:
        found = answers.get(timeout=seconds)
    except queue.Empty:
        raise ClusterError(f"{if_late} in {seconds:g} s; --timeout waits longer.") from None
    if isinstance(found, Exception):
        raise ClusterError(str(found)) from found
    return found


def _as_text(found: dict[str, Any]) -> str:
    lines = [_workers_table(found["workers"]), ""] if found["workers"] else []
    lines += [f"Note: {note}" for note in found["notes"]]
    lines += [f"Not fit for a run: {problem}" for problem in found["problems"]]
    if not found["problems"]:
        workers = found["workers"]
        lines.append(
            f"Fit for a run: {counted(len(workers), 'worker')} with "
            f"{counted(sum(worker['threads'] for worker in workers), 'thread')}; "
            f"{_TRIAL_SPLITS} trial fits took {found['trial_seconds']:.1f} s."
        )
    return "\n".join(lines)


def _workers_table(workers: list[dict[str, Any]]) -> str:
    rows = [["worker", "threads", "memory", *workers[0]["versions"]]]
    for worker in workers:
        memory = format_bytes(worker["memory"]) if worker["memory"] else "no limit"
        versions = [version or "none" for version in worker["versions"].values()]
        rows.append([worker["address"], worker["threads"], memory, *versions])
    return as_table(rows)
