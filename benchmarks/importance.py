"""Permutation importance of a forest, against a loop over scikit-learn's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import StratifiedKFold

import dcv
from benchmarks.harness import Peer, Row, race, warm_up

FOREST, FOLDS, METRIC = (
    RandomForestClassifier(random_state=0),
    StratifiedKFold(5),
    "neg_brier_score",
)


def run() -> Iterator[Row]:
    warm_up()
    X, y = load_breast_cancer(return_X_y=True)
    for n_jobs in 1, 2:
        result = dcv.evaluate(FOREST, X, y, cv=FOLDS, scoring=METRIC, n_jobs=n_jobs, progress=False)
        loop = Peer("permutation_importance", partial(_looped, X, y, n_jobs), at_least=3)
        work = f"Forest, 5 folds × 30 columns × 5 permutations, n_jobs={n_jobs}"
        yield from race(work, partial(_ours, result), loop, agree=_agree)


def _ours(result):
    """The result keeps no models, so this fits each fold again, as the loop does."""
    return dcv.importance(result, n_repeats=5)["importance"].sort_index().to_numpy()


def _looped(X, y, n_jobs):
    settings = {"scoring": METRIC, "n_repeats": 5, "n_jobs": n_jobs, "random_state": 0}
    found = [
        permutation_importance(FOREST.fit(X[train], y[train]), X[test], y[test], **settings)
        for train, test in FOLDS.split(X, y)
    ]
    return np.mean([each.importances_mean for each in found], axis=0)


def _agree(ours, theirs):
    """The two draw different permutations, so they agree only up to that noise."""
    np.testing.assert_allclose(ours, theirs, atol=0.2 * theirs.max())
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98
