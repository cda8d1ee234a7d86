"""What `submit` costs beside `evaluate`, on a cluster and in the background of this process."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import dcv
from benchmarks.engine import Sleeper
from benchmarks.harness import Row, assert_close, dask_client, timed


def run() -> Iterator[Row]:
    with dask_client(workers=2, threads=4) as client:
        both_times(1, 8, 0.0, client=client)  # the workers import what the fits need
        evaluated, submitted = both_times(1, 8, 0.0, client=client)
        yield Row("8 instant fits on a cluster", "seconds added", submitted - evaluated)
        yield ratio("8 slots, 4 models × 160 fits that sleep 0.5 s", 4, 160, 0.5, client=client)
    yield ratio("In this process, 4 models × 100 fits that sleep 0.02 s", 4, 100, 0.02, n_jobs=1)


def ratio(work: str, n_models: int, n_splits: int, seconds: float, **place: Any) -> Row:
    evaluated, submitted = both_times(n_models, n_splits, seconds, **place)
    detail = f"{submitted:.3g} s against {evaluated:.3g} s"
    return Row(work, "time over evaluate's", submitted / evaluated, at_most=1.1, detail=detail)


def both_times(n_models: int, n_splits: int, seconds: float, **place: Any) -> tuple[float, float]:
    """Time evaluate, and submit up to its result. Fits that sleep leave little to drift."""
    X, y = np.zeros((n_splits, 1)), np.arange(float(n_splits))
    models = {f"model {number}": Sleeper(seconds) for number in range(n_models)}
    call = {"models": models, "X": X, "y": y, "cv": "loo", "progress": False, **place}
    timings = timed(lambda: dcv.evaluate(**call)), timed(lambda: dcv.submit(**call).result())
    for _, result in timings:
        for name in models:
            assert_close(result.oof(name), (y.sum() - y) / (n_splits - 1))
    return timings[0][0], timings[1][0]
