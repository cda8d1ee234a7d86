"""Data that is large for one machine, and data that is too large for any of the workers."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.linear_model import Ridge

import dcv
from benchmarks.harness import Peer, Row, assert_close, in_new_process, race, timed, warm_up
from tests.clusters import CommandLineCluster

N_COLUMNS, ROWS_PER_CHUNK = 50, 250_000
FORMS = ("an array", "a frame", "a memmap")
LIBRARIES = {"dcv": dcv, "scikit-learn": model_selection}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from on_one_machine(Path(directory))
        yield from on_chunks(Path(directory))


def on_one_machine(directory: Path) -> Iterator[Row]:
    file = directory / "X.npy"
    np.save(file, np.random.default_rng(0).normal(size=(1_000_000, N_COLUMNS)))
    for form in FORMS:
        ours, theirs = (
            np.median([in_new_process(_as_a_script, name, form, file).total for _ in range(3)])
            for name in LIBRARIES
        )
        work, detail = f"5-fold ridge on 400 MB as {form}", f"{ours / 1e9:.2f} GB"
        yield Row(work, "peak memory ÷ scikit-learn's", ours / theirs, at_most=1, detail=detail)
    warm_up()
    for form in FORMS:
        data = _loaded(form, file)
        ours, theirs = (partial(_five_folds, name, *data) for name in LIBRARIES)
        work = f"5-fold ridge on 400 MB as {form}"
        yield from race(work, ours, Peer("scikit-learn", theirs, at_least=1), rounds=7)


def _loaded(form: str, file: Path) -> tuple[Any, Any]:
    X = np.load(file, mmap_mode="r" if form == "a memmap" else None)
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    return pd.DataFrame(X) if form == "a frame" else X, y


def _five_folds(library: str, X: Any, y: Any) -> Any:
    return LIBRARIES[library].cross_val_score(Ridge(), X, y, n_jobs=2)


def _as_a_script(library: str, form: str, file: Path) -> None:
    _five_folds(library, *_loaded(form, file))


def on_chunks(directory: Path) -> Iterator[Row]:
    """A nanny kills a worker that passes its limit, and the run must do without that."""
    with CommandLineCluster(directory) as cluster:
        for _ in range(2):
            cluster.add_worker("--memory-limit", "1.5GB")
        cluster.wait_for_workers(2)
        in_new_process(_left_out, cluster.address, 500_000)  # the workers import their libraries
        small, large = (
            [in_new_process(_left_out, cluster.address, n_rows) for _ in range(3)]
            for n_rows in (2_000_000, 20_000_000)
        )
    assert "Restarting worker" not in (directory / "worker.log").read_text()
    X, y = (part.compute() for part in _chunked(2_000_000))
    assert_close(small[0].answer[1], dcv.evaluate(Ridge(), X, y, cv="loo", n_jobs=1).oof())
    _check_some_splits(*_chunked(20_000_000), large[0].answer[1])
    few, many = (np.median([run.answer[0] for run in runs]) for runs in (small, large))
    work = "Leave-one-out of ridge, 20,000,000 × 50, two workers of 1.5 GB"
    detail = f"{many:.3g} s against {few:.3g} s"
    yield Row(work, "time ÷ that of a tenth of the rows", many / few, at_most=11, detail=detail)
    yield Row(work, "GB of the driver at its peak", max(run.own for run in large) / 1e9, at_most=3)


def _chunked(n_rows: int) -> tuple[Any, Any]:
    """The chunks are drawn anew for each pass, which is part of the time."""
    import dask.array as da

    draw = partial(da.random.default_rng(0).standard_normal, chunks=ROWS_PER_CHUNK)
    X = draw((n_rows, N_COLUMNS))
    return X, X.sum(axis=1) + draw(n_rows)


def _left_out(address: str, n_rows: int) -> tuple[float, Any]:
    seconds, result = timed(
        partial(dcv.evaluate, Ridge(), *_chunked(n_rows), cv="loo", client=address)
    )
    print(result, file=sys.stderr)
    return seconds, result.oof()


def _check_some_splits(X: Any, y: Any, found: Any) -> None:
    """No machine here can refit these, so solve the normal equations of their training rows."""
    import dask
    import dask.array as da

    table = da.hstack([X, da.ones_like(y)[:, None], y[:, None]]).rechunk({1: -1})
    rows = np.linspace(0, len(y) - 1, 100, dtype=int)
    sums, tested = dask.compute(table.T @ table, table[rows])
    sums += np.diag([1.0] * N_COLUMNS + [0, 0])
    for row, left_out in zip(rows, tested, strict=True):
        trained = sums - np.outer(left_out, left_out)
        weights = np.linalg.solve(trained[:-1, :-1], trained[:-1, -1])
        assert_close(found[row], left_out[:-1] @ weights)
