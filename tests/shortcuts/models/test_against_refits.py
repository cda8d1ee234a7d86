"""Every family against the refit loop, on hostile data."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import LeaveOneOut
from sklearn.svm import SVR

from dcv.shortcuts.base import Family
from dcv.shortcuts.models.forests import leave_out as forests
from dcv.shortcuts.registry import covered_types
from tests.shortcuts.harness import assert_like_refits, refit
from tests.shortcuts.hostile import DAMAGES, PARAMETERS, make_case, plain, takes_counts

# The share of the splits that each family answers on these cases, less a margin for other machines.
# A family that gives up, or raises, falls back to right answers: only this shows it.
# The shares are far below 1 by design. A case often has a damage that no error bound can vouch for,
# or a step or a setting that the family declines. A comment names the largest of those losses.
ANSWERED = {
    "BernoulliNB": 0.55,
    "ComplementNB": 0.57,
    "DummyClassifier": 0.8,  # weighted ties; NaN or an imputer before it
    "DummyRegressor": 0.68,  # weighted quantiles; NaN
    "ElasticNet": 0.64,
    "GaussianNB": 0.78,
    "GaussianProcessRegressor": 0.34,
    "GridSearchCV": 0.58,
    "KernelRidge": 0.16,
    "KNeighborsClassifier": 0.44,  # tied distances; Jaccard behind a scaler
    "KNeighborsRegressor": 0.47,  # tied distances; near ties in a selector or PCA
    "Lasso": 0.55,
    "LinearDiscriminantAnalysis": 0.44,  # singular covariances; other solvers in float32
    "LinearRegression": 0.34,  # no penalty steadies collinear, constant or offset columns
    "LinearSVC": 0.47,
    "LogisticRegression": 0.56,  # no refit converges, so none can audit it
    "MultinomialNB": 0.7,
    "PLSRegression": 0.53,
    "Ridge": 0.59,
    "RidgeClassifier": 0.48,  # labels too close to call; balanced classes with weights
    "RidgeClassifierCV": 0.4,
    "RidgeCV": 0.4,
    "SVC": 0.3,
    "SVR": 0.21,
}


def test_every_estimator_with_a_shortcut_is_tried():
    assert set(PARAMETERS) == set(covered_types(Family)) - set(forests.FAMILY.estimators)


def check(kind, damage, seed):
    """Odd seeds add a second damage. Returns how many splits were answered, and of how many."""
    rng = np.random.default_rng([seed, *f"{kind.__name__} {damage}".encode()])
    case = make_case(kind, [damage, *rng.choice(list(DAMAGES), seed % 2)], rng)
    run = assert_like_refits(case.estimator, case.X, case.y, case.pairs, case.params, case.X_new)
    # The audit would hide a wrong formula behind right refits.
    assert "failed its audit" not in run.note
    assert ": it raised" not in run.note or not run.responses
    for split in list(run.failures)[:1]:
        with pytest.raises(Exception, match=".") as raised:
            refit(case.estimator, case.X, case.y, *case.pairs[split], case.params)
            refit(case.estimator, case.X, case.y, *case.pairs[split], case.params, case.X_new)
        assert run.failures[split].startswith(raised.type.__name__)
    return len(run.by_shortcut), len(run.responses)


@pytest.mark.slow
@pytest.mark.every_version
@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_a_shortcut_gives_what_refits_give(kind):
    counts = [check(kind, damage, seed) for damage in DAMAGES for seed in range(2)]
    n_answered, n_splits = np.sum(counts, axis=0)
    assert n_answered / n_splits >= ANSWERED[kind.__name__]


@pytest.mark.parametrize("kind", PARAMETERS, ids=lambda kind: kind.__name__)
def test_on_plain_data_a_shortcut_answers_every_split(kind, X, y_real, y_binary):
    X, y = X[:24], (y_binary if is_classifier(plain(kind)) else y_real)[:24]
    X = np.abs(X) if takes_counts(kind) else X
    assert len(assert_like_refits(plain(kind), X, y, LeaveOneOut().split(X)).by_shortcut) == len(X)


def test_duplicate_rows_do_not_send_libsvm_another_way():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(31, 220)), rng.normal(size=31)
    X[20:], y[20:26] = X[:11], y[:6]
    model, pairs = SVR(C=10, epsilon=0), list(LeaveOneOut().split(X))
    run = assert_like_refits(model, X, y, pairs)
    assert len(run.by_shortcut) == len(X)
    for split, pair in enumerate(pairs):
        expected = refit(model, X, y, *pair)["predict"]
        np.testing.assert_allclose(run.responses[split]["predict"], expected, atol=1e-12)
