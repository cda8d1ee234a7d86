"""A loaded result is the live one; runs can be listed, named and dropped."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import dcv
from tests.learners import Mean, numbered_rows
from tests.store.checks import assert_same, assert_same_numbers, assert_same_result, computed

CODES = np.arange(60) % 3
WORDS = np.array(["低", "b\0c", "$"], object)[CODES]
DAYS = pd.date_range("2020-03-01", periods=60, tz="Europe/Oslo", name="day")
LABELS = {
    "text": WORDS,
    "fixed-width": WORDS.astype(str),
    "list": CODES.tolist(),
    "bool": CODES > 0,
    "large": CODES + 2**60,
    "series": pd.Series(WORDS, DAYS, name="kind"),
    "categorical": pd.Series(pd.Categorical(WORDS, ["b\0c", "unused", "低", "$"], ordered=True)),
    "nullable": pd.Series(CODES, pd.MultiIndex.from_arrays([WORDS, DAYS]), "Int8", ("a", 1)),
    "polars": pl.Series("kind", WORDS.tolist()),
    "outputs": pd.DataFrame({"a": CODES, 7: CODES > 0}, dtype=int),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_labels_of_any_kind(run, store, X, y):
    scoring = "accuracy" if np.ndim(y) == 1 else lambda fitted, X, y: fitted.get_depth()
    live = run(DecisionTreeClassifier(random_state=0), X, y, cv=3, scoring=scoring, X_new=X[:4])
    assert_same_result(dcv.load(store), live)
    assert_same(dcv.load(store).classes, live.classes)


def test_groups_weights_indexes_and_grids(run, store, X, y_real):
    frame = pd.DataFrame(X, DAYS)
    models = dcv.grid(DecisionTreeRegressor(), {"max_depth": [None, 2], "ccp_alpha": np.ones(1)})
    more = {"groups": DAYS.normalize()[CODES], "score_weights": CODES + 1, "cv": "loo"}
    live = run(models, frame, pd.Series(y_real, DAYS), X_new=frame[5:9], **more)
    assert_same_result(dcv.load(store), live)
    other = "neg_mean_absolute_error"
    assert_same(dcv.load(store).pooled(other), live.pooled(other))


def test_no_target_and_untested_samples(run, store, X):
    live = run(KMeans(2), X, cv=TimeSeriesSplit(3))
    assert_same_result(dcv.load(store), live)


def test_a_sparse_target(run, store, X):
    class Dense(DecisionTreeClassifier):
        def fit(self, X, y):
            return super().fit(X, y.toarray())

    live = run(Dense(), X, sparse.csr_array(np.eye(3, dtype=int)[CODES]), scoring="f1_macro")
    assert_same_result(dcv.load(store), live)


def test_an_estimator_in_a_grid_comes_back_as_text(run, store, X, y_real):
    steps = {"standardscaler": [StandardScaler(), "passthrough"]}
    run(dcv.grid(make_pipeline(StandardScaler(), Ridge()), steps), X, y_real)
    shown = dcv.load(store).summary()["param_standardscaler"]
    assert set(shown) == {"StandardScaler()", "passthrough"}


def test_a_users_scorer_keeps_its_scores_and_says_what_it_cannot_do(run, store, X, y_real):
    scorer = make_scorer(max_error)
    live = run(Ridge(), X[:20], y_real[:20], scoring={"worst": scorer}, cv="loo")
    loaded = dcv.load(store)
    assert_same(loaded.scores(), live.scores())
    for query in (loaded.pooled, loaded.summary, loaded.best):
        with pytest.raises(ValueError, match="'worst' is your own, and a store holds no code"):
            query()
    assert_same(loaded.pooled({"worst": scorer}), live.pooled())


def test_runs_of_different_days_combine(run, store, X, y_binary):
    def depth(fitted, X, y):
        return 1.0 + X.shape[1]

    common = {"cv": KFold(4, shuffle=True), "scoring": {"accuracy": "accuracy", "own": depth}}
    monday = run(LogisticRegression(), X, y_binary, run_name="monday", **common)
    friday = run(DecisionTreeClassifier(), X[:, :2], y_binary, run_name="friday", **common)
    combined = dcv.combine(dcv.load(store, "monday"), dcv.load(store, "friday"))
    assert_same_numbers(combined, dcv.combine(monday, friday))
    assert list(combined.scores()) == ["accuracy", "own"]


def test_the_listing(run, store):
    X, y = numbered_rows(10)
    run({"a": Mean(), "b": Ridge()}, X, y, run_name="first", pilot=2)
    with pytest.raises(ArithmeticError):
        run(Mean(fail_without=9), X, y, scoring="neg_max_error", on_error="raise")
    dcv.cross_val_predict(Mean(), X, y, cv=2, store=store)
    table = dcv.runs(store)
    assert table["finished"].notna().tolist() == [True, False, True]
    assert table["started"].is_monotonic_increasing
    assert table.drop(columns=["started", "finished"]).to_dict("split") | {"columns": 0} == {
        "index": [1, 2, 3],
        "columns": 0,
        "data": [
            ["first", ["a", "b"], "r2", 10, 2, 5, 4, 0, True],
            [None, ["mean"], "neg_max_error", 10, 5, None, 4, 1, True],
            [None, ["Mean"], None, 10, 2, None, 2, 0, False],
        ],
    }
    with pytest.warns(UserWarning, match="Run 2 is unfinished, with 5 of 5 fits"):
        assert dcv.load(store).models == ["mean"]
    with pytest.raises(ValueError, match="Run 3 in .* has no Result"):
        dcv.load(store, 3)


def test_a_name_means_its_latest_run_but_drops_none_by_guess(run, store, X, y_real):
    for name in "ab":
        run({name: Ridge()}, X, y_real, run_name="tuning")
    assert dcv.load(store, "tuning").models == ["b"]
    with pytest.raises(ValueError, match="Runs 1, 2 are all named 'tuning'"):
        dcv.drop_run(store, "tuning")
    with pytest.raises(ValueError, match="no run 'tunign' .* did you mean 'tuning'"):
        dcv.load(store, "tunign")
    with pytest.raises(ValueError, match="no run 9 .* choose from 1, 2"):
        dcv.drop_run(store, 9)
    with pytest.raises(TypeError, match="number or name"):
        dcv.drop_run(store, None)


@pytest.mark.parametrize("bad", [{"run_name": "12"}, {"run_name": "a", "store": None}])
def test_a_name_that_could_not_be_used_is_refused(run, X, y_real, bad):
    with pytest.raises(ValueError, match="run_name"):
        run(Ridge(), X, y_real, **bad)


def test_dropping_keeps_what_other_runs_use_and_nothing_else(run, store, X, y_real):
    cv = KFold(shuffle=True)
    run([Ridge(), Mean()], X, y_real, cv=cv)
    second = run(Ridge(), X, y_real, cv=cv)
    dcv.drop_run(store, 1)
    assert_same_result(dcv.load(store), second)
    assert computed(run([Ridge(), Mean()], X, y_real, cv=cv)) == [0, 5]
    assert y_real[:4].tobytes() in store.read_bytes()
    for number in dcv.runs(store).index:
        dcv.drop_run(store, number)
    assert dcv.runs(store).empty
    assert y_real[:4].tobytes() not in store.read_bytes()
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("SELECT count(*) FROM documents").fetchone() == (0,)
    run(Ridge(), X, y_real)
    assert dcv.runs(store).index.tolist() == [4]
