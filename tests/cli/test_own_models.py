import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

import dcv
from tests.clusters import ROOT

SOURCE = """
import os
import time

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import dcv

print("importing")


class Median(RegressorMixin, BaseEstimator):
    def __init__(self, seconds=0, fails=False):
        self.seconds, self.fails = seconds, fails

    def fit(self, X, y):
        print("fitting")
        time.sleep(self.seconds)
        if self.fails:
            raise RuntimeError("out of luck")
        self.median_ = np.median(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.median_)


median, failing, slow = Median(), Median(fails=True), Median(seconds=600)
stack = Ridge()
picky = make_pipeline(make_column_transformer(("passthrough", ["mass"])), Ridge())


class Stuck(Median):
    # The last of its three fits waits for as long as there is a file named hold.

    def fit(self, X, y):
        with open("fits", "a") as fits:
            fits.write("|")
        while os.path.exists("hold") and os.path.getsize("fits") == 3:
            time.sleep(0.05)
        return super().fit(X, y)


stuck = Stuck(seconds=0.3)  # long enough for each fit to be saved on its own


def alphas():
    return dcv.grid(Ridge(), {"alpha": [1, 100]})
"""


@pytest.fixture(autouse=True)
def mine(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(SOURCE)


def test_a_function_may_give_several_models(numbers, run):
    X, cv = numbers[["a", "b", "c"]], KFold(3, shuffle=True, random_state=0)
    expected = {
        f"ridge(alpha={alpha})": cross_val_score(Ridge(alpha), X, numbers.y, cv=cv).mean()
        for alpha in (1, 100)
    }
    assert run("numbers.csv", models="mine.py:alphas", target="y").scores == pytest.approx(expected)


def test_columns_are_prepared_unless_the_model_does_that_itself(birds, run):
    scores = run("birds.csv", models="mine.py:picky,mine.py:Ridge", target="wing").scores
    kept, cv = birds.dropna(subset="wing"), KFold(3, shuffle=True, random_state=0)
    alone = cross_val_score(Ridge(), kept[["mass"]], kept.wing, cv=cv).mean()
    assert scores["picky"] == pytest.approx(alone)
    assert scores["Ridge"] != pytest.approx(alone)


@pytest.mark.slow
def test_workers_and_the_saved_model_do_without_the_file(numbers, run, remote):
    flags = ["--jobs", -1, "--scheduler", remote, "--save", "model.pkl"]
    assert run("numbers.csv", *flags, models="mine.py:median", target="y").code == 0
    Path("mine.py").unlink()
    files = [Path(name).resolve() for name in ("model.pkl", "numbers.csv", "new.csv")]
    arguments = ["predict", *files[:2], "--output", files[2]]
    subprocess.run([sys.executable, "-m", "dcv", *arguments], cwd=ROOT, check=True)
    assert pd.read_csv("new.csv").prediction.tolist() == pytest.approx([numbers.y.median()] * 60)


def test_failed_fits_give_results_and_exit_code_3(numbers, run):
    flags = ["--oof", "oof.csv", "--stack"]
    ended = run("numbers.csv", *flags, models="mine.py:failing,ridge,mine.py:median", target="y")
    last = ended.json["models"][-1]
    assert (ended.code, last["model"], last["score"], last["failed"]) == (3, "failing", None, 3)
    assert "out of luck" in ended.err
    assert pd.read_csv("oof.csv").notna().all().to_dict().items() >= {
        ("ridge", True),
        ("failing", False),
    }


def started(*flags):
    """``dcv run`` as a shell starts it: a process of its own, which heeds Ctrl-C."""
    arguments = ["-m", "dcv", "run", "numbers.csv", "--target", "y", "--jobs", "1", "--json"]
    return subprocess.Popen(
        [sys.executable, *arguments, *flags],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.slow
def test_a_fit_that_outlasts_the_timeout_fails_alone(numbers):
    process = started("--models", "mine.py:slow,mine.py:median", "--cv", "shuffle:1", "--timeout=2")
    out, err = process.communicate(timeout=300)
    failed = {row["model"]: row["failed"] for row in json.loads(out)["models"]}
    assert (process.returncode, failed) == (3, {"median": 0, "slow": 1})
    assert "fitting" in err and "ended after 2 s" in err


@pytest.mark.slow
def test_ctrl_c_keeps_the_store_and_writes_nothing_else(numbers, run):
    flags, fits = ["--cv", "3", "--store", "runs.dcv", "--oof", "oof.csv"], Path("fits")
    fits.touch()
    Path("hold").touch()
    process = started("--models", "mine.py:stuck", *flags)
    try:
        while fits.stat().st_size < 3 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=300)
    finally:
        Path("hold").unlink()
    assert (process.returncode, out, Path("oof.csv").exists()) == (130, "", False)
    assert err.endswith("interrupted; the same command goes on from what runs.dcv holds\n")
    assert run("numbers.csv", *flags, models="mine.py:stuck", target="y").code == 0
    assert dcv.load("runs.dcv").work.restored["stuck"] == 2


@pytest.mark.parametrize(
    ("models", "target", "cause"),
    [
        ("mine.py:medain", "mass", "did you mean 'median'?"),
        ("mine.py:np", "mass", "must name a scikit-learn estimator"),
        ("mine.py:stack", "mass", "the name 'stack' is taken"),
        ("mine.py:median", "kind", "is for regression, and the task is classification"),
        ("mine.py:failing", "mass", "out of luck"),
        ("broken.py:model", "mass", "ZeroDivisionError"),
    ],
)
def test_a_model_that_cannot_be_used_is_named(birds, run, models, target, cause):
    Path("broken.py").write_text("1 / 0")
    ended = run("birds.csv", models=models, target=target)
    assert ended.code == 2
    assert cause in ended.err.splitlines()[-1]
