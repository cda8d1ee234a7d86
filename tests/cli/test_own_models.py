import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

from tests.clusters import ROOT

SOURCE = """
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
