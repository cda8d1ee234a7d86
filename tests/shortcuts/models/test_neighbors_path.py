"""A grid of neighbours keeps the tied rows that each candidate's own search would."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from dcv.shortcuts.models.neighbors import manhattan, ties
from tests.shortcuts.sharing_harness import RESPONSES, Case

SIZES = [1, 2, 4, 9, 16]


def table(rows, columns, seed=0):
    """Return rare flags and a small count, with labels that equal rows need not share."""
    rng = np.random.default_rng(seed)
    X = (rng.random((rows, columns)) < 2.5 / columns).astype(float)
    X[:, 0] = rng.integers(0, 4, rows)
    return X, np.where(rng.random(rows) < 0.15, rng.integers(0, 3, rows), X[:, 0] // 2).astype(int)


def case_of(kind, X, y, n_test, outputs=RESPONSES, scoring=None, **options):
    rows = np.arange(len(y))
    splits = [(rows[n_test:], rows[:n_test]), (rows[:-n_test], rows[-n_test:])]
    models = [kind(k, weights=each, **options) for k in SIZES for each in ("uniform", "distance")]
    return Case(models, X, y, outputs, cv=Splits.of(splits, len(y)), scoring=scoring)


def assert_all_derived(case):
    run = case.checked()
    assert not run.messages
    assert run.n_derived == 2 * 2 * len(SIZES)


FORMS = {
    "integers": lambda X: X.astype(int),
    "scaled": scale,
    "float32": lambda X: np.float32(scale(X)),
    "sparse": lambda X: sparse.csr_array(scale(X, with_mean=False)),
    "frame": lambda X: pd.DataFrame(scale(X)).add_prefix("x"),
}


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("columns", [6, 20])
def test_ties_cost_no_fit(kind, columns):
    X, y = table(300, columns)
    assert_all_derived(case_of(kind, scale(X), y, 101))


def test_a_tie_that_cannot_change_the_winner_is_not_searched_again_for_labels(monkeypatch):
    (X, y), nearest, marked = table(400, 16), ties.Search.nearest, []

    def counted(search, size, again=None):
        marked.append(0 if again is None else again.sum())
        return nearest(search, size, again)

    monkeypatch.setattr(ties.Search, "nearest", counted)
    case_of(KNeighborsClassifier, scale(X), y, 150).shared()
    n_for_probabilities, marked[:] = sum(marked), []
    case = case_of(KNeighborsClassifier, scale(X), y, 150, Outputs(scores=True), "accuracy")
    assert_all_derived(case)
    assert 0 < sum(marked) < 0.7 * n_for_probabilities


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "form"),
    [
        *(("euclidean", form) for form in FORMS),
        *(("manhattan", form) for form in ("frame", "sparse")),
        ("cosine", "float32"),
    ],
)
def test_ties_in_every_form_of_data(form, metric):
    X, y = table(900, 18)
    assert_all_derived(case_of(KNeighborsClassifier, FORMS[form](X), y, 275, metric=metric))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree", "brute"])
def test_ties_among_several_outputs_and_on_the_training_rows(algorithm):
    X, y = table(200, 8)
    outputs, y = Outputs(responses=True, train_scores=True), np.column_stack([y, X[:, 1]])
    options = {"algorithm": algorithm, "leaf_size": 3}
    assert_all_derived(case_of(KNeighborsRegressor, scale(X), y, 70, outputs, **options))


@pytest.mark.slow
@pytest.mark.parametrize(("order", "n_test"), [("C", 60), ("F", 60), ("F", 620)])
def test_ties_are_kept_as_by_several_threads(order, n_test, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # or scikit-learn takes no more than it has cores
    X, y = table(1200, 16)
    with threadpool_limits(2, "openmp"):
        X = np.asarray(scale(X), order=order)
        assert_all_derived(case_of(KNeighborsClassifier, X, y, n_test, p=1))


def test_only_the_tied_queries_are_searched_again(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) % 2
    X[201], X[7] = X[200], X[200] + 1e-3
    model = KNeighborsClassifier(3, p=1).fit(X[100:], y[100:])
    search, asked = ties.Search(model, X[100:], y[100:], X[:100]), []
    kneighbors = model.kneighbors
    monkeypatch.setattr(model, "kneighbors", lambda X, k: asked.append(len(X)) or kneighbors(X, k))
    assert search.is_tied(1)[7]
    _, labels = search.nearest(1, again=search.is_tied(1))
    np.testing.assert_array_equal(labels, y[100:][kneighbors(X[:100], 1)[1]])
    assert sum(asked) <= search.is_tied(1).sum() + 2 < 10


def test_the_quick_manhattan_search_finds_the_same_distances_or_declines():
    X = scale(table(500, 18)[0]) + np.linspace(0, 1e-3, 500)[:, None]
    model = KNeighborsRegressor(7, p=1).fit(X[50:], X[50:, 0])
    distances, found = manhattan.nearest(X[:50], X[50:], 7)
    np.testing.assert_allclose(distances, model.kneighbors(X[:50])[0], rtol=1e-14)
    np.testing.assert_allclose(distances, np.abs(X[50:][found] - X[:50, None]).sum(axis=2))
    assert manhattan.nearest(X[:50], np.zeros((450, 18)), 7) is None


def test_a_missing_value_in_a_later_split_fails_as_in_separate_fits():
    X, y = table(90, 5)
    X[-1, 0], rows = np.nan, np.arange(90)
    splits = Splits.of([(rows[10:80], rows[:10]), (rows[:80], rows[80:])], 90)
    run = Case([KNeighborsClassifier(k) for k in (1, 2, 3)], X, y, cv=splits).checked()
    assert len(run.failures) == 3
    assert run.n_derived > 0
    assert not run.messages
