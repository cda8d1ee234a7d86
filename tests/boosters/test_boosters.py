"""What each boosting library needs: its per-row arguments, its rounds and its threads."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import dcv
from dcv.boosters.threads import thread_budget
from dcv.fitting.cloning import SeededCloner
from tests.versions import needs_scikit_learn

QUIET = {"verbose": -1, "n_jobs": 1}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "depth": 2}
X, CODES = make_classification(300, 5, flip_y=0.3, weights=[0.7], random_state=0)
LABELS = np.array(["no", "yes"])[CODES]
FIT, VAL = train_test_split(np.arange(300), test_size=0.3, stratify=CODES, random_state=0)


def stopping(estimator, **settings):
    usual = {"patience": 5, "validation_fraction": 0.3, "random_state": 0}
    return dcv.EarlyStopping(estimator, **usual | settings)


def lightgbm_with_offset(X, y, offset, X_val, y_val, val_offset):
    return (
        OFFSETS["init_score"][0]()
        .fit(
            X,
            y,
            init_score=offset,
            eval_X=X_val,
            eval_y=y_val,
            eval_init_score=[val_offset],
            callbacks=[lightgbm.early_stopping(5, verbose=False)],
        )
        .best_iteration_
    )


def xgboost_with_offset(X, y, offset, X_val, y_val, val_offset):
    model = OFFSETS["base_margin"][0]().set_params(early_stopping_rounds=5)
    validation = {"eval_set": [(X_val, y_val)], "base_margin_eval_set": [val_offset]}
    return model.fit(X, y, base_margin=offset, verbose=False, **validation).best_iteration + 1


def catboost_with_offset(X, y, offset, X_val, y_val, val_offset):
    pool = Pool(X_val, y_val, baseline=val_offset)
    model = OFFSETS["baseline"][0]()
    return model.fit(X, y, baseline=offset, eval_set=pool, early_stopping_rounds=5).tree_count_


OFFSETS = {
    "init_score": (lambda: LGBMRegressor(objective="poisson", **QUIET), lightgbm_with_offset),
    "base_margin": (lambda: XGBRegressor(objective="count:poisson", n_jobs=1), xgboost_with_offset),
    "baseline": (
        lambda: CatBoostRegressor(60, loss_function="Poisson", **CAT),
        catboost_with_offset,
    ),
}


class Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize("name", OFFSETS)
def test_an_offset_has_its_validation_part(name):
    rng = np.random.default_rng(0)
    offset = rng.uniform(-4, -1, 300) + 2 * (X[:, 0] < 0)
    y = rng.poisson(np.exp(offset + 2 + (X[:, 0] > 0)))
    fit, val = train_test_split(np.arange(300), test_size=0.3, random_state=0)
    build, by_hand = OFFSETS[name]
    expected = by_hand(X[fit], y[fit], offset[fit], X[val], y[val], offset[val])
    assert expected != by_hand(X[fit], y[fit], offset[fit], X[val], y[val], 0 * offset[val])
    assert stopping(build()).fit(X, y, **{name: offset}).best_iteration_ == expected
    pipeline = make_pipeline(Stateless(), build())
    named = {f"{pipeline.steps[-1][0]}__{name}": offset}
    assert stopping(pipeline).fit(X, y, **named).best_iteration_ == expected


@pytest.mark.parametrize(
    ("ranker", "queries"),
    [
        (XGBRanker(n_estimators=9, n_jobs=1), {"qid": np.arange(300) // 10}),
        (LGBMRanker(n_estimators=9, **QUIET), {"group": [10] * 30}),
    ],
)
def test_a_rankers_queries_stay_whole(ranker, queries):
    class Spy(Stateless):
        def fit(self, X, y=None):
            self.rows_ = X[:, -1].astype(int)
            return self

    numbered = np.c_[X, np.arange(300)]
    model = stopping(make_pipeline(Spy(), ranker)).fit(numbered, CODES, **queries)
    assert set(np.bincount(model.estimator_[0].rows_ // 10)) == {0, 10}


def test_resampling_leaves_the_validation_rows_alone():
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)  # it lags behind scikit-learn
    booster = CatBoostClassifier(60, 0.3, **CAT)
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    expected = clone(booster).fit(
        *clone(sampler).fit_resample(X[FIT], LABELS[FIT]),
        eval_set=(X[VAL], LABELS[VAL]),
        early_stopping_rounds=5,
    )
    model = stopping(imblearn.pipeline.make_pipeline(Stateless(), sampler, booster)).fit(X, LABELS)
    assert model.best_iteration_ == expected.tree_count_ < 55
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="sample_weight cannot follow the rows"):
        model.fit(X, LABELS, sample_weight=np.ones(300))


WITH_ROUNDS = [
    pytest.param(lambda n: LGBMClassifier(n_estimators=n, **QUIET), id="lightgbm"),
    pytest.param(lambda n: XGBClassifier(n_estimators=n, max_depth=2, n_jobs=1), id="xgboost"),
    pytest.param(lambda n: CatBoostClassifier(n, 0.3, **CAT), id="catboost"),
    pytest.param(
        lambda n: HistGradientBoostingClassifier(max_iter=n, early_stopping=False),
        id="histogram",
        marks=needs_scikit_learn("1.7"),
    ),
]


@pytest.mark.parametrize("build", WITH_ROUNDS)
def test_it_stops_on_a_metric_and_refits_at_that_round(build):
    model = stopping(build(8), scoring="roc_auc", patience=8, refit=True).fit(X, LABELS)
    curve = [
        roc_auc_score(CODES[VAL], build(n).fit(X[FIT], CODES[FIT]).predict_proba(X[VAL])[:, 1])
        for n in range(1, 9)
    ]
    assert model.best_iteration_ == np.argmax(curve) + 1
    expected = build(model.best_iteration_).fit(X, CODES).predict_proba(X)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


def test_patience_replaces_a_boosters_own():
    plain, own = LGBMClassifier(**QUIET), LGBMClassifier(early_stopping_rounds=1, **QUIET)
    fitted = [stopping(each, patience=9).fit(X, LABELS).estimator_ for each in (plain, own)]
    assert fitted[0].evals_result_ == fitted[1].evals_result_
    assert stopping(own, refit=True).fit(X, LABELS).predict(X).shape == (300,)


@pytest.mark.parametrize(
    "booster",
    [
        LGBMClassifier(boosting_type="dart"),
        LGBMClassifier(boost="dart"),
        XGBClassifier(booster="dart"),
    ],
)
def test_dart_is_refused(booster):
    with pytest.raises(ValueError, match="dart booster cannot stop early"):
        stopping(booster).fit(X, LABELS)


def test_xgboost_on_booleans_is_handed_back_as_it_is():
    booster, y = XGBClassifier(n_estimators=2, n_jobs=1), CODES.astype(bool)
    search = dcv.GridSearchCV(booster, {"max_depth": [1]}, cv=2).fit(X, y)
    assert type(search.best_estimator_) is XGBClassifier
    predicted = dcv.evaluate(booster, X, y, cv=2, n_jobs=1).oof()
    assert predicted.dtype == bool
    assert_array_equal(predicted, dcv.cross_val_predict(booster, X, CODES, cv=2))


@pytest.mark.parametrize(
    ("booster", "name", "in_fit"),
    [
        (LGBMRegressor(n_estimators=1, verbose=-1), "n_jobs", 3),
        (LGBMRegressor(n_estimators=1, verbose=-1, num_threads=-1), "num_threads", 3),
        (LGBMRegressor(n_estimators=1, verbose=-1, nthreads=0, n_jobs=1), "nthreads", 3),
        (LGBMRegressor(n_estimators=1, verbose=-1, num_thread=2), "num_thread", 2),
        (XGBRegressor(n_estimators=1, nthread=-1), "nthread", 3),
        (CatBoostRegressor(1, **CAT | {"thread_count": -1}), "thread_count", 3),
        (CatBoostRegressor(1, **CAT | {"thread_count": None}), "thread_count", 3),
        (CatBoostRegressor(1, **CAT), "thread_count", 1),
    ],
)
def test_a_booster_that_would_take_every_core_keeps_to_the_budget(booster, name, in_fit):
    cloner, token = SeededCloner(make_pipeline(booster)), thread_budget.set(3)
    try:
        fresh = cloner.fresh(0, 0)
    finally:
        thread_budget.reset(token)
    assert fresh[0].get_params()[name] == in_fit
    cloner.release(fresh.fit(X, CODES))
    assert fresh[0].get_params().get(name) == booster.get_params().get(name)


class Validating(DummyClassifier):
    def fit(self, X, y, **validation):
        return super().fit(X, y)


@pytest.mark.parametrize(
    "params",
    [
        {"eval_set": [(X, CODES)]},
        {"eval_set": (2 * X, list(CODES))},
        {"eval_set": [(X + 1, 1 - CODES), (pd.DataFrame(X[VAL]), CODES[VAL])]},
        {"eval_set": Pool(X, CODES)},
        {"eval_X": (X[VAL],), "eval_y": (CODES[VAL],)},
        {"X_val": X, "y_val": CODES},
        {"eval_set": [(np.r_[X[:15], X[:60] + 1], CODES[:75])]},
    ],
)
def test_validation_on_rows_of_the_data_is_refused(params):
    named = {f"validating__{name}": value for name, value in params.items()}
    with pytest.raises(ValueError, match=r"holds rows of X.*EarlyStopping"):
        dcv.evaluate([make_pipeline(Validating())] * 2, X, CODES, params=named, n_jobs=1)
    with pytest.raises(ValueError, match="holds rows of X"):
        dcv.GridSearchCV(Validating(), {}, cv=2).fit(X, CODES, **params)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", [X, X > 0, csr_array(X), pd.DataFrame(X).astype(str)])
def test_validation_rows_of_their_own_are_taken(features):
    params = {"eval_set": [(features[200:], CODES[200:])]}
    dcv.cross_val_score(Validating(), features[:200], CODES[:200], params=params)
    dcv.cross_val_score(
        Validating(), features, CODES, cv=[(range(99), range(99, 200))], params=params
    )
