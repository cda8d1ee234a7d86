"""Every family against the refit loop, on hostile data."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import LeaveOneOut

from dcv.shortcuts.family import Family
from dcv.shortcuts.registry import covered_types
from tests.shortcuts.harness import assert_like_refits, refit
from tests.shortcuts.hostile import DAMAGES, PARAMETERS, make_case

# The share of the splits that each family answers on these cases, less a margin for other machines.
# A family that gives up, or raises, falls back to right answers: only this shows it.
ANSWERED = {
    "DummyClassifier": 0.9,
    "DummyRegressor": 0.68,
    "GaussianNB": 0.74,
    "KernelRidge": 0.16,
    "KNeighborsClassifier": 0.72,
    "KNeighborsRegressor": 0.67,
    "LinearDiscriminantAnalysis": 0.52,
    "LinearRegression": 0.45,
    "LogisticRegression": 0.56,
    "Ridge": 0.59,
    "RidgeClassifier": 0.58,
}


def test_every_estimator_with_a_shortcut_is_tried():
    assert set(PARAMETERS) == set(covered_types(Family))


def check(kind, damage, seed):
    """Odd seeds add a second damage. Returns how many splits were answered, and of how many."""
    rng = np.random.default_rng([seed, *f"{kind.__name__} {damage}".encode()])
    case = make_case(kind, [damage, *rng.choice(list(DAMAGES), seed % 2)], rng)
    run = assert_like_refits(case.estimator, case.X, case.y, case.pairs, case.params)
    # The audit would hide a wrong formula behind right refits.
    assert "failed its audit" not in run.note
    assert "it raised" not in run.note or not run.responses
    for split in list(run.failures)[:1]:
        with pytest.raises(Exception, match=".") as raised:
            refit(case.estimator, case.X, case.y, *case.pairs[split], case.params)
        assert run.failures[split].startswith(raised.type.__name__)
    return len(run.by_shortcut), len(run.responses)


@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_a_shortcut_gives_what_refits_give(kind):
    counts = [check(kind, damage, seed) for damage in DAMAGES for seed in range(2)]
    n_answered, n_splits = np.sum(counts, axis=0)
    assert n_answered / n_splits >= ANSWERED[kind.__name__]


@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_on_plain_data_a_shortcut_answers_every_split(kind, X, y_real, y_binary):
    X, y = X[:24], (y_binary if is_classifier(kind()) else y_real)[:24]
    assert len(assert_like_refits(kind(), X, y, LeaveOneOut().split(X)).by_shortcut) == len(X)
