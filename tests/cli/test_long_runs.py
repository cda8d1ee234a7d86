"""What a user is told before a long run, and by a pilot."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dcv
from dcv.cli import costs
from dcv.cli.tables.columns import Column
from dcv.cli.tables.dataset import TabularData
from tests.clusters import ROOT


@pytest.mark.slow
def test_a_pilot_projects_the_time_and_its_fits_are_kept(numbers, run, command):
    flags = "numbers.csv", "--cv", 6, "--store", "runs.dcv"
    found = run(*flags, "--pilot", 2, models="tree", target="y").json
    assert (found["splits"], found["pilot"]["splits"]) == (2, 6)
    hours = dcv.load("runs.dcv").pilot["core_hours"]["tree"]
    assert found["pilot"]["models"] == [
        {"model": "tree", "core_hours": pytest.approx(hours), "upper_bound": False}
    ]
    assert "The full run of 6 splits would take" in command("report", "runs.dcv").out
    assert run(*flags, models="tree", target="y").json["pilot"] is None


def test_a_pilot_on_too_few_rows_expects_no_score(numbers, command):
    flags = "--target", "y", "--models", "ridge,baseline", "--cv", "loo", "--jobs", 1
    out = command("run", "numbers.csv", *flags, "--pilot", 2).out
    assert "Its score on new data cannot be estimated." in out


@pytest.mark.parametrize("flags", [["--stack"], ["--save", "m.pkl"], ["--threshold", "f1"]])
def test_a_pilot_refuses_what_needs_every_split(numbers, run, flags):
    assert f"leave out {flags[0]} until" in run("numbers.csv", "--pilot", 1, *flags).mistake


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (
            ["--cv", "loo"],
            "forest may take about 40 minutes and boosting about 8 minutes on 1 core",
        ),
        (["--cv", "lpo", "--target", "ill"], "pass --models baseline,linear,knn, or measure"),
        (["--cv", "loo", "--pilot", 5], None),
        (["--cv", "loo", "--models", "forest"], None),
        ([], None),
    ],
)
def test_slow_default_models_are_named_before_any_fit(command, monkeypatch, flags, warning):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(dcv, "evaluate", interrupt)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=["a", "b", "y"])
    table.assign(ill=table.index % 2).to_csv("t.csv", index=False)
    ended = command("run", "t.csv", "--target", "y", "--jobs", 1, *flags)
    assert ended.code == 130
    assert warning in ended.err if warning else "may take" not in ended.err


@pytest.mark.parametrize(
    ("n_numbers", "n_categories", "model", "measured"),
    [(8, 0, "knn", 4.6), (14, 0, "knn", 45), (4, 5, "knn", 20), (4, 5, "forest", 290)],
)
def test_estimates_are_near_the_seconds_measured(n_numbers, n_categories, model, measured):
    """Each time is for one of 5 folds of a regression on 100,000 rows of random values."""
    columns = [Column("x", "number")] * n_numbers
    columns += [Column("c", "category", categories=tuple(map(str, range(40))))] * n_categories
    y = pd.Series(np.zeros(100_000))
    data = TabularData(pd.DataFrame(), y, "regression", columns, None, None, len(y))
    assert measured / 2 < costs._seconds_per_split(data, 0.2)[model] < measured * 2


@pytest.mark.slow
def test_a_large_file_is_announced_before_the_slow_imports(tmp_path):
    (file := tmp_path / "t.csv").write_text("1,2\n" * 500_000)
    code = (
        "import sys, dcv.cli; sys.modules['numpy'] = None; "
        "dcv.cli.main(['run', sys.argv[1], '--target', 'y'])"
    )
    ended = subprocess.run([sys.executable, "-c", code, file], cwd=ROOT, capture_output=True)
    assert ended.stderr.decode().splitlines()[0].endswith("t.csv (2 MB)")
