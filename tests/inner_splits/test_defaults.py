"""A number or None as the cv of a part keeps groups whole and goes forward, at any depth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context, ensemble, multiclass, multioutput
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import TargetEncoder

import dcv
from tests.versions import needs_scikit_learn

ROWS = np.arange(144)
X = ROWS[:, None] + [0, 0.25]  # every column gives away the row
Y = np.random.default_rng(0).normal(size=144)
LABELS = ROWS // 12 % 2
GROUPS, TIME = ROWS % 12, np.random.default_rng(0).permutation(ROWS // 4)
BY = {"groups": {"groups": GROUPS}, "time": {"time": TIME}}
VALIDATED = []


class Recorder(RegressorMixin, BaseEstimator):
    """Notes the rows that it learnt from, with each set that it is scored on."""

    def fit(self, X, y, sample_weight=None):
        self.rows_, self.coef_ = np.asarray(X)[:, 0].astype(int), np.ones(np.shape(X)[1])
        return self

    def score(self, X, y, sample_weight=None):
        VALIDATED.append((self.rows_, np.asarray(X)[:, 0].astype(int)))
        return 0.0

    def predict(self, X):
        return np.asarray(X)[:, 0] % 2


class ClassRecorder(ClassifierMixin, BaseEstimator):
    """Notes the same whenever it is asked for a response."""

    score = Recorder.score

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return Recorder.fit(self, X, y)

    def predict_proba(self, X):
        self.score(X, None)
        chance = np.asarray(X)[:, :1] / 200
        return np.c_[1 - chance, chance]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Shuffling(RegressorMixin, BaseEstimator):
    """Stands for another library's wrapper, which fits one object twice, on rows of its choice."""

    def __init__(self, estimator, noise=0):
        self.estimator, self.noise = estimator, noise

    def fit(self, X, y):
        for rows in np.array_split(np.random.default_rng(0).permutation(len(y)), 2):
            self.estimator.fit(X[rows] + self.noise, y[rows] + self.noise)
        return self

    def predict(self, X):
        return self.estimator.predict(X)


SEARCH = ms.GridSearchCV(Recorder(), {}, cv=2)
CLASS_SEARCH = ms.GridSearchCV(ClassRecorder(), {}, cv=2)
SELECTOR = SequentialFeatureSelector(Recorder(), cv=2)
QUICK = {
    "search": SEARCH,
    "search in a search": ms.GridSearchCV(make_pipeline(SELECTOR, Recorder()), {}, cv=2),
    "calibrated search": CalibratedClassifierCV(CLASS_SEARCH, cv=2),
    "bagging": ensemble.BaggingRegressor(SEARCH, 2),
    "another library's": Shuffling(SEARCH),
}
SLOW = {
    "dcv's search": TransformedTargetRegressor(dcv.GridSearchCV(Recorder(), {}, cv=2)),
    "dcv's around": dcv.GridSearchCV(SEARCH, {}, cv=2),
    "dcv's stack": dcv.StackingRegressor([("a", SEARCH)], cv=2),
    "halving": ms.HalvingGridSearchCV(
        SEARCH, {"verbose": [0, 0]}, cv=2, factor=2, return_train_score=False
    ),
    "in a grid": ms.GridSearchCV(Pipeline([("a", lm.Ridge())]), {"a": [SEARCH]}, cv=2),
    "processes": ms.GridSearchCV(SEARCH, {}, cv=2, n_jobs=2),
    "elimination": RFECV(Recorder(), cv=2, scoring=Recorder.score),
    "columns": make_pipeline(make_column_transformer((SELECTOR, [0, 1])), lm.Ridge()),
    "voting": ensemble.VotingRegressor([("a", SEARCH)]),
    "some features": ensemble.BaggingRegressor(SEARCH, 2, max_features=1),
    "boosting": ensemble.AdaBoostRegressor(SEARCH, n_estimators=2),
    "threshold": ms.TunedThresholdClassifierCV(CLASS_SEARCH, cv=2, thresholds=2),
    "threshold on a share": ms.TunedThresholdClassifierCV(ClassRecorder(), cv=0.3, thresholds=2),
    "one against the rest": multiclass.OneVsRestClassifier(CLASS_SEARCH),
    "one against one": multiclass.OneVsOneClassifier(CLASS_SEARCH),
}
MODELS = QUICK | SLOW


def evaluate(model, X=X, y=None, **arguments):
    if y is None:
        y = LABELS if model.__sklearn_tags__().estimator_type == "classifier" else Y
    usual = {"cv": 2, "n_jobs": 1, "on_error": "raise", "random_state": 0}
    return dcv.evaluate(model, X, y, **usual | arguments)


def assert_kept_apart(by):
    assert VALIDATED
    for trained, tested in VALIDATED:
        if by == "groups":
            assert not np.isin(GROUPS[tested], GROUPS[trained]).any()
        else:
            assert TIME[trained].max() < TIME[tested].min()


@pytest.fixture(autouse=True)
def forget():
    VALIDATED.clear()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "by", "routing"),
    [
        pytest.param(name, by, routing, marks=[pytest.mark.slow] * (routing or name in SLOW))
        for name in MODELS
        for by, routing in [("groups", False), ("time", False), ("groups", True)]
        if not (routing and name == "boosting")  # scikit-learn cannot route through it
    ],
)
def test_no_inner_fit_sees_the_groups_or_the_time_that_it_is_validated_on(name, by, routing):
    with config_context(enable_metadata_routing=routing):
        evaluate(MODELS[name], **BY[by])
    assert_kept_apart(by)


@pytest.mark.parametrize("by", BY)
def test_nor_in_a_drop_in_a_stack_or_a_final_fit(by):
    dcv.cross_val_score(SEARCH, X, Y, cv=2, params={"sample_weight": ROWS + 1.0}, **BY[by])
    result = evaluate(SEARCH, **BY[by])
    for finish in (dcv.finalize, dcv.stack):
        before = len(VALIDATED)
        finish(result)
        assert len(VALIDATED) > before
    assert_kept_apart(by)


@pytest.mark.slow
def test_a_stack_of_scikit_learns_and_its_default_meta_model_keep_groups_whole():
    model = ensemble.StackingRegressor([("a", SEARCH)], cv=2)
    (fitted, _) = dcv.cross_validate(model, X, Y, cv=2, groups=GROUPS, return_estimator=True)[
        "estimator"
    ]
    assert_kept_apart("groups")
    assert fitted.final_estimator_.cv is None
    train = next(ms.GroupKFold(2).split(X, groups=GROUPS))[0]
    ridge = lm.RidgeCV(cv=list(ms.GroupKFold(5).split(train, groups=GROUPS[train])))
    ridge.set_params(scoring="neg_mean_squared_error").fit(X[train, :1] % 2, Y[train])
    assert_allclose(fitted.final_estimator_.best_score_, ridge.best_score_)


def test_routed_groups_reach_a_part_inside_a_splitter_that_takes_none():
    search = dcv.GridSearchCV(SEARCH, {}, cv=ms.PredefinedSplit(GROUPS % 2))
    with config_context(enable_metadata_routing=True):
        search.fit(X, Y, groups=GROUPS)
    assert_kept_apart("groups")


@pytest.mark.slow
def test_a_returned_model_is_scikit_learns_own():
    model = ensemble.VotingRegressor([("a", make_pipeline(lm.LassoCV(cv=2)))])
    fitted = dcv.finalize(evaluate(model, groups=GROUPS)).estimator_
    assert b"dcv" not in pickle.dumps(fitted)
    assert_allclose(fitted.fit(X, Y).predict(X), clone(model).fit(X, Y).predict(X))


@pytest.mark.slow
def test_a_ridge_is_tuned_by_group_and_takes_its_shortcut_only_without(X, y_real):
    groups, alphas = np.arange(60) % 4, np.logspace(-2, 2, 9)
    result = evaluate(lm.RidgeCV(alphas[::2]), X, y_real, cv="loo", groups=groups)
    for train, test in ms.LeaveOneGroupOut().split(X, groups=groups):
        inner = list(ms.LeaveOneGroupOut().split(train, groups=groups[train]))
        ridge = lm.RidgeCV(alphas[::2], cv=inner, scoring="neg_mean_squared_error")
        assert_allclose(result.oof()[test], ridge.fit(X[train], y_real[train]).predict(X[test]))
    assert "follow the groups" in result.work.note.iloc[0]
    alone = evaluate(lm.RidgeCV(alphas), X, y_real, cv="loo", groups=np.arange(60))
    assert "one decomposition" in alone.work.to_string()


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_store_tells_fits_apart_by_the_groups_inside(tmp_path):
    options = {"cv": ms.PredefinedSplit(GROUPS % 2), "store": tmp_path / "runs.dcv"}
    evaluate(SEARCH, groups=ROWS, **options)
    VALIDATED.clear()
    evaluate(SEARCH, groups=GROUPS, **options)
    assert_kept_apart("groups")


class Keeping(lm.Ridge):
    def fit(self, X, y):
        VALIDATED.append(X)
        return super().fit(X, np.arange(len(y)))


@needs_scikit_learn("1.9")
@pytest.mark.parametrize("y", [Y, LABELS, ROWS // 12 % 3], ids=["numbers", "two", "three"])
def test_a_target_encoder_is_cross_fitted_by_group(y):
    frame = pd.DataFrame({"a": ROWS % 5, "b": GROUPS}, index=ROWS[::-1]).astype(str)
    encoder = TargetEncoder(cv=3).set_output(transform="pandas")
    evaluate(make_pipeline(encoder, Keeping()), frame, y, groups=GROUPS)
    train = 143 - VALIDATED[0].index
    encoder.set_params(cv=list(ms.GroupKFold(3).split(train, groups=GROUPS[train])))
    pd.testing.assert_frame_equal(VALIDATED[0], encoder.fit_transform(frame.iloc[train], y[train]))


def test_a_target_encoder_encodes_each_row_by_earlier_ones():
    model = make_pipeline(TargetEncoder(cv=2, smooth=0.0), Keeping())
    evaluate(model, ROWS[:12, None] % 2, ROWS[:12] + 0.5, time=ROWS[:12], cv=[(range(6), [9])])
    assert_allclose(VALIDATED[0].ravel(), [1, 1, 0.5, 1.5, 1.5, 2.5])


@pytest.mark.slow
@needs_scikit_learn("1.7")
@pytest.mark.parametrize("by", BY)
def test_a_histogram_booster_stops_on_other_groups_or_later_rows(by):
    subjects = np.repeat(np.arange(120), 100)
    y = np.random.default_rng(0).normal(size=120)[subjects]
    X = np.random.default_rng(1).normal(size=(120, 2))[subjects]
    booster = ensemble.HistGradientBoostingRegressor(max_iter=40, random_state=0)
    split = [(range(11_000), range(11_000, 12_000))]
    (fitted,) = dcv.cross_validate(
        booster, X, y, cv=split, return_estimator=True, **{by: subjects}
    )["estimator"]
    assert fitted.n_iter_ < 20
    assert fitted.early_stopping == "auto"
    assert clone(booster).fit(X, y).n_iter_ == 40


def test_a_frozen_model_is_calibrated_as_it_is_without_time():
    model = CalibratedClassifierCV(FrozenEstimator(lm.LogisticRegression().fit(X, LABELS)))
    expected = ms.cross_val_score(model, X, LABELS, cv=ms.TimeSeriesSplit(2))
    assert_array_equal(dcv.cross_val_score(model, X, LABELS, cv=2, time=ROWS), expected)


@pytest.mark.parametrize(
    ("model", "by", "remedy"),
    [
        (ensemble.StackingRegressor([("a", Recorder())]), "time", "Use dcv.Stacking"),
        (multioutput.RegressorChain(Recorder(), cv=2), "time", "Pass cv=None"),
        (CalibratedClassifierCV(ClassRecorder(), ensemble=False), "time", "Pass ensemble=True"),
        (Shuffling(SEARCH, noise=0.1), "groups", "Shuffling changes the rows"),
    ],
)
def test_what_cannot_follow_is_refused_with_a_remedy(model, by, remedy):
    with pytest.raises(ValueError, match=remedy):
        evaluate(model, **BY[by])
    assert not VALIDATED


def test_so_is_a_part_after_a_resampler():
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)  # it lags behind scikit-learn
    sampler = imblearn.over_sampling.RandomOverSampler()
    with pytest.raises(ValueError, match="RandomOverSampler"):
        evaluate(imblearn.pipeline.make_pipeline(sampler, CLASS_SEARCH), **BY["groups"])
    assert not VALIDATED


SIX = np.repeat(np.arange(6), 8)
AGES = np.array([30.0, 0, 50, 10, 40, 20])[SIX]
NEAR_AGES = (AGES + Y[:48])[:, None]


def test_inner_folds_are_few_enough_for_r2():
    search = ms.GridSearchCV(lm.Ridge(), {"alpha": [1e6, 1]})
    result = dcv.evaluate(search, NEAR_AGES, AGES, groups=SIX, cv=3, n_jobs=1)
    assert result.chosen()["alpha"].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="different values of y in each of its test sets"):
        dcv.evaluate(search, NEAR_AGES, AGES, groups=SIX, cv=2, n_jobs=1)


def test_inner_folds_are_few_enough_for_a_calibration():
    model, labels = CalibratedClassifierCV(lm.RidgeClassifier()), np.where(AGES > 25, "old", "new")
    result = dcv.evaluate(model, NEAR_AGES, labels, groups=SIX, cv=3, n_jobs=1)
    assert result.summary().score.iloc[0] > 0.8


def test_forward_folds_without_an_auc_are_left_out():
    labels = (Y > 0) & (ROWS // 24 != 1)
    search = ms.GridSearchCV(lm.RidgeClassifier(), {}, scoring="roc_auc")
    found = dcv.cross_validate(search, Y[:, None], labels, time=ROWS, cv=2, return_estimator=True)
    assert found["estimator"][1].best_score_ > 0.9
