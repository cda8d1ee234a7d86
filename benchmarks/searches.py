"""The 5-fold searches that people run most, against those of scikit-learn and dask-ml.

``python -m benchmarks searches`` runs everything. For a part, or a quick look while tuning::

    python -m benchmarks.searches forest tree --jobs 1 --no-dask-ml
    python -m benchmarks.searches svc --jobs 1 --no-dask-ml --scale 0.3 --processor-time
"""

import argparse
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, randint
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import dcv
from benchmarks._tables import survey
from benchmarks.harness import Row, assert_close, dask_client, print_table, warm_up

SECONDS_PER_CONTENDER, MOST_ROUNDS = 4.0, 3
LOOSE_AGREEMENT = 0.05  # of a mean score at the level "all"; the tests hold it to its promises


@dataclass(frozen=True)
class Search:
    """Each ``by_`` method returns every candidate's score on every split, and refits the best."""

    title: str
    shape: tuple[int, int]
    last_step: Any
    parameters: dict[str, Any]
    is_scaled: bool = False
    at_least: float = 1
    n_sampled: int | None = None

    def data(self, scale: float = 1) -> tuple[Any, Any]:
        return _table(int(self.shape[0] * scale), self.shape[1], is_classifier(self.last_step))

    @property
    def estimator(self) -> Any:
        steps = [("scale", StandardScaler()), ("model", self.last_step)]
        return Pipeline(steps) if self.is_scaled else self.last_step

    @property
    def grid(self) -> dict[str, Any]:
        prefix = "model__" if self.is_scaled else ""
        return {prefix + name: values for name, values in self.parameters.items()}

    def by_dcv(self, X: Any, y: Any, n_jobs: int = 1, shortcuts: str = "exact") -> Any:
        return self._by(dcv, X, y, n_jobs=n_jobs, shortcuts=shortcuts)

    def by_scikit_learn(self, X: Any, y: Any, n_jobs: int = 1) -> Any:
        return self._by(model_selection, X, y, n_jobs=n_jobs)

    def by_dask_ml(self, X: Any, y: Any, client: Any) -> Any:
        from dask_ml import model_selection as library

        with client.as_current() if client else nullcontext():
            return self._by(library, X, y, scheduler=client or "synchronous", iid=False)

    def _by(self, library: Any, X: Any, y: Any, **options: Any) -> Any:
        search = library.GridSearchCV
        if self.n_sampled:
            search = partial(library.RandomizedSearchCV, n_iter=self.n_sampled, random_state=0)
        results = search(self.estimator, self.grid, cv=5, **options).fit(X, y).cv_results_
        return np.column_stack([results[f"split{at}_test_score"] for at in range(5)])


class Permutations(Search):
    def _by(self, library: Any, X: Any, y: Any, **options: Any) -> Any:
        test = library.permutation_test_score
        score, permuted, _ = test(self.estimator, X, y, cv=5, **self.parameters, **options)
        return np.append(score, permuted)[:, None]


_table = cache(survey)
_SPLITS = {"min_samples_split": [2, 5, 10]}
_SIZES = {"n_estimators": [50, 100, 200]}
TWELVE = {
    "forest": Search(
        "Forest: 3 sizes × 4 depths × 3 splits × 3 leaves",
        (1000, 17),
        RandomForestClassifier(random_state=0),
        {**_SIZES, "max_depth": [None, 10, 20, 30], **_SPLITS, "min_samples_leaf": [1, 2, 4]},
        at_least=4,
    ),
    "forest_regressor": Search(
        "Forest regressor: 3 sizes × 3 depths × 3 splits",
        (500, 13),
        RandomForestRegressor(random_state=0),
        {**_SIZES, "max_depth": [None, 10, 20], **_SPLITS},
    ),
    "tree": Search(
        "Tree: 2 criteria × 5 depths × 3 splits × 3 `ccp_alpha`",
        (4000, 22),
        DecisionTreeClassifier(random_state=0),
        {
            "criterion": ["gini", "entropy"],
            "max_depth": [None, 3, 5, 10, 20],
            **_SPLITS,
            "ccp_alpha": [0.0, 0.001, 0.01],
        },
    ),
    "logistic": Search(
        "S + logistic: 13 C",
        (2000, 56),
        LogisticRegression(max_iter=1000),
        {"C": np.logspace(-3, 3, 13)},
        is_scaled=True,
    ),
    "logistic_l1": Search(
        "S + logistic: 4 C × L1, L2 × liblinear, saga",
        (1500, 57),
        LogisticRegression(max_iter=1000, random_state=0),
        {"C": [0.01, 0.1, 1, 10], "l1_ratio": [1, 0], "solver": ["liblinear", "saga"]},
        is_scaled=True,
    ),
    "svc": Search(
        "S + `SVC`: 3 C × 4 gamma × rbf, linear",
        (1000, 17),
        SVC(),
        {"C": [0.1, 1, 10], "gamma": ["scale", 0.001, 0.01, 0.1], "kernel": ["rbf", "linear"]},
        is_scaled=True,
    ),
    "svc_rbf": Search(
        "S + `SVC`, rbf: 4 C × 4 gamma",
        (2000, 56),
        SVC(),
        {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1, 1]},
        is_scaled=True,
    ),
    "neighbours": Search(
        "S + neighbours: 11 k × 2 weights × 2 metrics",
        (4000, 22),
        KNeighborsClassifier(),
        {
            "n_neighbors": list(range(1, 22, 2)),
            "weights": ["uniform", "distance"],
            "metric": ["euclidean", "manhattan"],
        },
        is_scaled=True,
        at_least=12,
    ),
    "elastic_net": Search(
        "S + elastic net: 5 alpha × 3 `l1_ratio`",
        (3000, 265),
        ElasticNet(),
        {"alpha": [0.0001, 0.001, 0.01, 0.1, 1], "l1_ratio": [0.2, 0.5, 0.8]},
        is_scaled=True,
        at_least=8,
    ),
    "gradient_boosting": Search(
        "`GradientBoosting`: 3 sizes × 2 rates × 2 depths",
        (1000, 8),
        GradientBoostingRegressor(random_state=0),
        {**_SIZES, "learning_rate": [0.01, 0.1], "max_depth": [3, 5]},
    ),
    "xgboost": Search(
        "XGBoost: 3 sizes × 2 rates × 3 depths",
        (4000, 22),
        XGBClassifier(n_jobs=1, random_state=0),
        {**_SIZES, "learning_rate": [0.01, 0.1], "max_depth": [3, 5, 7]},
    ),
    "lightgbm": Search(
        "LightGBM: 3 sizes × 3 depths × 2 `num_leaves`",
        (1500, 57),
        LGBMClassifier(n_jobs=1, random_state=0, verbose=-1),
        {**_SIZES, "max_depth": [3, 5, -1], "num_leaves": [31, 63]},
    ),
}
SEARCHES = {
    **TWELVE,
    "sampled": Search(
        "Nothing to share: 20 sampled trees",
        (4000, 22),
        DecisionTreeClassifier(random_state=0),
        {
            "max_features": loguniform(0.2, 0.8),
            "min_samples_leaf": randint(1, 50),
            "min_weight_fraction_leaf": loguniform(1e-5, 1e-3),
        },
        n_sampled=20,
    ),
    "permutations": Permutations(
        "200 permutations of a ridge", (2000, 56), Ridge(), {"n_permutations": 200}, at_least=30
    ),
}
_MEAN_AT_LEAST = {("exact", "scikit-learn"): 2.7, ("all", "scikit-learn"): 5.5}


def _in_turn(contenders: dict[str, Callable[[], Any]], clock: Any) -> tuple[dict, dict]:
    """Return each contender's median seconds, and its answer. Only brief ones are repeated."""
    seconds, answers = defaultdict(list), {}
    for round in range(MOST_ROUNDS):
        for name in list(contenders)[:: -1 if round % 2 else 1]:
            if sum(seconds[name]) < SECONDS_PER_CONTENDER:
                with warnings.catch_warnings(action="ignore"):
                    started = clock()
                    answers[name] = contenders[name]()
                    seconds[name].append(clock() - started)
    return {name: statistics.median(own) for name, own in seconds.items()}, answers


def _measure(
    search: Search, scale: float, n_jobs: int, dask_ml: bool, client: Any, clock: Any
) -> dict[str, float]:
    X, y = search.data(scale)
    contenders = {
        "exact": partial(search.by_dcv, X, y, n_jobs),
        "scikit-learn": partial(search.by_scikit_learn, X, y, n_jobs),
        "all": partial(search.by_dcv, X, y, n_jobs, "all"),
    }
    if dask_ml and not isinstance(search, Permutations):
        contenders["dask-ml"] = partial(search.by_dask_ml, X, y, client)
    seconds, answers = _in_turn(contenders, clock)
    for peer in answers.keys() - {"exact", "all"}:
        assert_close(answers["exact"], answers[peer])
    means = answers["all"].mean(axis=1), answers["exact"].mean(axis=1)
    np.testing.assert_allclose(*means, rtol=0, atol=LOOSE_AGREEMENT)
    return seconds


def _import_libraries() -> None:
    for name in ("dask_ml.model_selection", "lightgbm", "xgboost"):
        import_module(name)


def run(
    names: Sequence[str] = (),
    jobs: Sequence[int] = (1, 2),
    dask_ml: bool = True,
    scale: float = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> Iterator[Row]:
    """dask-ml runs beside the largest number of jobs only."""
    for n_jobs in jobs:
        ratios, has_dask_ml = defaultdict(list), dask_ml and n_jobs == max(jobs)
        with dask_client(n_jobs) if has_dask_ml and n_jobs > 1 else nullcontext() as client:
            if client:
                client.run(_import_libraries)
            for name in names or SEARCHES:
                search = SEARCHES[name]
                if n_jobs > 1:
                    warm_up(search.estimator)
                seconds = _measure(search, scale, n_jobs, has_dask_ml, client, clock)
                work = f"{search.title}, {len(search.data(scale)[1]):,} × {search.shape[1]}"
                for level, peer in [
                    *_MEAN_AT_LEAST,
                    *[("exact", "dask-ml")] * ("dask-ml" in seconds),
                ]:
                    ratio = seconds[peer] / seconds[level]
                    ratios[level, peer] += [ratio] * (name in TWELVE)
                    at_least = search.at_least if peer == "scikit-learn" else None
                    detail = f"{seconds[level]:.3g} s against {seconds[peer]:.3g} s"
                    measure = f"× {peer}, {level}, n_jobs={n_jobs}"
                    yield Row(work, measure, ratio, at_least, detail=detail)
        for (level, peer), own in ratios.items():
            if len(own) > 1:
                at_least = _MEAN_AT_LEAST.get((level, peer)) if len(own) == len(TWELVE) else None
                work, measure = f"Geometric mean of {len(own)}", f"× {peer}, {level}, {n_jobs=}"
                yield Row(work, measure, statistics.geometric_mean(own), at_least)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time some of the searches.")
    parser.add_argument("names", nargs="*", help=", ".join(SEARCHES))
    parser.add_argument("--jobs", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--no-dask-ml", action="store_true")
    parser.add_argument("--scale", type=float, default=1, help="the share of the rows to use")
    parser.add_argument("--processor-time", action="store_true", help="for --jobs 1 only")
    given = parser.parse_args()
    if unknown := set(given.names) - set(SEARCHES):
        parser.error(f"no search {', '.join(unknown)}; choose from {', '.join(SEARCHES)}")
    if given.processor_time and given.jobs != [1]:
        parser.error("--processor-time cannot see workers; add --jobs 1")
    clock = time.process_time if given.processor_time else time.perf_counter
    print_table("searches", run(given.names, given.jobs, not given.no_dask_ml, given.scale, clock))


if __name__ == "__main__":
    main()
