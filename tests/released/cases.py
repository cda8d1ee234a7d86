"""How each pickled object was made, and what is read from it to show that it is whole."""

import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

import dcv
from tests.released.user_code import NeedsMarkedRow, count_rows, sizes

ROWS = np.arange(24)
X = np.sin(np.outer(ROWS + 1, [1.0, 2.3, 3.7])).round(2)
X[0, 0] = 3
REAL = X @ [1.0, -2.0, 0.5] + np.cos(5.0 * ROWS).round(2)
WORDS = np.where(REAL > 0, "yes", "no")
FRAME = pd.DataFrame(X, [f"r{row}" for row in ROWS], ["a", "b", "c"])
CATEGORIES = np.c_[ROWS % 3, ROWS % 4]
CLASSIFIERS = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=2, random_state=0))]
F2 = make_scorer(fbeta_score, beta=2, pos_label="yes", zero_division=0.0)
DAYS = pd.date_range("2024-01-01", periods=24)
MSE = "neg_mean_squared_error"
HERE = {"n_jobs": 1, "random_state": 0}


def classification(**more):
    models = dcv.grid(LogisticRegression(), {"C": [0.1, 10]}) | {"fussy": NeedsMarkedRow()}
    return dcv.evaluate(
        models,
        FRAME,
        pd.Series(WORDS, FRAME.index, name="answer"),
        cv=3,
        groups=ROWS // 2,
        scoring={"accuracy": "accuracy", "auc": "roc_auc", "f2": F2, "rows": count_rows},
        score_weights=1.0 + ROWS % 3,
        params={"sample_weight": 1.0 + ROWS % 2},
        X_new=FRAME[:3] + 0.25,
        extract=sizes,
        **HERE,
        **more,
    )


def regression(**more):
    return dcv.evaluate(dict(REGRESSORS), X, REAL, **{"cv": 3, "X_new": X[:3] / 2} | HERE | more)


def from_a_store():
    with tempfile.TemporaryDirectory() as directory:
        classification(store=Path(directory, "runs.dcv"))
        return dcv.load(Path(directory, "runs.dcv"))


def classifier(final_estimator=None, members=CLASSIFIERS, **more):
    stack = dcv.StackingClassifier(members, final_estimator, cv=3, n_jobs=1, **more)
    return stack.fit(FRAME, WORDS)


def regressor(final_estimator=None, **more):
    return dcv.StackingRegressor(REGRESSORS, final_estimator, cv=3, n_jobs=1, **more).fit(X, REAL)


def booster():
    return XGBClassifier(n_estimators=3, max_depth=1, min_child_weight=0, n_jobs=1)


def target_encoded():
    return make_pipeline(TargetEncoder(target_type="continuous", cv=2), Ridge())


def search(estimator, grid, X, y, **more):
    return dcv.GridSearchCV(estimator, grid, **{"cv": 3, "n_jobs": 1} | more).fit(X, y)


def with_a_result():
    error = dcv.ClusterError("The workers left.")
    error.result = regression()
    return error


def backtest(**more):
    return regression(cv=dcv.TimeSplit("2024-01-13", "4D", window="10D"), time=DAYS, **more)


def two_classes(**more):
    return dcv.evaluate(dict(CLASSIFIERS), FRAME, WORDS, **{"cv": 3} | HERE | more)


def raced(**more):
    models = dcv.grid(Ridge(), {"alpha": [0.1, 1e4]})
    return dcv.evaluate(models, X, REAL, cv=12, scoring=MSE, race=True, **HERE, **more)


def scaled_ridge():
    return dcv.evaluate(make_pipeline(StandardScaler(), Ridge()), X, REAL, cv="loo", **HERE)


def classifies(model, rows=FRAME):
    return {"predict": model.predict(rows), "proba": model.predict_proba(rows)}


def predicts(model, rows=X):
    return {"predict": model.predict(rows)}


def read_stack(stack):
    is_classifier = isinstance(stack, dcv.StackingClassifier)
    rows = FRAME if hasattr(stack, "feature_names_in_") else X
    return (classifies if is_classifier else predicts)(stack, rows) | {
        "transform": stack.transform(rows),
        "features": stack.get_feature_names_out(),
        "members": list(stack.named_estimators_),
    }


def search_reader(rows, y):
    return lambda search: (
        predicts(search, rows)
        | {
            "best_params": search.best_params_,
            "best_score": search.best_score_,
            "means": search.cv_results_["mean_test_score"],
            "score": search.score(rows, y),
        }
    )


def read_result(result):
    found = {
        "models": result.models,
        "classes": result.classes,
        "test_counts": result.test_counts,
        "oof": result.oof_matrix(),
        "predictions": result.predictions(),
        "scores": result.scores(),
        "summary": result.summary().filter(regex="^(score|splits|failed|param_.*)$"),
        "failures": result.failures[["model", "split", "kind", "message"]],
        "work": result.work[["fitted", "shortcut", "restored", "failed"]],
    }
    if result.pilot is not None:
        found["pilot"] = result.pilot[["sampled", "splits"]]
    return found


def read_regression(result):
    return read_result(result) | {"pooled": result.pooled(), "new": result.new_matrix()}


def read_classification(result):
    return read_result(result) | {
        "proba": result.oof_matrix("predict_proba"),
        "new": result.new_matrix(),
        "new_proba": result.new_matrix("predict_proba"),
        "extracted": result.extracted("fussy"),
        "another_metric": result.pooled("balanced_accuracy"),
        "by_group": result.summary_by()["score"],
    }


def read_race(result):
    return read_result(result) | {"dropped_after": result.work["dropped_after"]}


def read_intervals(final):
    return predicts(final) | {"model": final.model_, "interval": final.predict_interval(X, 0.8)}


def read_threshold(final):
    return classifies(final) | {"cut": final.threshold_, "score": final.threshold_score_}


def read_selector(selector):
    return {"kept": selector.transform(FRAME), "scores": selector.cv_results_["mean_test_score"]}


def read_blend(blend):
    return {"weights": blend.weights, "new": blend.new()}


def read_grid(models):
    return read_result(dcv.evaluate(models, X, REAL, cv=3, **HERE))


def read_whole(value):
    """The weights fit the 24 rows of a refit only if they are not sliced to them."""
    split = [(ROWS[::-1], ROWS[:3])]
    result = dcv.evaluate(Ridge(), X, REAL, cv=split, params={"sample_weight": value}, **HERE)
    return {"oof": result.oof()}


# For each name: what made the object, and what reads it.
CASES = {
    "stack_classifier": (classifier, read_stack),
    "stack_classifier_convex": (lambda: classifier(dcv.ConvexWeights()), read_stack),
    "stack_classifier_greedy": (lambda: classifier(dcv.GreedyWeights(F2, 5)), read_stack),
    "stack_classifier_passthrough": (lambda: classifier(passthrough=True), read_stack),
    "stack_classifier_mixed": (
        lambda: classifier(booster(), [("booster", booster()), ("line", LinearRegression())]),
        read_stack,
    ),
    "stack_regressor": (regressor, read_stack),
    "stack_regressor_convex": (lambda: regressor(dcv.ConvexWeights()), read_stack),
    "stack_regressor_greedy": (lambda: regressor(dcv.GreedyWeights(n_steps=5)), read_stack),
    "stack_regressor_passthrough": (lambda: regressor(Ridge(), passthrough=True), read_stack),
    "stack_target_encoder": (
        lambda: dcv.StackingRegressor([("encoded", target_encoded())], cv=3, n_jobs=1).fit(
            CATEGORIES, REAL
        ),
        lambda stack: predicts(stack, CATEGORIES),
    ),
    "stack_of_result": (lambda: dcv.stack(regression()), read_stack),
    "stack_of_grid": (
        lambda: dcv.stack(dcv.evaluate(dcv.grid(Ridge(), {"alpha": [1, 9]}), X, REAL, **HERE)),
        read_stack,
    ),
    "search": (lambda: search(Ridge(), {"alpha": [1, 9]}, X, REAL), search_reader(X, REAL)),
    "search_randomized": (
        lambda: dcv.RandomizedSearchCV(
            LogisticRegression(), {"C": [0.1, 1, 10]}, n_iter=2, scoring=F2, cv=3, **HERE
        ).fit(FRAME, WORDS),
        search_reader(FRAME, WORDS),
    ),
    "search_pooled": (
        lambda: search(Ridge(), {"alpha": [1, 9]}, X, REAL, cv=KFold(24), scoring=dcv.pooled("r2")),
        search_reader(X, REAL),
    ),
    "search_target_encoder": (
        lambda: search(target_encoded(), {"ridge__alpha": [1, 9]}, CATEGORIES, REAL),
        search_reader(CATEGORIES, REAL),
    ),
    "search_bagging": (
        lambda: search(BaggingRegressor(Ridge(), 2), {"max_features": [2, 3]}, X, REAL),
        search_reader(X, REAL),
    ),
    "search_xgboost_words": (
        lambda: search(booster(), {"learning_rate": [0.1, 1]}, X, WORDS),
        search_reader(X, WORDS),
    ),
    "early_stopping_xgboost": (
        lambda: dcv.EarlyStopping(booster(), validation_fraction=0.25, random_state=0).fit(
            FRAME, WORDS
        ),
        classifies,
    ),
    "early_stopping_lightgbm": (
        lambda: dcv.EarlyStopping(
            LGBMRegressor(n_estimators=3, num_leaves=2, min_child_samples=2, n_jobs=1, verbose=-1),
            validation_fraction=0.25,
            random_state=0,
        ).fit(X, REAL),
        predicts,
    ),
    "blend": (lambda: dcv.blend(regression(), dcv.ConvexWeights()), read_blend),
    "blend_ridge": (lambda: dcv.blend(regression(), Ridge()), read_blend),
    "whole": (lambda: dcv.whole(1.0 + ROWS), read_whole),
    "grid": (lambda: dcv.grid(Ridge(), {"alpha": [1, 9]}), read_grid),
    "result_classification": (classification, read_classification),
    "result_regression": (regression, read_regression),
    "result_leave_one_out": (lambda: regression(cv="loo"), read_regression),
    "result_shuffled": (lambda: regression(cv=ShuffleSplit(3, train_size=12)), read_regression),
    "result_time_series": (lambda: regression(cv=TimeSeriesSplit(3)), read_regression),
    "result_pilot": (lambda: regression(cv="loo", pilot=5), read_regression),
    "result_unsupervised": (
        lambda: dcv.evaluate(KernelDensity(), X, cv=3, **HERE),
        lambda result: {"scores": result.scores()},
    ),
    "result_from_a_store": (from_a_store, read_classification),
    "result_assessed": (lambda: dcv.assess_stack(regression(), dcv.ConvexWeights()), read_result),
    "result_combined": (lambda: dcv.combine(a=regression(), b=regression()), read_regression),
    "result_per_unit": (lambda: regression(groups=ROWS // 2).per_unit(), read_result),
    "comparison": (lambda: regression().compare("ridge", "tree"), asdict),
    "best": (lambda: regression().best(), asdict),
    "cluster_error": (with_a_result, lambda e: read_result(e.result) | {"text": str(e)}),
    "result_backtest": (backtest, read_regression),
    "result_pairs": (lambda: two_classes(cv="lpo", pilot=40), read_result),
    "result_raced": (raced, read_race),
    "result_kept_models": (lambda: regression(keep_models=True), read_regression),
    "search_raced": (
        lambda: search(Ridge(), {"alpha": [1, 9]}, X, REAL, cv=6, race=True),
        search_reader(X, REAL),
    ),
    "early_stopping_refitted": (
        lambda: dcv.EarlyStopping(booster(), scoring=F2, refit=True, random_state=0).fit(
            FRAME, WORDS
        ),
        classifies,
    ),
    "final_regressor": (lambda: dcv.finalize(regression()), predicts),
    "final_kept_models": (lambda: dcv.finalize(regression(keep_models=True)), read_intervals),
    "final_mean_of_models": (
        lambda: dcv.finalize(regression(keep_models=True), refit=False),
        read_intervals,
    ),
    "final_leave_one_out": (lambda: dcv.finalize(scaled_ridge()), read_intervals),
    "final_backtest": (lambda: dcv.finalize(backtest(keep_models=True)), read_intervals),
    "final_stack": (
        lambda: dcv.finalize(dcv.assess_stack(regression(), dcv.ConvexWeights()), "stack"),
        predicts,
    ),
    "final_combined": (
        lambda: dcv.finalize(dcv.combine(a=regression(), b=regression(keep_models=True))),
        lambda final: predicts(final, {"a": X, "b": X}),
    ),
    "final_classifier": (lambda: dcv.finalize(two_classes()), classifies),
    "final_sigmoid": (
        lambda: dcv.finalize(two_classes(), calibrate="sigmoid", threshold=F2),
        read_threshold,
    ),
    "final_isotonic": (
        lambda: dcv.finalize(two_classes(keep_models=True), calibrate="isotonic", refit=False),
        classifies,
    ),
    "selector_sequential": (
        lambda: dcv.SequentialFeatureSelector(Ridge(), n_features_to_select=2).fit(FRAME, REAL),
        read_selector,
    ),
    "selector_recursive": (lambda: dcv.RFECV(Ridge(), cv=3).fit(FRAME, REAL), read_selector),
    "final_of_specificity": (
        lambda: dcv.finalize(
            dcv.evaluate(GaussianNB(), FRAME, REAL > 0, cv=3, scoring="specificity", **HERE),
            threshold=0.4,
        ),
        read_threshold,
    ),
}

# For each run in the store: the call that made it, and what reads its result.
STORED_RUNS = {
    "groups": (partial(two_classes, groups=ROWS // 2, score_weights=1.0 + ROWS % 3), read_result),
    "backtest": (backtest, read_regression),
    "leave one out": (partial(two_classes, cv="loo"), read_result),
    "raced": (raced, read_race),
}


def plain(value):
    """Turns tables and arrays into what JSON holds. Anything missing becomes None."""
    if isinstance(value, pd.DataFrame):
        return {"index": plain(value.index)} | {str(c): plain(list(value[c])) for c in value}
    if isinstance(value, pd.Series):
        return plain(value.to_frame("values"))
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(entry) for entry in value]
    if pd.isna(value):
        return None
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    value = value.item() if isinstance(value, np.generic) else value
    return float(f"{value:.10g}") if isinstance(value, float) else value
