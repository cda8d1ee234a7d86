import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from dcv.cli import main


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def table(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def scores(self):
        assert self.code == 0, self.err
        return {row["model"]: row["score"] for row in self.json["models"]}

    @property
    def mistake(self):
        """The one line that a user's mistake gets."""
        errors = [line for line in self.err.splitlines() if not line.startswith("warning: ")]
        assert (self.code, len(errors)) == (2, 1), self.err
        return errors[0].removeprefix("error: ")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs ``dcv`` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        return Ended(main(list(map(str, arguments))), *capsys.readouterr())

    return call


@pytest.fixture
def run(command):
    """A quick ``dcv run --json``. Later flags override these, but for --models."""

    def call(file, *flags, models="ridge", target="kind"):
        quick = ["--target", target, "--models", models, "--cv", 3, "--jobs", 1, "--json"]
        return command("run", file, *quick, *flags)

    return call


@pytest.fixture
def birds(command):
    """birds.csv: sorted by its target, with every kind of column and some gaps."""
    random, n = np.random.default_rng(0), 60
    code = np.repeat([0, 1, 2], n // 3)
    table = pd.DataFrame(
        {
            "kind": np.array(["finch", "robin", "wren"])[code],
            "wing": (10 + code + random.normal(size=n)).round(2),
            "mass": (1000 + 200 * code + 150 * random.normal(size=n)).round(1),
            "site": random.choice(["north", "south", "Zürich"], n),
            "seen": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 700, n), "D"),
        }
    )
    table.loc[[3, 30], "wing"] = np.nan
    table.loc[7, "site"] = np.nan
    table.to_csv("birds.csv", index=False)
    return table


@pytest.fixture
def numbers(command, X, y_real):
    """numbers.csv: only numbers, and no gaps."""
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y_real)
    table.to_csv("numbers.csv", index=False)
    return table
