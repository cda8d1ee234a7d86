"""Assessing a stack by pairs of folds, against scikit-learn's nested cross-validation."""

from collections.abc import Iterator
from typing import Any

from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

import dcv
from benchmarks.harness import Peer, Row, race, warm_up


def run() -> Iterator[Row]:
    warm_up()
    # With 1,000 rows, nine inner folds are exactly the other outer folds, so the scores must agree.
    X, y = make_friedman1(1000, random_state=0)
    y = y > 14
    members = [
        ("forest", RandomForestClassifier(50, random_state=0)),
        ("extra", ExtraTreesClassifier(50, random_state=0)),
    ]

    def ours() -> Any:
        result = dcv.evaluate(members, X, y, cv=KFold(10), n_jobs=2, progress=False)
        return dcv.assess_stack(result, LogisticRegression()).scores().loc["stack", "accuracy"]

    def theirs() -> Any:
        nested = StackingClassifier(members, cv=KFold(9))
        return cross_val_score(nested, X, y, cv=KFold(10), n_jobs=2)

    work = "Assessing a 10-fold stack of two forests, base run included"
    yield from race(work, ours, Peer("scikit-learn", theirs, 1.7), rounds=7)
