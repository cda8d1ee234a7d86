"""The drop-ins against their originals: in this process, on joblib's workers, and on Dask."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
from sklearn import ensemble, model_selection
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import dcv
from benchmarks.harness import Peer, Row, dask_client, on_joblib_dask, race, warm_up

Work = Callable[..., Any]


def run() -> Iterator[Row]:
    yield from _in_process()
    warm_up()
    with dask_client() as client:
        yield from _on_workers("1,000 permutations, 5 folds", _permutations, client)
        yield from _on_workers("500 shuffled splits", _shuffles, client)
        yield from _on_workers("Stack of 5 models, 5 folds", _stack, client, ensemble, rounds=21)


def _in_process() -> Iterator[Row]:
    X, y = load_iris(return_X_y=True)
    before = set(psutil.Process().children(recursive=True))
    for model in (DecisionTreeClassifier(random_state=0), LogisticRegression(max_iter=1000)):
        (row,) = race(
            f"5 folds of iris in this process, {type(model).__name__}",
            lambda model=model: dcv.cross_val_score(model, X, y),
            Peer("scikit-learn", lambda model=model: model_selection.cross_val_score(model, X, y)),
            rounds=41,
        )
        yield Row(row.work, "time ÷ scikit-learn's", 1 / row.value, at_most=1.2, detail=row.detail)
    started = set(psutil.Process().children(recursive=True)) - before
    yield Row("5 folds of iris in this process", "processes started", len(started), at_most=0)


def _on_workers(
    name: str, work: Work, client: Any, home: Any = model_selection, rounds: int = 5
) -> Iterator[Row]:
    """Two workers for each contender; against joblib's Dask back end, the same cluster."""
    loky = Peer("scikit-learn n_jobs=2", lambda: work(home, n_jobs=2), at_least=1)
    yield from race(name, lambda: work(dcv, n_jobs=2, progress=False), loky, rounds=rounds)
    on_dask = on_joblib_dask(client, lambda: work(home, n_jobs=-1))
    dask = Peer("joblib on Dask", on_dask, at_least=2)
    yield from race(name, lambda: work(dcv, client=client, progress=False), dask, rounds=rounds)


def _permutations(home: Any, **options: Any) -> Any:
    X, y = load_iris(return_X_y=True)
    score, null, pvalue = home.permutation_test_score(
        DecisionTreeClassifier(random_state=0), X, y, n_permutations=1000, **options
    )
    return np.r_[score, null, pvalue]


def _shuffles(home: Any, **options: Any) -> Any:
    model = make_pipeline(StandardScaler(), LogisticRegression())
    cv = model_selection.ShuffleSplit(500, random_state=0)
    return home.cross_val_score(model, *_CANCER, cv=cv, **options)


def _stack(home: Any, **options: Any) -> Any:
    models = [
        ("linear", make_pipeline(StandardScaler(), LogisticRegression())),
        ("svm", make_pipeline(StandardScaler(), SVC())),
        ("neighbours", make_pipeline(StandardScaler(), KNeighborsClassifier())),
        ("bayes", GaussianNB()),
        ("forest", ensemble.RandomForestClassifier(20, random_state=0)),
    ]
    return home.StackingClassifier(models, **options).fit(*_CANCER).predict_proba(_CANCER[0])


_CANCER = load_breast_cancer(return_X_y=True)
