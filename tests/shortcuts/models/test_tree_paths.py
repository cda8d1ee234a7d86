"""Trees that are reused or pruned equal refits, and those that are cut are distributed as they."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

import dcv
from dcv.core.notes import Code
from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from dcv.shortcuts.models.forests import path
from dcv.shortcuts.models.forests.nodes import Limits, Nodes
from tests.shortcuts.sharing_harness import Case, classification, counting, regression

EVERY_RESPONSE = Outputs(responses=True, scores=True, train_scores=True, new=True)
GRID = [
    {"max_depth": [None, 2, 6], "min_samples_split": [2, 0.1], "ccp_alpha": [0.0, 0.02]},
    {"max_leaf_nodes": [3, 8], "max_depth": [None, 3], "min_samples_leaf": [0.03]},
    {"max_features": [1, 1.0], "min_samples_leaf": [2]},
]


def models_of(estimator, grid):
    return [clone(estimator).set_params(**params) for params in ParameterGrid(grid)]


def data_for(estimator, rows=80):
    return classification(rows) if is_classifier(estimator) else regression(rows)


def one_split(X):
    rows = np.arange(X.shape[0])
    return Splits.of([(rows[rows % 4 > 0], rows[::4])], len(rows))


def assert_all_derived_and_identical(case):
    shared, separate = case.shared(), case.separate()
    case.assert_equal(shared, separate)
    assert not shared.messages
    assert shared.n_derived == len(case.workload.models) * len(case.round.splits)
    for model in range(len(case.workload.models)):
        [ours], [theirs] = shared.of(model), separate.of(model)
        np.testing.assert_equal(ours.responses, theirs.responses)


def with_gaps(X, y):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X), y


DATA = {
    "plain": lambda X, y: (X, y),
    "ties": lambda X, y: (np.round(X), y),
    "duplicates": lambda X, y: (np.tile(X[:20], (4, 1)), y),
    "gaps": with_gaps,
    "sparse": lambda X, y: (sparse.csr_array(X * (X > 0)), y),
    "float32": lambda X, y: (X.astype(np.float32), y),
    "frame": lambda X, y: (pd.DataFrame(X).add_prefix("x"), pd.Series(y)),
}
WEIGHTS = np.random.default_rng(0).choice([0, 0.3, 1, 2.7], 80)


@pytest.mark.parametrize("form", DATA)
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        pytest.param(ExtraTreeRegressor(), marks=pytest.mark.slow),
        pytest.param(RandomForestClassifier(3, criterion="entropy"), marks=pytest.mark.slow),
        pytest.param(RandomForestRegressor(3), marks=pytest.mark.slow),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_limit_gives_the_very_numbers_of_refits(estimator, form):
    X, y = DATA[form](*data_for(estimator))
    assert_all_derived_and_identical(Case(models_of(estimator, GRID), X, y, cv=one_split(X)))


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS.astype(np.float32)])
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(class_weight="balanced", random_state=np.random.RandomState(1)),
        DecisionTreeRegressor(criterion="absolute_error", min_weight_fraction_leaf=0.03),
        RandomForestClassifier(2, class_weight="balanced", random_state=np.random.RandomState(1)),
        RandomForestClassifier(2, class_weight="balanced_subsample", max_samples=0.7),
        RandomForestClassifier(2, class_weight={"ant": 0.3, "beetle": 2, "cicada": 1}),
        RandomForestClassifier(2, class_weight="balanced", bootstrap=False),
        ExtraTreesClassifier(2, class_weight="balanced_subsample"),
        ExtraTreesRegressor(2, bootstrap=True, max_samples=40, min_impurity_decrease=0.01),
        RandomForestRegressor(2, monotonic_cst=[1, 0, -1, 0, 0], n_jobs=2),
    ],
)
def test_weights_and_samples_are_those_of_refits(estimator, weights):
    X, y = data_for(estimator)
    grid = [{"max_depth": [None, 3, 9], "ccp_alpha": [0.0, 0.02]}, {"max_leaf_nodes": [3, 8]}]
    params = None if weights is None else {"sample_weight": weights}
    case = Case(models_of(estimator, grid), X, y, cv=one_split(X), params=params)
    assert_all_derived_and_identical(case)


@pytest.mark.parametrize(("totals", "form"), [(2**23, np.asarray), (1, sparse.csr_array)])
def test_forests_of_any_sizes_give_every_output_in_one_pass_or_several(totals, form, monkeypatch):
    monkeypatch.setattr(path, "_MAX_TOTALS", totals)
    X, y = regression()
    grid = [{"n_estimators": [1, 6]}, {"n_estimators": [2], "max_depth": [2, 30]}]
    models, Y = models_of(RandomForestRegressor(), grid), np.column_stack([y, X[:, 0]])
    assert_all_derived_and_identical(
        Case(models, form(X), Y, EVERY_RESPONSE, cv=one_split(X), X_new=form(X[:3] + 0.1))
    )


@pytest.mark.slow
def test_a_leaf_where_a_split_was_tried_in_vain_counts_as_touched():
    """It drew random numbers, which a limit at the tree's own depth would not draw."""
    X, y = classification(120)
    forest = RandomForestClassifier(15, min_samples_leaf=4)
    models = models_of(forest, {"max_depth": [None, 3, 4, 5, 6], "min_samples_split": [2, 9, 11]})
    assert_all_derived_and_identical(Case(models, np.round(X), y, cv=one_split(X)))


@pytest.mark.parametrize(
    ("grid", "level", "n_per_member"),
    [
        ({"max_depth": [None, 30, 40], "ccp_alpha": [0.0, 0.0123, 0.0456]}, "exact", 1),
        ({"max_leaf_nodes": [2, 5, 9]}, "exact", 1),
        ({"max_depth": [None, 2, 30], "min_samples_split": [2, 3]}, "exact", 3),
        ({"max_depth": [None, 2, 30], "min_samples_split": [2, 9]}, "all", 1),
    ],
)
def test_only_the_trees_that_a_limit_touches_are_grown_again(grid, level, n_per_member):
    X, y = regression()
    models = models_of(RandomForestRegressor(), {**grid, "n_estimators": [2, 5]})
    with counting(DecisionTreeRegressor) as counter:
        run = Case(models, X, y, cv=one_split(X), level=level).shared()
    assert run.n_derived == len(models)
    n_audited = 4 if level == "all" else 0
    assert counter["calls"] == 5 * n_per_member + n_audited


def test_an_alpha_from_the_pruning_path_is_a_tie_that_scikit_learn_settles():
    X, y = classification()
    tree, splits = DecisionTreeClassifier(random_state=0), one_split(X)
    train = np.arange(len(y)) % 4 > 0
    alphas = np.unique(tree.cost_complexity_pruning_path(X[train], y[train]).ccp_alphas)
    models = models_of(tree, {"ccp_alpha": [*alphas, *np.nextafter(alphas[1:], 0)]})
    assert_all_derived_and_identical(Case(models, X, y, EVERY_RESPONSE, cv=splits, X_new=X))


def test_invalid_limits_fail_alone_and_invalid_rows_as_in_refits():
    X, y = regression()
    grid = [{"max_depth": [0, 2, 3, 2.0]}, {"min_samples_split": [1]}, {"max_features": [0]}]
    assert Case(models_of(DecisionTreeRegressor(), grid), X, y, cv=2).checked().n_derived == 2 * 2
    X[0, 0] = np.inf
    run = Case(models_of(RandomForestRegressor(2), {"max_depth": [2, 3]}), X, y, cv=2).checked()
    assert len(run.failures) == 2 * 2


@pytest.mark.slow
def test_a_search_equals_that_of_scikit_learn(place):
    X, y = classification()
    grid = {"n_estimators": [2, 5], "max_depth": [None, 2, 20], "min_samples_leaf": [1, 3]}
    arguments, options = (RandomForestClassifier(random_state=0), grid), {"cv": 2}
    ours = dcv.GridSearchCV(*arguments, **options, return_train_score=True, **place).fit(X, y)
    theirs = GridSearchCV(*arguments, **options, return_train_score=True).fit(X, y)
    for name in ("mean_test_score", "mean_train_score", "rank_test_score"):
        np.testing.assert_array_equal(ours.cv_results_[name], theirs.cv_results_[name])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_trees():
    X, y = regression(1000)

    def peak(size):
        models = models_of(ExtraTreesRegressor(size), {"max_depth": [None, 4]})
        case = Case(models, X, y, cv=one_split(X))
        tracemalloc.start()
        try:
            assert case.shared().n_derived == 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The least of three, since the threads of other tests' clusters allocate too.
    assert peak(5) * 1.2 > min(peak(100) for _ in range(3))


def _off_by_one(name):
    def change(fit):
        def changed(self, *args, **kwargs):
            if (value := getattr(self, name)) and value > 2:
                setattr(self, name, value - 1)
            return fit(self, *args, **kwargs)

        return changed

    return change


def _pruned_twice_as_hard(fit):
    def changed(self, *args, **kwargs):
        self.ccp_alpha *= 2
        return fit(self, *args, **kwargs)

    return changed


@pytest.mark.parametrize(
    ("grid", "change", "level"),
    [
        ({"ccp_alpha": [0.0, 0.1]}, _pruned_twice_as_hard, "exact"),
        ({"ccp_alpha": [0.0, 0.1]}, _pruned_twice_as_hard, "all"),
        ({"max_leaf_nodes": [4, 9]}, _off_by_one("max_leaf_nodes"), "exact"),
        ({"max_depth": [None, 3]}, _off_by_one("max_depth"), "all"),
    ],
)
def test_the_audit_notices_a_parameter_that_acts_otherwise(grid, change, level, monkeypatch):
    monkeypatch.setattr(DecisionTreeRegressor, "fit", change(DecisionTreeRegressor.fit))
    run = Case(models_of(DecisionTreeRegressor(), grid), *regression(), level=level).checked()
    assert [message.reason.code for message in run.messages] == [Code.FAILED_AUDIT]
    assert run.n_derived == 0


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, RandomForestRegressor])
def test_with_one_column_no_random_number_matters_and_a_cut_equals_a_refit(kind):
    X, y = regression(columns=1)
    estimator = kind(2) if kind is RandomForestRegressor else kind()
    grid = [{"max_depth": [2, 4], "min_samples_split": [5, 12], "ccp_alpha": [0.0, 0.02]}, GRID[1]]
    case = Case(models_of(estimator, grid), X, y, cv=one_split(X), level="all")
    assert_all_derived_and_identical(case)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_a_cut_forest_is_within_the_noise_of_its_trees_of_a_refit(kind):
    X, y = regression(120)
    forest, is_test = kind(300, max_features=2, random_state=0), np.arange(len(y)) % 4 == 0
    models = models_of(forest, [{"max_depth": [None, 3]}, {"min_samples_split": [20]}])
    run = Case(models, X, y, cv=one_split(X), level="all").shared()
    assert run.n_derived == 3
    for at in (1, 2):
        refit = clone(models[at]).fit(X[~is_test], y[~is_test])
        each = np.array([tree.predict(X[is_test]) for tree in refit])
        gaps = run.of(at)[0].responses["predict"] - each.mean(axis=0)
        # Independent forests would give 1, and these share their samples and their first nodes.
        assert 0 < np.mean(gaps**2 / (2 * each.var(axis=0) / len(each))) < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("form", DATA)
def test_the_audit_of_a_cut_raises_no_false_alarm(form):
    X, y = DATA[form](*classification(80))
    for seed in range(20):
        tree = DecisionTreeClassifier(
            splitter=["best", "random"][seed % 2], min_impurity_decrease=0.004 * (seed % 3)
        )
        grown = []
        for depth, split in [(None, 2), (3, 2), (None, 12), (5, 7)]:
            given = {
                "max_depth": depth,
                "min_samples_split": split,
                "min_samples_leaf": 1 + seed % 3,
            }
            tree.set_params(**given, max_features=2, random_state=seed).fit(X, y)
            grown.append(Nodes(tree.tree_, Limits.of(tree.get_params(), 80)))
        assert all(grown[0].begins_like(each) for each in grown)


def test_cut_answers_do_not_depend_on_the_number_of_workers():
    grid = {"max_depth": [None, 2], "min_samples_split": [2, 9], "min_samples_leaf": [1, 2]}
    X, y = regression()
    case = Case(models_of(ExtraTreeRegressor(max_features=1), grid), X, y, cv=2, level="all")
    assert len(case.jobs(16)) > len(case.jobs(1))
    case.assert_equal(case.shared(16), case.shared(1))


@pytest.mark.parametrize(("row", "n_derived"), [(list, 4), (np.asarray, 2)])
def test_one_column_is_not_all_the_columns_of_a_list_of_rows(row, n_derived):
    X, y = regression()
    grid = {"max_features": [1, 1.0], "max_depth": [2, 3]}
    models = models_of(DecisionTreeRegressor(random_state=0), grid)
    assert Case(models, list(map(row, X)), y, cv=one_split(X)).checked().n_derived == n_derived
