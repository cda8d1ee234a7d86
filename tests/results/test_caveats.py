"""Intervals that are known to fall short say so, and others do not."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import RepeatedKFold

from tests.results.runs import Believes, Says, beliefs, noisy, run

MSE = "neg_mean_squared_error"


@pytest.mark.parametrize("cv", [5, "loo", RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)])
def test_a_loss_on_few_samples(y_real, cv):
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv=cv, scoring=MSE)
    assert "under 100 samples" in result.summary().note.item()
    assert "under 100 samples" in result.best().note
    assert result.summary("r2").note.item() == ""


@pytest.mark.parametrize("scoring", [MSE, "neg_root_mean_squared_error", "neg_mean_absolute_error"])
def test_a_loss_that_a_few_errors_dominate(scoring):
    y, is_wild = np.arange(1000) / 7, np.arange(1000) < 3
    said = noisy(y, 1, seed=0)
    models = {"tame": Says(said), "wild": Says(said + 50 * is_wild)}
    result = run(models, y, scoring=scoring)
    notes = result.summary().note
    assert notes["tame"] == "" and "A few large errors" in notes["wild"]
    by_half = result.summary_by(np.arange(1000) // 500).note
    assert list(by_half.index[by_half != ""]) == [("wild", 0)]
    unweighted = run(models, y, scoring=scoring, score_weights=1.0 - is_wild)
    assert list(unweighted.summary().note) == ["", ""]


@pytest.mark.parametrize(("count", "is_noted"), [(19, True), (20, False)])
def test_a_metric_that_rests_on_a_rare_class(count, is_noted):
    y = (np.arange(100) < count).astype(int)
    result = run([Believes(beliefs(y, 1, seed)) for seed in (0, 1)], y, scoring="f1")
    assert ("A class has under 20" in result.summary().note.iloc[0]) == is_noted
    assert ("A class has under 20" in result.compare(*result.models).note) == is_noted
    assert result.summary("accuracy").note.iloc[0] == ""


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
def test_a_baseline_that_leave_one_out_makes_always_wrong(scoring):
    y = np.arange(60) % 2
    models = {"majority": DummyClassifier(), "skilled": Believes(beliefs(y, 1, seed=0))}
    table = run(models, y, cv="loo").summary(scoring)
    assert table.score["majority"] == 0 and "Worse than guessing" in table.note["majority"]
    assert table.note["skilled"] == ""
