"""Leave-one-out by shortcut, audit included, against scikit-learn's refits on two workers."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from benchmarks import _tables as tables
from benchmarks.census import tuned_ridge
from benchmarks.harness import Peer, Row, assert_close, race, timed, warm_up

MEMORY_SCRIPT = """
from benchmarks.shortcuts import print_memory
print_memory()
"""


def regression(rows: int, columns: int) -> tuple[Any, Any]:
    """Made with no temporary as large as X, which would hide a later peak of memory."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def against_refits(
    work: str,
    model: Any,
    data: tuple[Any, Any],
    at_least: float,
    method: str = "predict",
    agree: Callable[[Any, Any], None] = assert_close,
    shortcuts: Any = "exact",
) -> Iterator[Row]:
    def by(function: Any, **options: Any) -> Any:
        return function(model, *data, cv=LeaveOneOut(), method=method, n_jobs=2, **options)

    yield from race(
        work,
        lambda: by(dcv.cross_val_predict, shortcuts=shortcuts, progress=False),
        Peer("scikit-learn n_jobs=2", lambda: by(cross_val_predict), at_least),
        agree=agree,
    )


def logistic(X: Any, y: Any) -> Iterator[Row]:
    """The peer stops at its default tolerance, so a sample is held against converged fits too."""

    def agree(ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours, theirs, atol=5e-3)
        for row in range(0, len(y), 250):
            converged = LogisticRegression(solver="newton-cholesky", tol=1e-12)
            converged.fit(np.delete(X, row, axis=0), np.delete(y, row))
            assert_close(ours[[row]], converged.predict_proba(X[[row]]))

    work = 'Logistic regression, 5,000 × 20, "solver"'
    yield from against_refits(
        work, LogisticRegression(), (X, y), 8, "predict_proba", agree, "solver"
    )


def tuned_permutations() -> Iterator[Row]:
    """The permutations are too many to refit, so the observed scores are held against refits."""
    X, y = tables.correlated(40, 10)
    options = {"cv": LeaveOneOut(), "scoring": "neg_mean_squared_error", "n_jobs": 2}

    def seconds(model: Any) -> float:
        test = partial(dcv.permutation_test_score, n_permutations=999, progress=False, **options)
        taken, (score, _, _) = timed(lambda: test(model, X, y))
        assert_close(score, expected[type(model)])
        return taken

    expected = {
        type(m): cross_val_score(m, X, y, **options).mean() for m in (Ridge(), tuned_ridge())
    }
    rounds = np.array([(seconds(tuned_ridge()), seconds(Ridge())) for _ in range(3)])
    detail = "{:.3g} s ÷ {:.3g} s".format(*np.median(rounds, axis=0))
    ratio = np.median(rounds[:, 0] / rounds[:, 1])
    yield Row(
        "999 permutations of a tuned ridge, 40 × 10", "time ÷ untuned", ratio, None, 10, detail
    )


def against_ikpls() -> Iterator[Row]:
    from ikpls.fast_cross_validation.numpy import PLS

    X, y = tables.spectra(5000, 200)

    def theirs() -> Any:
        with redirect_stdout(None):  # it announces itself
            found = PLS(algorithm=2, ddof=1).cross_validate(
                X,
                y,
                10,
                np.arange(len(y)),
                lambda _, predicted: predicted[-1].item(),
                n_jobs=2,
                verbose=0,
            )
        return [found[row] for row in range(len(y))]

    yield from race(
        "PLS, 10 components, 5,000 × 200",
        lambda: dcv.cross_val_predict(PLSRegression(10), X, y, cv="loo", n_jobs=2, progress=False),
        Peer("ikpls n_jobs=2", theirs, 1),
        agree=partial(np.testing.assert_allclose, atol=1e-7),
    )


def command_line() -> Iterator[Row]:
    """The whole process, reading the file included. The first row's prediction is refitted."""
    X, y = tables.mixed_table(1_000_000)
    with TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(f"{folder}/table.csv", index=False, float_format="%.6f")
        table = pd.read_csv(f"{folder}/table.csv")
        model = tables.prepared(Ridge()).set_params(
            columntransformer__pipeline__simpleimputer__add_indicator=True
        )
        command = "run table.csv --target y --cv loo --models ridge --jobs 2 --oof oof.csv"
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        rounds = []
        for _ in range(3):
            fit = timed(lambda: model.fit(table[1:], table["y"][1:]))[0]
            whole = timed(lambda: run([sys.executable, "-m", "dcv", *command.split()]))[0]
            rounds.append((whole / fit, whole, fit))
        assert_close(pd.read_csv(f"{folder}/oof.csv", nrows=1)["ridge"], model.predict(table[:1]))
    fits, whole, fit = np.median(rounds, axis=0)
    work = "dcv run --cv loo --models ridge, 1,000,000 rows with categories and gaps"
    yield Row(work, "time in single fits", fits, at_most=30, detail=f"{whole:.3g} s ÷ {fit:.3g} s")


def predictions_and_scores(X: Any, y: Any) -> tuple[Any, Any]:
    result = dcv.evaluate(
        Ridge(), X, y, cv="loo", scoring="neg_mean_squared_error", n_jobs=1, progress=False
    )
    return result.oof(), result.scores()


def print_memory() -> None:
    import resource

    predictions_and_scores(*regression(1000, 50))  # imports are not the job's memory
    before = psutil.Process().memory_info().rss
    X, y = regression(1_000_000, 50)
    predictions_and_scores(X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([peak - before, X.nbytes + y.nbytes]))


def million_rows() -> Iterator[Row]:
    """Too long to refit, so the check is RidgeCV, which has the same formula for one class."""
    work = "Ridge, 1,000,000 × 50, predictions and scores, in this process"
    X, y = regression(1_000_000, 50)
    rounds = []
    for _ in range(5):
        fit = timed(lambda: Ridge().fit(X, y))[0]
        small_fit = timed(lambda: Ridge().fit(X[:100_000], y[:100_000]))[0]
        tenth = timed(lambda: predictions_and_scores(X[:100_000], y[:100_000]))[0]
        whole, (predictions, scores) = timed(lambda: predictions_and_scores(X, y))
        rounds.append((fit, tenth, whole, whole / fit, whole / tenth, fit / small_fit))
    squared_errors = RidgeCV([1.0], store_cv_results=True).fit(X, y).cv_results_[:, 0]
    assert_close((y - predictions) ** 2, squared_errors)
    assert_close(-scores.to_numpy()[:, 0], squared_errors)
    fit, tenth, whole, fits, growth, fit_growth = np.median(rounds, axis=0)
    yield Row(work, "time in single fits", fits, at_most=5, detail=f"{whole:.3g} s ÷ {fit:.3g} s")
    detail = f"{whole:.3g} s ÷ {tenth:.3g} s; linear is 10, and a single fit grows {fit_growth:.3g}"
    yield Row(work, "time ÷ that of 100,000 rows", growth, at_most=12, detail=detail)


def million_rows_memory() -> Iterator[Row]:
    """In a process of its own, since a peak cannot be reset."""
    work = "Ridge, 1,000,000 × 50, predictions and scores, in this process"
    done = subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], stdout=subprocess.PIPE, check=True)
    peak, data = json.loads(done.stdout)
    detail = f"{peak / 1e6:,.0f} MB, the data included, ÷ {data / 1e6:,.0f} MB"
    yield Row(work, "peak memory ÷ the data", peak / data, at_most=4, detail=detail)


def run() -> Iterator[Row]:
    warm_up()
    numbers, labels = regression(5000, 30), make_classification(5000, 20, random_state=0)
    for work, model, data, at_least, method in (
        ("Ridge, 5,000 × 30", Ridge(), numbers, 150, "predict"),
        ("Scaler + ridge, 5,000 × 30", _scaled(Ridge()), numbers, 50, "predict"),
        ("Neighbours, 5,000 × 20", KNeighborsClassifier(), labels, 20, "predict_proba"),
        (
            "Scaler + neighbours, 5,000 × 20",
            _scaled(KNeighborsClassifier()),
            labels,
            20,
            "predict_proba",
        ),
    ):
        yield from against_refits(work, model, data, at_least, method)
    yield from logistic(*labels)
    yield from tuned_permutations()
    yield from against_ikpls()
    yield from command_line()
    yield from million_rows_memory()
    yield from million_rows()


def _scaled(model: Any) -> Any:
    return make_pipeline(StandardScaler(), model)
