"""How long it takes to rank 100 models on 100,000 rows, with intervals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import ShuffleSplit

import dcv
from benchmarks.harness import Row, timed

N_MODELS, N_ROWS = 100, 100_000
SPLITTERS = {
    "10-fold": 10,
    # Pooled, as leave-one-out is: by each row's loss, or else by a bootstrap.
    "one split": ShuffleSplit(1, train_size=100, test_size=N_ROWS - 100, random_state=0),
}
METRICS = {"MSE": "neg_mean_squared_error", "R²": "r2"}


def run() -> Iterator[Row]:
    y = np.random.default_rng(0).normal(size=N_ROWS)
    constants = np.linspace(0, 1, N_MODELS)
    models = dcv.grid(DummyRegressor(strategy="constant"), {"constant": constants})
    for splitter, cv in SPLITTERS.items():
        result = dcv.evaluate(models, y[:, None], y, cv=cv, n_jobs=1, progress=False)
        for name, metric in METRICS.items():
            seconds, table = timed(partial(result.summary, metric))
            assert np.all((table.low < table.score) & (table.score < table.high))
            work = f"summary of {N_MODELS} models × {N_ROWS:,} rows, {splitter}, {name}"
            yield Row(work, "seconds", seconds, at_most=10, detail=table.method.iloc[0])
