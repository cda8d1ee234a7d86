"""Checks what dcv takes each boosting library to do against that library's own predictions."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor, Pool
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import make_scorer, mean_squared_error, ndcg_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier, XGBRanker, XGBRegressor

import dcv
from tests.versions import needs_scikit_learn

slow = pytest.mark.slow
QUIET = {"verbose": -1, "n_jobs": 1}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "depth": 2}
MSE = "neg_mean_squared_error"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 5))
Y = X[:, 0] + RNG.normal(size=300)
LABELS = np.where(X[:, 0] + 0.2 * RNG.normal(size=300) > 0, "yes", "no")
OFFSET = np.log(RNG.uniform(1, 50, 300))
COUNTS = RNG.poisson(np.exp(OFFSET + 0.5 * X[:, 0] - 1))
FIT, VAL = np.arange(240), np.arange(240, 300)


def stop(booster, **settings):
    return dcv.EarlyStopping(booster, hold_out="time", validation_fraction=0.2, **settings)


def best_round(scores, patience):
    best = 0
    for at, score in enumerate(scores):
        best = at if score > scores[best] else best
        if at - best >= patience:
            break
    return best + 1


# Rounds without a tree


@pytest.mark.parametrize(
    "sampling",
    [
        {"subsample": 0.5, "subsample_freq": 1},
        pytest.param({"colsample_bytree": 0.2}, marks=slow),
        pytest.param({"extra_trees": True}, marks=slow),
        {},
    ],
)
def test_lightgbm_rounds_without_a_split_still_count(sampling):
    booster = LGBMRegressor(min_split_gain=5, **sampling, **QUIET)
    assert clone(booster).fit(X, Y).booster_.current_iteration() < 100
    models = dcv.grid(booster, {"n_estimators": [10, 25, 50, 100]})
    result = dcv.evaluate(models, X, Y, cv=3, n_jobs=1)
    for name, model in models.items():
        expected = [clone(model).fit(X[a], Y[a]).predict(X[b]) for a, b in KFold(3).split(X)]
        assert_allclose(result.oof(name), np.concatenate(expected))
    assert (result.work["shortcut"].sum() > 0) == (not sampling)


# Classes in another order


@pytest.mark.parametrize("scoring", [None, "roc_auc", pytest.param("accuracy", marks=slow)])
def test_early_stopping_sorts_catboosts_classes(scoring):
    booster = CatBoostClassifier(20, class_names=("yes", "no"), **CAT)
    model = stop(booster, scoring=scoring).fit(X, LABELS)
    assert list(model.classes_) == ["no", "yes"]
    assert_array_equal(model.predict_proba(X), model.estimator_.predict_proba(X)[:, ::-1])
    assert roc_auc_score(LABELS, model.predict_proba(X)[:, 1]) > 0.95
    if scoring == "roc_auc":
        stages = booster.fit(X[FIT], LABELS[FIT]).staged_predict_proba(X[VAL])
        scores = [roc_auc_score(LABELS[VAL], proba[:, 0]) for proba in stages]
        assert model.best_iteration_ == best_round(scores, 20) > 1


@slow
def test_a_search_of_rounds_follows_catboosts_classes():
    booster = CatBoostClassifier(9, 0.3, class_names=("yes", "no"), **CAT)
    for model, grid in (
        (booster, {"iterations": [5, 9]}),
        (dcv.EarlyStopping(booster), {"patience": [9]}),
    ):
        search = dcv.GridSearchCV(model, grid, scoring="roc_auc", cv=2, n_jobs=1).fit(X, LABELS)
        assert min(*search.cv_results_["mean_test_score"], search.score(X, LABELS)) > 0.9


@slow
def test_a_class_name_that_no_row_has():
    names = {"class_names": ("yes", "maybe", "no"), "loss_function": "MultiClass"}
    model = stop(CatBoostClassifier(9, **names, **CAT), scoring="accuracy").fit(X, LABELS)
    assert list(model.classes_) == ["no", "yes"]
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X).ravel())


# Offsets

WITH_OFFSET = {
    "base_margin": (
        XGBRegressor(objective="count:poisson", n_estimators=9, max_depth=2, n_jobs=1),
        lambda model, X, offset: model.predict(X, base_margin=offset),
    ),
    "init_score": (
        LGBMRegressor(objective="poisson", n_estimators=9, **QUIET),
        lambda model, X, offset: np.exp(model.predict(X, raw_score=True) + offset),
    ),
    "baseline": (
        CatBoostRegressor(9, 0.1, loss_function="Poisson", **CAT),
        lambda model, X, offset: model.predict(Pool(X, baseline=offset)),
    ),
}


def with_offset_by_hand(name):
    booster, predict = WITH_OFFSET[name]
    for a, b in KFold(2).split(X):
        yield predict(clone(booster).fit(X[a], COUNTS[a], **{name: OFFSET[a]}), X[b], OFFSET[b])


@pytest.mark.parametrize("name", WITH_OFFSET)
def test_predictions_include_the_offset(name):
    booster = WITH_OFFSET[name][0]
    result = dcv.evaluate(booster, X, COUNTS, cv=2, params={name: OFFSET}, n_jobs=1)
    assert_allclose(result.oof(), np.concatenate([*with_offset_by_hand(name)]), rtol=1e-6)
    for use in dcv.finalize, dcv.stack:
        with pytest.raises(ValueError, match=f"offset {name}, and a final model"):
            use(result)


@slow
@pytest.mark.parametrize("name", WITH_OFFSET)
def test_an_offset_passes_through_wrappers(name):
    booster, predict = WITH_OFFSET[name]
    expected = np.concatenate([*with_offset_by_hand(name)])
    piped = make_pipeline(FunctionTransformer(), booster)
    key, options = f"{piped.steps[-1][0]}__{name}", {"cv": 2, "n_jobs": 1}
    search = dcv.GridSearchCV(piped, {"functiontransformer__validate": [False]}, **options)
    models = {"a": piped, "b": clone(piped), "search": search}
    result = dcv.evaluate(models, X, COUNTS, params={key: OFFSET}, **options)
    assert result.work.note["a"]
    for model in models:
        assert_allclose(result.oof(model), expected, rtol=1e-6)
    found = dcv.cross_val_predict(booster, X, COUNTS, params={name: OFFSET}, **options)
    assert_allclose(found, expected, rtol=1e-6)

    result = dcv.evaluate(
        stop(piped), X, COUNTS, params={name: OFFSET}, keep_models=True, cv=[(FIT, VAL)], n_jobs=1
    )
    stopped = stop(booster).fit(X[FIT], COUNTS[FIT], **{name: OFFSET[FIT]})
    expected = predict(stopped.estimator_, X[VAL], OFFSET[VAL])
    assert_allclose(stopped.predict(X[VAL], **{name: OFFSET[VAL]}), expected, rtol=1e-6)
    assert result.scores().iloc[0, 0] == pytest.approx(
        1 - mean_squared_error(COUNTS[VAL], expected) / COUNTS[VAL].var()
    )


@slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("name", "booster", "raw"),
    [
        ("init_score", LGBMClassifier(n_estimators=3, **QUIET), {"raw_score": True}),
        ("baseline", CatBoostClassifier(3, **CAT), {"prediction_type": "RawFormulaVal"}),
        ("base_margin", XGBClassifier(n_estimators=3, n_jobs=1), {"output_margin": True}),
    ],
)
def test_a_classifiers_offset(name, booster, raw, n_classes):
    codes, classes = np.arange(300) % n_classes, np.array(["a", "b", "c"])
    offset = 3 * (X[:, 1] if n_classes == 2 else X[:, 1:4])
    fitted = clone(booster).fit(X[FIT], codes[FIT], **{name: offset[FIT]})
    zero = {name: 0 * offset[VAL]} if name == "base_margin" else {}
    margin = fitted.predict(X[VAL], **raw, **zero) + offset[VAL]
    expected = np.c_[expit(-margin), expit(margin)] if n_classes == 2 else softmax(margin, axis=1)
    result = dcv.evaluate(
        booster, X, classes[codes], cv=[(FIT, VAL)], params={name: offset}, n_jobs=1
    )
    assert_allclose(np.asarray(result.oof(method="predict_proba"))[-60:], expected, atol=1e-5)
    assert result.scores().iloc[0, 0] == np.mean(expected.argmax(axis=1) == codes[VAL])


@slow
def test_an_offset_that_is_routed_under_another_name():
    with config_context(enable_metadata_routing=True):
        booster = clone(WITH_OFFSET["base_margin"][0]).set_fit_request(base_margin="exposure")
        model = make_pipeline(FunctionTransformer(), booster)
        result = dcv.evaluate(model, X, COUNTS, cv=2, params={"exposure": OFFSET}, n_jobs=1)
    assert_allclose(result.oof(), np.concatenate([*with_offset_by_hand("base_margin")]), rtol=1e-6)


def test_an_offset_that_cannot_be_used_is_refused():
    booster = WITH_OFFSET["base_margin"][0]
    for model, options, cause in [
        (booster, {"X_new": X}, "X_new would predict new rows without it"),
        (booster, {"scoring": lambda model, X, y: 0}, "calls the model itself"),
        (TransformedTargetRegressor(booster), {}, "cannot pass the offset"),
        (GridSearchCV(booster, {}), {}, "cannot pass the offset"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dcv.evaluate(model, X, COUNTS, params={"base_margin": OFFSET}, n_jobs=1, **options)
    with pytest.raises(ValueError, match="would not match the offset"):
        dcv.permutation_test_score(booster, X, COUNTS, params={"base_margin": OFFSET})


@slow
def test_a_backtest_is_not_restored_if_a_test_rows_offset_changed(tmp_path):
    options = {"time": np.arange(300), "cv": 2, "store": tmp_path / "s.dcv", "n_jobs": 1}
    booster = WITH_OFFSET["init_score"][0]
    first, second = (
        dcv.evaluate(booster, X, COUNTS, params={"init_score": offset}, **options)
        for offset in (OFFSET, OFFSET + (np.arange(300) == 299))
    )
    assert second.work["restored"].sum() == 1
    assert np.asarray(second.oof())[-1] == pytest.approx(np.e * np.asarray(first.oof())[-1])


# Stopping


@pytest.mark.parametrize(
    ("loss", "baseline"),
    [("Poisson", None), ("Poisson", OFFSET), pytest.param("RMSE", None, marks=slow)],
)
def test_catboost_stops_on_what_predict_gives(loss, baseline):
    y = COUNTS if baseline is not None else np.random.default_rng(0).poisson(np.exp(X[:, 0] - 1))
    booster = CatBoostRegressor(60, 0.1, loss_function=loss, **CAT)
    model = stop(clone(booster).set_params(use_best_model=True), scoring=MSE, patience=5)
    model.fit(X, y, baseline=baseline)
    before, after = (None, None) if baseline is None else (baseline[FIT], baseline[VAL])
    booster.fit(X[FIT], y[FIT], baseline=before)
    stages = (booster.predict(Pool(X[VAL], baseline=after), ntree_end=n) for n in range(1, 61))
    scores = [-mean_squared_error(y[VAL], predicted) for predicted in stages]
    assert model.best_iteration_ == best_round(scores, 5) > 5


def squares(y, predicted):
    return predicted - y, np.ones(len(y))


@pytest.mark.parametrize(
    "own", [{}, pytest.param({"objective": squares, "base_score": 0}, marks=slow)]
)
def test_xgboost_stops_on_exact_scores(own):
    booster = XGBRegressor(n_estimators=40, learning_rate=0.1, max_depth=2, n_jobs=1, **own)
    y = Y * 5e-4
    model = pickle.loads(pickle.dumps(stop(booster, scoring=MSE, patience=5).fit(X, y)))
    booster.fit(X[FIT], y[FIT])
    stages = [booster.predict(X[VAL], iteration_range=(0, n)) for n in range(1, 41)]
    best = best_round([-mean_squared_error(y[VAL], predicted) for predicted in stages], 5)
    assert model.best_iteration_ == best > 10
    assert_array_equal(model.predict(X[VAL]), stages[best - 1])


@slow
@needs_scikit_learn("1.7")
def test_the_scale_of_y_does_not_stop_histogram_boosting():
    model = stop(HistGradientBoostingRegressor(), scoring=MSE, patience=5)
    assert model.fit(X, Y * 2**-14).best_iteration_ == clone(model).fit(X, Y).best_iteration_ > 5


@pytest.mark.parametrize("settings", [{"first_metric_only": True}, {"min_delta": 0.02}])
def test_lightgbms_own_stopping_settings_hold(settings):
    metrics = ["binary_logloss", "auc"] if "first_metric_only" in settings else "binary_logloss"
    booster = LGBMClassifier(metric=metrics, **QUIET)
    callback = lightgbm.early_stopping(5, verbose=False, **settings)
    codes, names = (LABELS == "yes") * 1, {"min_delta": "early_stopping_min_delta"}
    train = lightgbm.Dataset(X[FIT], codes[FIT])
    params = {"objective": "binary", "metric": metrics, **QUIET}
    valid = [train.create_valid(X[VAL], codes[VAL])]
    expected = lightgbm.train(params, train, valid_sets=valid, callbacks=[callback])
    model = stop(booster, patience=np.int64(5), refit=True)
    assert model.fit(X, codes).best_iteration_ != expected.best_iteration
    assert model.fit(X, codes, callbacks=[callback]).best_iteration_ == expected.best_iteration
    booster.set_params(**{names.get(name, name): value for name, value in settings.items()})
    assert model.fit(X, codes).best_iteration_ == expected.best_iteration


@slow
def test_xgboosts_own_stopping_settings_hold():
    def booster(rounds):
        callbacks = [xgboost.callback.EarlyStopping(rounds=rounds, min_delta=0.05)]
        return XGBRegressor(learning_rate=0.05, max_depth=2, callbacks=callbacks, n_jobs=1)

    expected = booster(5).fit(X[FIT], Y[FIT], eval_set=[(X[VAL], Y[VAL])], verbose=False)
    model = stop(booster(1), patience=5, refit=True).fit(X, Y)
    assert model.best_iteration_ == expected.best_iteration + 1
    assert model.estimator_.get_booster().num_boosted_rounds() == model.best_iteration_


# Rankers

QUERY = np.arange(300) // 10
RELEVANCE = np.digitize(Y, [0, 1])
NDCG = make_scorer(lambda y, predicted: ndcg_score([y], [predicted]))
RANKERS = {
    "group": LGBMRanker(n_estimators=5, min_child_samples=5, **QUIET),
    "qid": XGBRanker(n_estimators=5, n_jobs=1),
    "group_id": CatBoostRanker(5, **CAT),
}


def queries(name, rows):
    return {name: [10] * (len(rows) // 10) if name == "group" else QUERY[rows]}


def ndcg_by_query(predicted, rows):
    return ndcg_score(RELEVANCE[rows].reshape(-1, 10), predicted.reshape(-1, 10))


@pytest.mark.parametrize(
    "name", ["group", *(pytest.param(n, marks=slow) for n in ("qid", "group_id"))]
)
@pytest.mark.slow
def test_a_ranker_is_scored_query_by_query(name):
    ranker, every, expected = RANKERS[name], np.arange(300), []
    for a, b in GroupKFold(2).split(X, groups=QUERY):
        fitted = clone(ranker).fit(X[a], RELEVANCE[a], **queries(name, a))
        expected.append(ndcg_by_query(fitted.predict(X[b]), b))
    options = {"cv": GroupKFold(2), "groups": QUERY, "scoring": NDCG, "n_jobs": 1}
    result = dcv.evaluate(ranker, X, RELEVANCE, params=queries(name, every), **options)
    assert_allclose(result.scores().iloc[:, 0], expected)
    assert result.summary().score.iloc[0] == pytest.approx(np.mean(expected))
    with pytest.raises(ValueError, match="rows of several queries"):
        result.summary(NDCG)
    found = dcv.cross_val_score(ranker, X, RELEVANCE, params=queries(name, every), **options)
    assert_allclose(found, expected)


@slow
def test_a_rankers_own_score_goes_by_query():
    frame, options = pd.DataFrame(X).add_prefix("x").assign(qid=QUERY), {"n_jobs": 1}
    expected = clone(RANKERS["qid"]).fit(frame[:240], RELEVANCE[FIT])
    expected = expected.score(frame[240:], RELEVANCE[VAL])
    for rows, params in (X, {"qid": QUERY}), (frame, {}):
        options |= {"cv": [(FIT, VAL)], "params": params}
        result = dcv.evaluate(RANKERS["qid"], rows, RELEVANCE, **options)
        assert result.scores().iloc[0, 0] == pytest.approx(expected)
    ranker = clone(RANKERS["group_id"]).fit(X[FIT], RELEVANCE[FIT], group_id=QUERY[FIT])
    result = dcv.evaluate(ranker, X, RELEVANCE, **options | {"params": {"group_id": QUERY}})
    assert result.scores().iloc[0, 0] == pytest.approx(
        ranker.score(X[VAL], RELEVANCE[VAL], QUERY[VAL])
    )


@slow
@pytest.mark.parametrize("name", RANKERS)
def test_a_ranker_in_time_in_a_search_and_stopped_early(name, tmp_path):
    ranker, params = RANKERS[name], queries(name, np.arange(300))
    piped = make_pipeline(StandardScaler(), ranker)
    models = {
        "plain": ranker,
        "search": dcv.GridSearchCV(ranker, {}, scoring=NDCG, cv=2, n_jobs=1),
        "stopped": dcv.EarlyStopping(piped, scoring=NDCG, validation_fraction=0.3),
    }
    options = {"groups": QUERY, "time": -(QUERY // 3), "scoring": NDCG, "params": params}
    options |= {"cv": 2, "store": tmp_path / "s.dcv", "on_error": "raise"}
    result = dcv.evaluate(models, X, RELEVANCE, n_jobs=1, **options)
    assert result.summary().score.min() > 0.8
    assert_allclose(result.oof("search"), result.oof("plain"))
    assert dcv.evaluate(models, X, RELEVANCE, n_jobs=1, **options).work["restored"].sum() == 6

    model = stop(ranker, scoring=NDCG).fit(X, RELEVANCE, **params)
    fitted = clone(ranker).fit(X[FIT], RELEVANCE[FIT], **queries(name, FIT))
    first = {"group": "num_iteration", "group_id": "ntree_end"}.get(name)
    stages = [{first: n} if first else {"iteration_range": (0, n)} for n in range(1, 6)]
    scores = [ndcg_by_query(fitted.predict(X[VAL], **stage), VAL) for stage in stages]
    assert model.best_iteration_ == best_round(scores, 20)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cv": 4}, "trains on some rows of a query"),
        ({"time": QUERY // 3}, "side by side"),
        ({"scoring": "r2"}, "R² has no meaning"),
        ({"params": {"group": [10] * 29}}, "queries of 290 rows"),
    ],
)
def test_a_ranker_whose_queries_would_not_count_is_refused(options, cause):
    options = {"params": {"group": [10] * 30}, "scoring": NDCG, "n_jobs": 1} | options
    with pytest.raises(ValueError, match=cause):
        dcv.evaluate(RANKERS["group"], X, RELEVANCE, **options)


def test_a_wrapped_ranker_has_no_r2_for_a_score():
    with pytest.raises(ValueError, match="pass scoring="):
        dcv.evaluate(stop(RANKERS["group"]), X, RELEVANCE, params={"group": [10] * 30}, n_jobs=1)


def test_the_names_of_the_classes_do_not_choose_the_validation_rows():
    model = dcv.EarlyStopping(LGBMClassifier(n_estimators=5, **QUIET))
    options = {"cv": 2, "scoring": "neg_log_loss", "random_state": 0, "n_jobs": 1}
    assert_allclose(
        *(dcv.evaluate(model, X, y, **options).scores() for y in (LABELS, LABELS == "no"))
    )
