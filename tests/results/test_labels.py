"""Scores per unit and by label, against pandas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, TimeSeriesSplit

from dcv.results import summary
from tests.results.runs import Believes, Says, beliefs, noisy, run

SUBJECTS = np.random.default_rng(0).permutation([f"s{at % 14:02}" for at in range(60)])
NUMBERS = np.array([int(subject[1:]) for subject in SUBJECTS])
DIAGNOSES = np.where(NUMBERS % 2, "well", "ill")
SITES = pd.Series(np.where(NUMBERS < 6, "north", "south"), name="site")
MAE = "neg_mean_absolute_error"


def by_subject(values):
    return pd.Series(values).groupby(SUBJECTS).mean()


@pytest.mark.parametrize("cv", ["loo", 3])
def test_probabilities_are_averaged_within_a_subject(cv):
    said = beliefs(DIAGNOSES == "well", 0.3, seed=0)
    subjects = run(Believes(said), DIAGNOSES, cv=cv, groups=SUBJECTS).per_unit()
    means, is_well = by_subject(said), by_subject(DIAGNOSES == "well")
    pd.testing.assert_series_equal(
        subjects.oof(method="predict_proba")["well"], means, check_names=False
    )
    assert subjects.pooled().accuracy.item() == pytest.approx(accuracy_score(is_well, means > 0.5))
    row = subjects.summary().iloc[0]
    assert row.low < row.score < row.high


def test_a_model_with_its_own_threshold_votes():
    said = np.linspace(0.55, 0.95, 60)
    subjects = run(Believes(said, 0.75), DIAGNOSES, cv="loo", groups=SUBJECTS).per_unit()
    assert list(subjects.oof() == "well") == list(by_subject(said > 0.75) > 0.5)


def test_units_in_regression_with_weights(y_real):
    said, weights = noisy(y_real, 1, seed=0), np.linspace(1, 5, 60)
    result = run(Says(said), y_real, cv="loo", groups=SUBJECTS, score_weights=weights)
    expected = r2_score(by_subject(y_real), by_subject(said), sample_weight=by_subject(weights))
    assert result.per_unit().summary().score.item() == pytest.approx(expected)


def test_subjects_within_left_out_sites(y_real):
    said = noisy(y_real, 1, seed=0)
    subjects = run(Says(said), y_real, cv="loo", groups=SITES).per_unit(SUBJECTS)
    errors = (by_subject(said) - by_subject(y_real)).abs()
    table = subjects.summary_by(scoring=MAE).loc["says"]
    assert_allclose(-table.score, [errors[:6].mean(), errors[6:].mean()])
    assert list(table.samples) == [6, 8]


def test_units_tested_repeatedly_or_never(y_real):
    said, cv = noisy(y_real, 1, seed=0), GroupShuffleSplit(3, test_size=5, random_state=0)
    subjects = run(Says(said), y_real, cv=cv, groups=SUBJECTS).per_unit()
    assert set(subjects.test_counts) >= {0, 2}
    assert_allclose(subjects.oof(), by_subject(said).where(subjects.test_counts > 0))


def test_units_in_time_stay_in_time(y_real):
    days = np.arange(12)[::-1].repeat(5)
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv=TimeSeriesSplit(3)).per_unit(days)
    assert "time-ordered" in result.summary(MAE).note.item()


def test_a_failed_subject_stays_missing(y_real):
    with pytest.warns(FitFailedWarning):
        result = run(Says(y_real + 1, needs=0), y_real, cv="loo", groups=SUBJECTS)
    oof = result.per_unit().oof()
    assert list(oof.index[oof.isna()]) == [SUBJECTS[0]]
    assert result.per_unit().summary().failed.item() == 1
    assert "No prediction for" in result.summary_by().note["says", SUBJECTS[0]]


def test_units_that_cannot_be_averaged_are_refused(y_real, y_binary):
    with pytest.raises(ValueError, match="only some rows of a unit.*groups="):
        run(Says(y_real), y_real).per_unit(SUBJECTS)
    with pytest.raises(ValueError, match="Unit 's.*different classes"):
        run(Believes(y_binary * 1.0), y_binary, groups=SUBJECTS).per_unit()


def test_scores_by_site_count_subjects_as_the_units(y_real):
    said = noisy(y_real, 1, seed=0)
    result = run({"a": Says(said), "b": Says(-said)}, y_real, cv="loo", groups=SUBJECTS)
    table = result.summary_by(SITES, MAE)
    assert table.index.names == ["model", "site"]
    for site in ("north", "south"):
        row, here = table.loc["a", site], site == SITES
        assert row.score == pytest.approx(-mean_absolute_error(y_real[here], said[here]))
        assert row.low < row.score < row.high and row.samples == here.sum()
        assert row.method.endswith("by group")


def test_a_score_within_one_subject_says_what_it_assumes(y_real):
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv="loo", groups=SUBJECTS)
    table = result.summary_by(scoring=MAE)
    assert len(table) == 14 and (table.low < table.high).all()
    assert table.note.str.contains("takes as independent").all()


def test_a_label_on_which_the_metric_is_undefined(y_binary, y_real):
    said, labels = beliefs(y_binary, 0.5, seed=0), (y_binary == 1) & (np.arange(60) < 20)
    table = run(Believes(said), y_binary).summary_by(labels, "roc_auc").loc["believes"]
    assert table.score[False] == pytest.approx(roc_auc_score(y_binary[~labels], said[~labels]))
    assert np.isnan(table.score[True]) and "cannot be computed" in table.note[True]
    assert run(Says(y_real), y_binary * 1.0).summary_by(y_binary).score.isna().all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "no groups"),
        ("site", "each of the 60 samples; got 'site'"),
        ([1, 2], r"got shape \(2,\)"),
        ([None, "a"] * 30, "30 missing values"),
        ([np.nan, "a"] * 30, "30 missing values"),
    ],
)
def test_bad_labels(y_real, labels, message):
    with pytest.raises(ValueError, match=message):
        run(Says(y_real), y_real).summary_by(labels)


def test_labels_in_another_order_are_refused(y_real):
    with pytest.raises(ValueError, match="different orders"):
        run(Says(y_real + 1), pd.Series(y_real)).summary_by(SITES[::-1])


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_squared_error"])
def test_a_label_costs_nothing_in_proportion_to_the_other_rows(scoring, monkeypatch):
    n, peaks, score_label = 200_000, [], summary._row_of_label

    def measured(*arguments):
        row = score_label(*arguments)
        now, peak = tracemalloc.get_traced_memory()
        peaks.append(peak - now)
        tracemalloc.reset_peak()
        return row

    y = noisy(np.zeros(n), 1, seed=0)
    cv = [(np.arange(n - 12), np.arange(n - 12, n))]
    result = run(Says(y + 1), y, cv=cv, groups=np.arange(n) // 2)
    monkeypatch.setattr(summary, "_row_of_label", measured)
    tracemalloc.start()
    try:
        result.summary_by(np.arange(n) // 4, scoring)
    finally:
        tracemalloc.stop()
    assert len(peaks) == 3 and max(peaks[1:]) < 2 * n  # an index of the rows would take 8n bytes
