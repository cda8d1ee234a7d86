"""A number of folds means the same at every entry point."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, model_selection
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold
from sklearn.neighbors import KNeighborsClassifier

import dcv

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
