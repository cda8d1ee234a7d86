"""--threshold, --calibrate, and dcv predict --interval."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def loans(numbers):
    table = numbers.assign(y=np.where(numbers.y > numbers.y.quantile(0.7), "bad", "good"))
    table.to_csv("loans.csv", index=False)
    return table


@pytest.mark.parametrize(
    "flags",
    [
        ["--threshold", "f1"],
        ["--threshold", "0.2", "--calibrate", "isotonic"],
        ["--threshold", "balanced_accuracy", "--stack"],
    ],
)
def test_the_saved_model_cuts_where_the_run_said(loans, run, command, flags):
    flags = [*flags, "--positive", "bad", "--save", "m.pkl"]
    cut = run("loans.csv", *flags, target="y", models="linear,knn").json["threshold"]
    predicted = command("predict", "m.pkl", "loans.csv").table
    assert cut["positive"] == "bad" and 0 < cut["score"] <= 1
    is_above = predicted["probability:bad"] >= cut["value"]
    assert (predicted.prediction == "bad").equals(is_above) and 0 < is_above.mean() < 1


def test_calibration_gives_ridge_probabilities(birds, run, command):
    run("birds.csv", "--calibrate", "sigmoid", "--save", "m.pkl")
    predicted = command("predict", "m.pkl", "birds.csv").table
    np.testing.assert_allclose(predicted.filter(like="probability:").sum(axis=1), 1)


def test_the_threshold_is_printed(loans, command):
    flags = "--target", "y", "--models", "linear", "--jobs", 1, "--threshold", "f1"
    assert "Threshold: linear predicts 'good' from" in command("run", "loans.csv", *flags).out


def test_a_threshold_that_cannot_be_had_keeps_the_run_and_saves_no_model(loans, run):
    flags = "--threshold", "7", "--save", "m.pkl", "--oof", "oof.csv"
    ended = run("loans.csv", *flags, target="y", models="linear")
    assert ended.code == 3 and "from 0 to 1" in ended.err
    assert Path("oof.csv").exists() and not Path("m.pkl").exists()


def test_an_interval_is_as_wide_as_the_out_of_fold_errors(numbers, run, command):
    run("numbers.csv", "--save", "m.pkl", "--oof", "oof.csv", target="y")
    oof, found = (
        pd.read_csv("oof.csv"),
        command("predict", "m.pkl", "numbers.csv", "--interval", 0.8),
    )
    half = np.sort(np.abs(oof.truth - oof.ridge))[int(np.ceil(0.8 * (len(oof) + 1))) - 1]
    np.testing.assert_allclose(found.table.high - found.table.prediction, half)
    np.testing.assert_allclose(found.table.prediction - found.table.low, half)
    assert "such as 0.9" in command("predict", "m.pkl", "numbers.csv", "--interval", 90).mistake


def test_mistakes(birds, numbers, run, command):
    assert "two classes" in run("birds.csv", "--threshold", "f1").mistake
    assert "no threshold changes roc_auc" in run("birds.csv", "--threshold", "roc_auc").mistake
    assert "add --save" in run("birds.csv", "--calibrate", "sigmoid").mistake
    assert "for classes" in run("numbers.csv", "--calibrate", "sigmoid", target="y").mistake
    run("birds.csv", "--save", "m.pkl")
    assert "regression" in command("predict", "m.pkl", "birds.csv", "--interval", 0.9).mistake
