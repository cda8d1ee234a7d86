"""EarlyStopping equals the hand-written version, and validates only on training rows."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import dcv
from tests.versions import has_scikit_learn, needs_scikit_learn

LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=300, class_weight={"no": 2}, verbose=-1, n_jobs=1)


def by_lightgbm(X, y, weights, X_val, y_val, val_weights):
    return clone(LIGHTGBM).fit(
        X,
        y,
        sample_weight=weights,
        eval_X=X_val,
        eval_y=y_val == "yes",
        eval_sample_weight=[val_weights],
        callbacks=[lightgbm.early_stopping(5, verbose=False)],
    )


def by_xgboost(X, y, weights, X_val, y_val, val_weights):
    return XGBClassifier(n_estimators=300, early_stopping_rounds=5, n_jobs=1).fit(
        X,
        y == "yes",
        sample_weight=weights,
        eval_set=[(X_val, y_val == "yes")],
        sample_weight_eval_set=[val_weights],
        verbose=False,
    )


def by_histogram(X, y, weights, X_val, y_val, val_weights):
    booster = HistGradientBoostingClassifier(max_iter=300, early_stopping=True, n_iter_no_change=5)
    return booster.fit(X, y, weights, X_val=X_val, y_val=y_val, sample_weight_val=val_weights)


@pytest.mark.parametrize(
    ("booster", "by_hand"),
    [
        (LIGHTGBM, by_lightgbm),
        (XGBClassifier(n_estimators=300, n_jobs=1), by_xgboost),
        pytest.param(
            HistGradientBoostingClassifier(max_iter=300),
            by_histogram,
            marks=needs_scikit_learn("1.7"),
        ),
    ],
    ids=["lightgbm", "xgboost", "histogram"],
)
def test_equals_early_stopping_by_hand(booster, by_hand):
    X, codes = make_classification(300, flip_y=0.2, random_state=0)
    y, weights = np.array(["no", "yes"])[codes], np.linspace(1, 3, 300)
    fit, val = train_test_split(np.arange(300), test_size=0.1, stratify=y, random_state=0)
    scaled = StandardScaler().fit(X[fit]).transform(X)
    expected = by_hand(scaled[fit], y[fit], weights[fit], scaled[val], y[val], weights[val])
    model = dcv.EarlyStopping(make_pipeline(StandardScaler(), booster), patience=5, random_state=0)
    model.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(scaled))
    assert set(model.predict(X)) == {"no", "yes"}
    assert 0 < model.best_iteration_ < 100


class RowSpy(TransformerMixin, BaseEstimator):
    """Notes the rows that it learns from, and the first others that it transforms."""

    def fit_transform(self, X, y=None):
        self.learnt_ = X["row"].to_numpy()
        return X

    def transform(self, X):
        self.__dict__.setdefault("validated_", X["row"].to_numpy())
        return X

    fit = fit_transform


def rows_by_split(**arguments):
    def extract(fitted, X_test, y_test):
        spy = fitted.estimator_[0]
        return {"learnt": spy.learnt_, "validated": spy.validated_, "tested": X_test["row"]}

    X = pd.DataFrame({"row": np.arange(200)})
    booster = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1)
    model = dcv.EarlyStopping(make_pipeline(RowSpy(), booster))
    result = dcv.evaluate(model, X, np.sin(X.row), extract=extract, n_jobs=1, **arguments)
    assert result.failures.empty
    return result.extracted().itertuples(index=False)


def test_validation_rows_come_from_the_training_fold():
    for learnt, validated, tested in rows_by_split(cv=KFold(4)):
        assert sorted([*learnt, *validated, *tested]) == list(range(200))
        assert len(validated) == 15


def test_groups_are_held_out_whole():
    for learnt, validated, _ in rows_by_split(cv=4, groups=np.arange(200) % 20):
        assert not set(learnt % 20) & set(validated % 20)


def test_time_ordered_splits_validate_on_the_latest_rows():
    for learnt, validated, tested in rows_by_split(cv=TimeSeriesSplit(3)):
        assert learnt.max() < validated.min() <= validated.max() < tested.min()


def test_a_class_of_one_sample_does_not_stop_the_fit(X, y_binary):
    y_binary[0] = 7
    for seed in range(8):
        booster = XGBClassifier(n_estimators=2, n_jobs=1)
        model = dcv.EarlyStopping(booster, validation_fraction=0.5, random_state=seed)
        assert model.fit(X, y_binary).predict_proba(X).shape == (60, len(model.classes_))


@pytest.mark.skipif(has_scikit_learn("1.7"), reason="needs a scikit-learn before 1.7")
def test_an_old_histogram_booster_is_refused(X, y_real):
    with pytest.raises(TypeError, match="from scikit-learn 1.7 on"):
        dcv.EarlyStopping(HistGradientBoostingRegressor()).fit(X, y_real)


def test_a_search_belongs_outside(X, y_real):
    search = dcv.GridSearchCV(lightgbm.LGBMRegressor(), {"num_leaves": [4, 8]})
    with pytest.raises(TypeError, match="put EarlyStopping inside the search"):
        dcv.EarlyStopping(search).fit(X, y_real)


def test_refusals(X, y_real):
    with pytest.raises(TypeError, match=r"got Ridge\.$"):
        dcv.EarlyStopping(Ridge()).fit(X, y_real)
    with pytest.raises(ValueError, match="leave out eval_set"):
        dcv.EarlyStopping(lightgbm.LGBMRegressor()).fit(X, y_real, eval_set=[(X, y_real)])
