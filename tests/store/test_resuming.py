"""What a second call reuses, and that its numbers are those of a call without a store."""

import threading
import warnings

import numpy as np
import pytest
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import GroupShuffleSplit, KFold, RepeatedKFold, ShuffleSplit
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import dcv
from tests.learners import Mean, logged_fits, numbered_rows
from tests.store.checks import assert_same_numbers, assert_same_result, computed


def coefficients(fitted, X, y):
    return {"coef": fitted.coef_, "rows": len(X)}


def norm(fitted, X, y):
    return np.linalg.norm(fitted.coef_)


def two_scores(fitted, X, y):
    return {"first": fitted.coef_[0], "rows": len(y)}


class FailsWhileFileExists(Mean):
    def fit(self, X, y):
        if 0 not in X and self.log.with_name("broken").exists():
            raise OSError("not today")
        return super().fit(X, y)


def test_a_repeated_call_fits_nothing(store, place, X, y_binary):
    arguments = {"X_new": X[:7], "extract": coefficients, "scoring": ["accuracy", "neg_log_loss"]}
    first, again = (
        dcv.evaluate(LogisticRegression(), X, y_binary, store=store, **arguments, **place)
        for _ in range(2)
    )
    assert (computed(first), computed(again)) == ([5], [0])
    assert again.work["restored"].tolist() == [5]
    assert_same_numbers(first, again)
    assert_same_result(dcv.load(store), again)
    assert_same_result(dcv.load(store, 1), first)


def test_a_restored_run_reaches_for_no_cluster(run, X, y_real):
    run(Ridge(), X, y_real)
    assert computed(run(Ridge(), X, y_real, client=object())) == [0]


def test_only_an_added_model_is_fitted_whatever_the_names_and_order(run, X, y_real):
    run({"a": Ridge(), "b": ExtraTreeRegressor()}, X, y_real, random_state=3)
    models = {"new": DecisionTreeRegressor(), "a": ExtraTreeRegressor(), "b": Ridge()}
    result = run(models, X, y_real, random_state=3)
    assert computed(result) == [5, 0, 0]
    assert_same_numbers(result, run(models, X, y_real, random_state=3, store=None))


@pytest.mark.parametrize(
    "change",
    [
        {"scoring": "neg_median_absolute_error"},
        {"scoring": {"r2": make_scorer(max_error)}},
        {"score_weights": np.arange(60)},
    ],
)
def test_a_new_metric_costs_no_fit(run, store, X, y_real, change):
    run(Ridge(), X, y_real)
    result = run(Ridge(), X, y_real, **change)
    assert computed(result) == [0]
    assert_same_numbers(result, run(Ridge(), X, y_real, store=None, **change))
    assert_same_result(dcv.load(store), result)


@pytest.mark.parametrize(
    "more",
    [
        {"scoring": {"r2": norm}},
        {"scoring": two_scores},
        {"extract": coefficients},
        {"X_new": np.ones((2, 3))},
    ],
)
def test_what_needs_the_model_is_fitted_once_and_not_handed_to_others(run, X, y_real, more):
    plain = run(Ridge(), X, y_real, store=None)
    others = {"scoring": lambda *_: 1.0, "extract": lambda *_: {"one": 1}, "X_new": X[:2]}
    run(Ridge(), X, y_real, **others)
    assert_same_numbers(run(Ridge(), X, y_real), plain)
    first, again = run(Ridge(), X, y_real, **more), run(Ridge(), X, y_real, **more)
    assert (computed(first), computed(again)) == ([5], [0])
    assert_same_numbers(again, run(Ridge(), X, y_real, store=None, **more))


def test_a_response_that_was_left_out_is_fitted_for(run, X, y_binary):
    run(LogisticRegression(), X, y_binary, response_methods="predict")
    assert computed(run(LogisticRegression(), X, y_binary, scoring="roc_auc")) == [5]


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: {"X": np.where(X[7, 1] == X, np.nextafter(X, 9), X)},
        lambda X, y: {"X": X.astype(np.float32)},
        lambda X, y: {"y": y[::-1]},
        lambda X, y: {"params": {"sample_weight": np.arange(60.0)}},
        lambda X, y: {"cv": KFold(5, shuffle=True, random_state=0)},
        lambda X, y: {"cv": [(train[::-1], test) for train, test in KFold(5).split(X)]},
        lambda X, y: {"cv": [(train[:-1], test) for train, test in KFold(5).split(X)]},
        lambda X, y: {"models": ExtraTreeRegressor(max_depth=30)},
        lambda X, y: {"random_state": 1},
        lambda X, y: {"shortcuts": "off"},
    ],
)
def test_any_change_to_a_fit_has_it_done_again(run, X, y_real, change):
    arguments = {"models": ExtraTreeRegressor(), "X": X, "y": y_real, "random_state": 0}
    run(**arguments)
    assert computed(run(**arguments | change(X, y_real))) == [5]


def test_scikit_learns_settings_count_unless_they_are_for_display(run, X, y_real):
    run(Ridge(), X, y_real)
    with config_context(display="text"):
        assert computed(run(Ridge(), X, y_real)) == [0]
    with config_context(transform_output="pandas"):
        assert computed(run(Ridge(), X, y_real)) == [5]


def test_another_version_of_a_library_counts(run, X, y_real, monkeypatch):
    run(Ridge(), X, y_real)
    monkeypatch.setattr("scipy.__version__", "99.0")
    assert computed(run(Ridge(), X, y_real)) == [5]


def test_more_repeats_reuse_the_earlier_ones_and_fewer_take_a_part(run, store, X, y_real):
    def repeated(count, **more):
        cv = RepeatedKFold(n_splits=7, n_repeats=count, random_state=0)
        return run(ExtraTreeRegressor(), X, y_real, cv=cv, random_state=0, **more)

    assert [computed(repeated(count)) for count in (2, 3, 1)] == [[14], [7], [0]]
    assert_same_numbers(dcv.load(store), repeated(1, store=None))
    assert_same_numbers(dcv.load(store, 2), repeated(3, store=None))


def test_predictions_for_new_rows_never_include_a_split_too_many(run, X, y_real):
    def shuffled(count, **more):
        return run(Ridge(), X, y_real, cv=ShuffleSplit(count, random_state=0), X_new=X, **more)

    for count in (4, 2, 6, 3):
        assert_same_numbers(shuffled(count), shuffled(count, store=None))
    assert computed(shuffled(6)) == [0]


def test_an_unseeded_run_resumes_and_gains_models(run, X, y_real):
    cv = KFold(4, shuffle=True)
    first = run(Ridge(), X, y_real, cv=cv)
    second = run([ExtraTreeRegressor(), Ridge()], X, y_real, cv=cv)
    third = run([DecisionTreeRegressor(), Ridge(), ExtraTreeRegressor()], X, y_real, cv=cv)
    assert [computed(result) for result in (first, second, third)] == [[4], [4, 0], [4, 0, 0]]
    assert computed(run(ExtraTreeRegressor(), X, y_real, cv=cv, random_state=5)) == [4]


def test_a_first_call_draws_what_it_would_without_a_store(run, X, y_real):
    results = []
    for where in ({}, {"store": None}):
        np.random.seed(0)
        results.append(run(ExtraTreeRegressor(), X, y_real, cv=KFold(shuffle=True), **where))
    assert_same_numbers(*results)


def test_other_groups_or_another_splitter_get_other_splits(run, X, y_real):
    for groups, count in [(np.arange(60) % 10, 3), (np.arange(60) // 6, 3), (np.arange(60), 4)]:
        table = run(Ridge(), X, y_real, cv=GroupShuffleSplit(count), groups=groups).predictions()
        assert table["split"].nunique() == count
        assert set(table.groupby(["split", "group"]).size()) == {np.sum(groups == 0)}


@pytest.mark.usefixtures("unchecked_store")
def test_failed_fits_are_tried_again(run, store, log):
    X, y = numbered_rows(10)
    log.with_name("broken").touch()
    with pytest.warns(FitFailedWarning):
        first = run(FailsWhileFileExists(log=log), X, y, X_new=X)
    log.with_name("broken").unlink()
    again = run(FailsWhileFileExists(log=log), X, y, X_new=X)
    assert (computed(again), len(logged_fits(log))) == ([1], 5)
    assert_same_numbers(again, run(FailsWhileFileExists(log=log), X, y, X_new=X, store=None))
    assert_same_result(dcv.load(store, 1), first)


def test_a_failed_score_is_reported_again_without_a_fit(run, store, X, y_real):
    for expected in ([5], [0]):
        with pytest.warns(UserWarning, match="Scoring failed 5 times"):
            result = run(Ridge(), X, y_real, scoring=["r2", "neg_mean_poisson_deviance"])
        assert computed(result) == expected
    assert_same_result(dcv.load(store), result)
    assert run(Ridge(), X, y_real).failures.empty


def test_a_scorer_that_takes_the_model_and_failed_gets_its_fit_again(run, log):
    def fussy(fitted, X, y):
        return 1 / int(y[0])

    for expected in ([5], [1]):
        with pytest.warns(UserWarning, match="Scoring failed 1 time"):
            assert computed(run(Mean(), *numbered_rows(10), scoring=fussy)) == expected


def test_what_arrived_before_an_error_is_kept(run, log):
    X, y = numbered_rows(10)
    with pytest.raises(ArithmeticError):
        run([Mean(), Mean(fail_without=9)], X, y, on_error="raise")
    assert computed(run(Mean(), X, y)) == [0]


def test_restored_fits_repeat_their_warnings(run, X, y_binary):
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="raised 5 times"):
            run([LogisticRegression(max_iter=1), LogisticRegression()], X, y_binary)
    with warnings.catch_warnings(action="error"):
        assert computed(run(LogisticRegression(), X, y_binary)) == [0]


def test_a_model_without_a_fingerprint_is_refitted_with_a_note(run, store, X, y_real):
    lock = threading.Lock()

    class Locking(Mean):
        def fit(self, X, y):
            with lock:
                return super().fit(X, y)

    for expected in ([5, 5], [0, 5]):
        with pytest.warns(UserWarning, match="cannot spare a later call the fits of 'locking'"):
            result = run([Ridge(), Locking()], X, y_real)
        assert computed(result) == expected
    assert "the model has no fingerprint" in result.work.loc["locking", "note"]
    assert_same_result(dcv.load(store), result)


def test_an_extract_that_the_store_cannot_hold_is_never_restored(run, X, y_real):
    for _ in range(2):
        with pytest.warns(UserWarning, match="cannot hold a Ridge object"):
            result = run(Ridge(), X, y_real, extract=lambda fitted, X, y: {"model": fitted})
        assert isinstance(result.extracted()["model"][0], Ridge)


def test_a_call_inside_a_fit_leaves_the_store_alone(store, X, y_real):
    search = dcv.GridSearchCV(ExtraTreeRegressor(), {"max_depth": [1, 2]}, store=store)
    dcv.evaluate(search, X, y_real, cv=2, n_jobs=1)
    assert not store.exists()


def test_shortcut_outcomes_are_restored(run, store):
    X = np.random.default_rng(0).normal(size=(400, 3))
    first, again = (run(Ridge(), X, X[:, 0] ** 3, cv="loo") for _ in range(2))
    assert computed(again) == [0]
    assert_same_numbers(first, again)
    assert_same_result(dcv.load(store, 1), first)


@pytest.mark.parametrize("options", [{}, {"time": np.arange(60)}], ids=["folds", "backtest"])
def test_the_fits_of_another_release_of_dcv_are_not_reused(run, monkeypatch, X, y_real, options):
    with monkeypatch.context() as patch:
        patch.setattr(dcv, "__version__", "0.2.0")
        run(Ridge(), X, y_real, cv=2, **options)
        assert computed(run(Ridge(), X, y_real, cv=2, **options)) == [0]
    assert computed(run(Ridge(), X, y_real, cv=2, **options)) == [2]


def test_the_groups_count_where_inner_folds_follow_them(run, X, y_real):
    model, halves = dcv.GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2), KFold(2)
    for groups, n_fitted in (
        (np.arange(60) // 5, 2),
        (np.arange(60) // 3, 2),
        (np.arange(60) // 5, 0),
    ):
        assert computed(run(model, X, y_real, groups=groups, cv=list(halves.split(X)))) == [
            n_fitted
        ]
