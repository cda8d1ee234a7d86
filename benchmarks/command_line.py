"""The ``dcv`` command on files of real size, against pandas and against a short script."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Peer, Row, assert_close, race
from dcv.cli.options import ColumnRoles, FileFormat
from dcv.cli.tables.dataset import load_dataset
from dcv.cli.tables.table import read_table

TARGET, TEXT = "arr_delay", ["carrier", "origin", "dest"]
# Its folds are those of dcv, so that the scores can be compared.
SCRIPT = f"""
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_score

X = pd.read_csv(sys.argv[1], dtype=dict.fromkeys({TEXT}, "category"))
y, folds = X.pop({TARGET!r}), KFold(5, shuffle=True, random_state=0)
print(cross_val_score(HistGradientBoostingRegressor(), X, y, cv=folds, n_jobs=2).mean())
"""


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")
        for name, table in ("flights", flights(3_000_000)), ("measurements", measurements(328_000)):
            table.to_csv(file, index=False)
            yield from _reading(f"{file.stat().st_size / 1e6:.0f} MB of {name}", file)
        seconds = median(_seconds_to_first_line(file) for _ in range(3))
        yield Row("dcv run, until its first line", "seconds", seconds, at_most=1)
        flights(327_000).to_csv(file, index=False)
        yield from _boosting(file)


def flights(rows: int) -> pd.DataFrame:
    """Make whole numbers, one column of them with gaps, and codes of 16, 3 and 104 values."""
    rng = np.random.default_rng(0)
    limits = {"month": 12, "day": 31, "hour": 23, "minute": 59, "flight": 6000}
    table = pd.DataFrame({name: rng.integers(most, size=rows) + 1 for name, most in limits.items()})
    table["dep_delay"] = (rng.exponential(25, rows) - 12).astype(int)
    table["distance"] = rng.integers(80, 2600, rows)
    air_time = (table["distance"] / 7 + rng.normal(20, 8, rows)).astype(int)
    table["air_time"] = air_time.astype("Int64").mask(rng.random(rows) < 0.02)
    delay = table["dep_delay"] + air_time - table["distance"] / 7 + rng.normal(-20, 12, rows)
    for name, n_values, length in zip(TEXT, (16, 3, 104), (2, 3, 3), strict=True):
        shares = 1 / np.arange(2, n_values + 2)
        codes = rng.choice(n_values, rows, p=shares / shares.sum())
        labels = [f"{chr(65 + at % 26)}{chr(75 + at // 26)}X"[:length] for at in range(n_values)]
        table[name] = np.array(labels)[codes]
        delay += rng.normal(0, 5, n_values)[codes]
    return table.assign(**{TARGET: delay.astype(int)})


def measurements(rows: int) -> pd.DataFrame:
    """Make 20 columns of fractions with all their digits."""
    values = np.random.default_rng(0).uniform(0, 5, (rows, 20))
    return pd.DataFrame(values, columns=[*(f"x{at}" for at in range(19)), TARGET])


def _reading(name: str, file: Path) -> Iterator[Row]:
    def ours() -> Any:
        table = read_table(file, FileFormat(), [TARGET])
        return load_dataset(table, ColumnRoles(TARGET, None, None, [], []), None)

    def agree(data: Any, theirs: pd.DataFrame) -> None:
        assert [*data.X, TARGET] == list(theirs)
        for name, values in [*data.X.items(), (TARGET, data.y)]:
            check = np.testing.assert_array_equal if name in TEXT else assert_close
            check(values.to_numpy(), theirs[name].to_numpy())

    peer = Peer("pandas.read_csv", lambda: pd.read_csv(file), at_least=1 / 1.5)
    yield from race(f"Reading and typing {name}", ours, peer, agree=agree)


def _command(file: Path) -> list[str]:
    flags = ["--target", TARGET, "--models", "boosting", "--jobs", "2", "--json"]
    return [sys.executable, "-m", "dcv", "run", str(file), *flags]


def _seconds_to_first_line(file: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen(_command(file), stderr=subprocess.PIPE) as process:
        line, seconds = process.stderr.readline(), time.perf_counter() - started
        process.terminate()
    assert line.startswith(b"reading"), line
    return seconds


def _boosting(file: Path) -> Iterator[Row]:
    def printed(command: list[str]) -> Any:
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    # Each fit draws its own rows for early stopping, so the scores agree only this far.
    yield from race(
        "dcv run --models boosting on 327,000 flights, as a whole process",
        lambda: printed(_command(file))["models"][0]["score"],
        Peer("a script", lambda: printed([sys.executable, "-c", SCRIPT, str(file)]), 1 / 1.25),
        agree=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=5e-4),
    )
