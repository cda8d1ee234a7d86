"""A number of folds means the same at every entry point."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, model_selection
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import dcv
from dcv.core.dataset import Dataset
from dcv.core.splitting import folds_for

SUBJECTS = np.tile(np.arange(20), 3)
IDENTITIES = np.random.default_rng(0).normal(size=(20, 3))[SUBJECTS]
DIAGNOSES = SUBJECTS % 2
NEAREST = KNeighborsClassifier(1)

ENTRY_POINTS = {
    "score": lambda home, **how: home.cross_val_score(NEAREST, IDENTITIES, DIAGNOSES, **how),
    "predict": lambda home, **how: home.cross_val_predict(NEAREST, IDENTITIES, DIAGNOSES, **how),
    "curve": lambda home, **how: home.validation_curve(
        NEAREST, IDENTITIES, DIAGNOSES, param_name="p", param_range=[2], **how
    ),
    "search": lambda home, cv, **how: (
        home.GridSearchCV(NEAREST, {}, cv=cv).fit(IDENTITIES, DIAGNOSES, **how).best_score_
    ),
}


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.filterwarnings("error")
def test_groups_stay_whole(call):
    expected = call(model_selection, cv=StratifiedGroupKFold(2), groups=SUBJECTS)
    assert_allclose(call(dcv, cv=2, groups=SUBJECTS), expected)


def test_routed_groups_stay_whole_by_default():
    score = ENTRY_POINTS["score"]
    expected = score(model_selection, cv=StratifiedGroupKFold(5), groups=SUBJECTS)
    with config_context(enable_metadata_routing=True):
        assert_allclose(score(dcv, params={"groups": SUBJECTS}), expected)
    assert expected.mean() < 0.7


def test_groups_stay_whole_in_an_incremental_curve(X, y_real):
    arguments = SGDRegressor(random_state=0), X, y_real
    how = {"groups": SUBJECTS, "train_sizes": [1.0], "exploit_incremental_learning": True}
    expected = model_selection.learning_curve(*arguments, cv=GroupKFold(2), **how)
    assert_allclose(dcv.learning_curve(*arguments, cv=2, **how)[2], expected[2])


def test_a_splitter_that_ignores_groups_stands():
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        assert ENTRY_POINTS["score"](dcv, cv=KFold(3), groups=SUBJECTS).min() == 1


def test_few_groups_lower_the_default_and_refuse_a_number(X, y_real):
    groups = np.arange(60) % 3
    assert len(dcv.cross_val_score(Ridge(), X, y_real, groups=groups)) == 3
    with pytest.raises(ValueError, match="number of groups is 3"):
        dcv.cross_val_score(Ridge(), X, y_real, groups=groups, cv=4)


FEATURES, PROGRESSION = load_diabetes(return_X_y=True)
ORDER = np.argsort(PROGRESSION)
SORTED = FEATURES[ORDER], PROGRESSION[ORDER]
NOISE = np.random.default_rng(0).normal(size=442)


def test_a_sorted_target_is_spread_over_the_folds():
    ridge, interleaved = Ridge(0.1), model_selection.PredefinedSplit(np.arange(442) % 5)
    expected = model_selection.cross_val_score(ridge, *SORTED, cv=interleaved)
    assert expected.mean() == pytest.approx(0.48, abs=0.02)
    assert_allclose(dcv.cross_val_score(ridge, *SORTED), expected)
    result = pickle.loads(pickle.dumps(dcv.evaluate(ridge, *SORTED, n_jobs=1)))
    assert result.summary()["score"].item() == pytest.approx(expected.mean())
    assert dcv.learning_curve(ridge, *SORTED, train_sizes=[0.3])[2].mean() > 0.4
    assert dcv.cross_val_score(ridge, *SORTED, cv=KFold(5)).mean() < -10


def keeps_its_folds(y, X=FEATURES):
    return type(folds_for(5, Dataset.of(X, y, "regression"))) is KFold


@pytest.mark.parametrize(
    "y",
    [
        SORTED[1][::-1],
        PROGRESSION[np.argsort(PROGRESSION + 20 * NOISE)],
        np.where(np.arange(442) % 12, SORTED[1], PROGRESSION),
        np.r_[np.sort(PROGRESSION[:380]), PROGRESSION[380:]],
        np.c_[NOISE, SORTED[1]],
        np.arange(442) // 400,
    ],
    ids=["descending", "noisy", "strays", "appended", "second output", "two values"],
)
def test_nearly_sorted_targets_are_spread_too(y):
    assert not keeps_its_folds(y)


DAYS = np.arange(442)
TREND, WALK = 2 * DAYS + 40 * NOISE, np.cumsum(NOISE + 1.5)


@pytest.mark.parametrize(
    ("y", "clock"),
    [
        (TREND, DAYS),
        (TREND, np.r_[np.nan, TREND[:-1]]),
        (TREND, np.sin(DAYS / 30)),
        (WALK, np.r_[np.nan, WALK[:-1]]),
        (WALK, pd.date_range("2020", periods=442)),
        (WALK, pd.date_range("2020", periods=442).strftime("%Y-%m-%d")),
    ],
    ids=["counter", "noisy lag", "season", "lag", "date", "date as text"],
)
def test_a_trend_is_not_interleaved_if_a_feature_tells_the_time(y, clock):
    assert not keeps_its_folds(y)
    assert keeps_its_folds(y, pd.DataFrame(FEATURES).assign(clock=clock))


def test_a_trend_gets_scikit_learns_scores():
    data = KNeighborsRegressor(), DAYS[:, None], TREND
    assert_allclose(dcv.cross_val_score(*data), model_selection.cross_val_score(*data))


@pytest.mark.filterwarnings("error")
def test_other_targets_keep_their_folds():
    drifting, by_subject = np.cumsum(NOISE + 0.2), np.repeat(NOISE[:13], 34)
    for y in (PROGRESSION, drifting, by_subject, np.arange(442) % 20, np.ones(442)):
        assert keeps_its_folds(y)
    assert keeps_its_folds(SORTED[1], pd.DataFrame(FEATURES, pd.date_range("2020", periods=442)))
