"""Intervals that are known to fall short say so, and others do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import RepeatedKFold

import dcv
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


def test_a_metric_of_ones_own_warns_only_if_it_compares_rows(y_real):
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv="loo")
    with warnings.catch_warnings(action="error"):
        result.pooled(make_scorer(lambda y, y_pred: np.abs(y - y_pred).max()))
    correlation = make_scorer(lambda y, y_pred: np.corrcoef(y, y_pred)[0, 1])
    with pytest.warns(UserWarning, match="different fits"):
        result.pooled(correlation)
    search = dcv.GridSearchCV(Ridge(), {}, cv="loo", scoring=dcv.pooled(correlation), n_jobs=1)
    with pytest.warns(UserWarning, match="different fits"):
        search.fit(y_real[:, None], y_real)


@pytest.mark.parametrize("n_splits", [1, 3])
def test_splits_that_train_on_their_test_rows(y_real, n_splits):
    cv = [(np.arange(60), np.arange(at, 60, 3)) for at in range(n_splits)]
    with pytest.warns(UserWarning, match="overlap"):
        result = run([Says(noisy(y_real, 1, seed)) for seed in (0, 1)], y_real, cv=cv)
    notes = [result.best().note, result.compare(*result.models).note, *result.summary().note]
    notes += [*result.summary_by(np.arange(60) // 30).note, " ".join(repr(result).split())]
    assert all("test rows that they trained on" in note for note in notes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize("scoring", ["f1", "precision", "recall_macro", "matthews_corrcoef"])
def test_a_class_that_is_never_predicted(scoring, cv):
    y = (np.arange(100) % 20 == 0).astype(int)
    result = run({"timid": Believes(0.4 * y), "bold": Believes(0.9 * y)}, y, cv=cv)
    notes = result.summary(scoring).note
    assert "never predicts the class 1" in notes["timid"] and "never" not in notes["bold"]
    assert "never" not in result.summary("roc_auc").note["timid"]


def test_a_label_that_is_never_predicted():
    y = pd.DataFrame({"common": np.arange(60) % 5 > 0, "rare": np.arange(60) % 5 == 1})
    result = run(DummyClassifier(), y.astype(int), cv=2)
    assert "never predicts the class 'rare'" in result.summary("recall_macro").note.item()
