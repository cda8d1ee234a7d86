"""Failed fits, and arguments that are refused before any fit."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupShuffleSplit, KFold, ShuffleSplit

import dcv
from dcv.evaluation import running
from tests.learners import Mean, numbered_rows


def test_a_failed_fit_is_recorded_and_the_rest_finish(place):
    models = {"fragile": Mean(fail_without=3), "sound": Mean()}
    with pytest.warns(FitFailedWarning, match="1 fit failed out of a total of 20") as caught:
        result = dcv.evaluate(models, *numbered_rows(10), cv="loo", **place)
    assert len(caught) == 1
    (failure,) = result.failures.itertuples()
    assert (failure.model, failure.split, failure.kind) == ("fragile", 3, "error")
    assert "learners.py" in failure.traceback
    assert np.flatnonzero(np.isnan(result.oof("fragile"))).tolist() == [3]
    assert result.work.failed.tolist() == [1, 0]


def test_raising_gives_the_original_exception(place):
    with pytest.raises(ArithmeticError, match="(?s)no row 3.*'mean' on split 1"):
        dcv.evaluate(Mean(fail_without=3), *numbered_rows(10), on_error="raise", **place)


def test_kept_models_that_will_not_fit_in_memory_are_warned_of_once(monkeypatch):
    monkeypatch.setattr(running, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(running, "available_memory", lambda: 1)
    with pytest.warns(UserWarning, match="will need about .* more for the fitted") as caught:
        dcv.evaluate([Ridge(), Ridge()], *numbered_rows(10), keep_models=True, n_jobs=1)
    assert len(caught) == 1


def test_if_every_fit_fails_the_cause_is_raised():
    with pytest.raises(ValueError, match="(?s)All the 5 fits failed.*no row -1") as raised:
        dcv.evaluate(Mean(fail_without=-1), *numbered_rows(10), n_jobs=1)
    assert isinstance(raised.value.__cause__, ArithmeticError)


def test_errors_that_differ_only_in_their_seeds_are_one_cause(X, y_real):
    search = dcv.GridSearchCV(Ridge(), {"alhpa": [1, 2]})
    with pytest.raises(ValueError, match="5 splits: ValueError: Invalid parameter") as raised:
        dcv.evaluate(search, X, y_real, n_jobs=1)
    assert str(raised.value).count("alhpa") == 1


def test_a_failed_score_keeps_the_predictions(X, y_real):
    with pytest.warns(UserWarning, match="Scoring failed 5 times"):
        result = dcv.evaluate(Ridge(), X, y_real, scoring=["r2", "neg_log_loss"], n_jobs=1)
    assert result.scores().isna().sum().tolist() == [0, 5]


ROWS = np.arange(60)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": Ridge}, "is a class"),
        ({"models": []}, "models is empty"),
        ({"models": [Ridge(), LogisticRegression()]}, "Evaluate them separately"),
        ({"models": LogisticRegression()}, "y is continuous"),
        ({"y": None}, "y is missing"),
        ({"y": np.where(ROWS < 2, np.nan, 1.0)}, "2 missing values"),
        ({"y": ROWS[:59]}, "inconsistent numbers of samples"),
        ({"cv": "leave-one-out"}, '"loo"'),
        ({"cv": KFold}, "pass an instance"),
        ({"cv": iter([])}, "used only once"),
        ({"cv": [(ROWS[:30], ROWS[30:] + 1)]}, "row 60, out of range"),
        ({"cv": [(ROWS, ROWS[:0])]}, "test set of split 0 is empty"),
        ({"scoring": "acuracy"}, "did you mean 'accuracy'"),
        ({"scoring": r2_score}, "make_scorer"),
        ({"score_weights": -ROWS}, "not negative"),
        ({"model_params": {"rigde": {}}}, "did you mean 'ridge'"),
        ({"response_methods": "predict_prob"}, "did you mean 'predict_proba'"),
        ({"X_new": np.zeros((2, 9))}, "same columns"),
        ({"on_error": "ignore"}, "Unknown on_error"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"timeout": -1}, "positive number"),
    ],
)
def test_bad_arguments_name_the_remedy(arguments, message, X, y_real):
    with pytest.raises((TypeError, ValueError), match=message):
        dcv.evaluate(**{"models": Ridge(), "X": X, "y": y_real, **arguments})


def test_overlapping_train_and_test_rows_warn(X, y_real):
    with pytest.warns(UserWarning, match="overlap in 1 split"):
        dcv.evaluate(Ridge(), X, y_real, cv=[(ROWS[:40], ROWS[30:])], n_jobs=1)


@pytest.mark.slow
def test_neither_importing_nor_a_bad_argument_loads_dask():
    script = """
import sys, dcv
assert "sklearn" not in sys.modules
from sklearn.linear_model import Ridge
try:
    dcv.evaluate(Ridge(), [[1], [2]], [1, 2], cv=5)
except ValueError:
    print("distributed" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout == "False\n"


@pytest.mark.parametrize(
    ("labels", "scoring", "message"),
    [
        (["ill", "well"], "recall", r"make_scorer\(recall_score, pos_label='ill'\)"),
        (["ill", "well", "Well"], "roc_auc", "'Well', 'ill', 'well'. Correct any stray label"),
    ],
)
def test_a_metric_that_cannot_score_these_labels_is_refused(X, labels, scoring, message):
    y = np.resize(labels, len(X))
    with pytest.raises(ValueError, match=message):
        dcv.evaluate(LogisticRegression(), X, y, scoring=scoring)
    with pytest.raises(ValueError, match=message):
        dcv.evaluate(LogisticRegression(), X, y, n_jobs=1).summary(scoring)


def test_a_missing_group_is_refused(X, y_binary):
    with pytest.raises(ValueError, match="groups has 1 missing value"):
        dcv.evaluate(LogisticRegression(), X, y_binary, groups=[np.nan, *range(59)])


@pytest.mark.filterwarnings("ignore:The groups parameter")
@pytest.mark.parametrize(
    ("cv", "is_cut"),
    [(3, False), (KFold(3), True), (ShuffleSplit(), True), (GroupShuffleSplit(), False)],
)
def test_splits_that_cut_groups_are_noted(X, y_binary, cv, is_cut):
    groups = np.arange(60) % 12
    result = dcv.evaluate(LogisticRegression(), X, y_binary, cv=cv, groups=groups, n_jobs=1)
    assert ("rows of one group in both" in result.summary()["note"].item()) == is_cut


@pytest.mark.slow
def test_a_small_job_imports_only_what_it_needs():
    script = """
import gc, sys, dcv
from sklearn.svm import SVC
dcv.evaluate(SVC(), [[0], [1]] * 10, [0, 1] * 10)
print(gc.isenabled(), {"distributed", "sklearn.ensemble", "sklearn.neighbors"} & set(sys.modules))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout == "True set()\n"
