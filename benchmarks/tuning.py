"""Racing 100 LightGBM candidates on 10 folds, and a nested search on a wide cluster."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import optuna
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import loguniform, randint, uniform
from sklearn import datasets
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    HalvingRandomSearchCV,
    KFold,
    ParameterSampler,
    RandomizedSearchCV,
)

import dcv
from benchmarks.harness import Row, dask_client, timed, warm_up

N_CANDIDATES, N_FOLDS, N_SEEDS, N_ROUNDS = 100, 10, 20, 3
SPACE = {
    "learning_rate": loguniform(0.01, 0.5),
    "num_leaves": randint(2, 32),
    "min_child_samples": randint(5, 100),
    "colsample_bytree": uniform(0.3, 0.7),
    "reg_lambda": loguniform(0.01, 100),
}
SMALL = {"n_estimators": 40, "max_bin": 63, "n_jobs": 1, "verbose": -1}


def problems():
    rare = datasets.make_classification(3000, 15, n_informative=8, weights=[0.9], random_state=0)
    friedman = datasets.make_friedman1(2000, noise=1.0, random_state=0)
    cancer = datasets.load_breast_cancer(return_X_y=True)
    yield "Breast cancer, log loss", LGBMClassifier(**SMALL), *cancer, "neg_log_loss"
    yield "Friedman 1, MSE", LGBMRegressor(**SMALL), *friedman, "neg_mean_squared_error"
    yield "A rare class, AUC", LGBMClassifier(**SMALL), *rare, "roc_auc"


def run() -> Iterator[Row]:
    yield nested()
    warm_up()
    for problem in problems():
        yield from against_peers(*problem)
    for problem in problems():
        yield from over_seeds(*problem)


def over_seeds(work, model, X, y, scoring) -> Iterator[Row]:
    """Each seed has its own candidates and folds. The race takes its fits from the full run's."""
    shares, is_same = [], []
    for seed in range(N_SEEDS):
        models = dcv.grid(model, SPACE, n=N_CANDIDATES, random_state=seed)
        cv = KFold(N_FOLDS, shuffle=True, random_state=seed)
        with TemporaryDirectory() as folder:
            evaluate = partial(dcv.evaluate, models, X, y, cv=cv, scoring=scoring, progress=False)
            full, raced = (evaluate(store=f"{folder}/runs.dcv", race=on) for on in (False, True))
        n_run = raced.work["dropped_after"].fillna(N_FOLDS)
        shares.append(n_run.mean() / N_FOLDS)
        is_same.append(n_run[full.scores()[scoring].groupby("model").mean().idxmax()] == N_FOLDS)
    yield Row(work, "share of the fits", np.mean(shares), at_most=0.3, detail=f"{N_SEEDS} seeds")
    yield Row(work, "same winner", np.mean(is_same), at_least=0.95, detail=f"{N_SEEDS} seeds")


def against_peers(work, model, X, y, scoring) -> Iterator[Row]:
    """All take the same candidates. A winner's score is its mean over all ten folds."""
    cv = KFold(N_FOLDS, shuffle=True, random_state=0)
    shared = {"cv": cv, "scoring": scoring, "random_state": 0, "n_jobs": 2, "refit": False}
    full = RandomizedSearchCV(model, SPACE, n_iter=N_CANDIDATES, **shared)
    searches = {
        "dcv": dcv.RandomizedSearchCV(model, SPACE, n_iter=N_CANDIDATES, race=True, **shared),
        "RandomizedSearchCV": full,
        "HalvingRandomSearchCV": HalvingRandomSearchCV(
            model, SPACE, n_candidates=N_CANDIDATES, min_resources=len(y) // 3, **shared
        ),
    }
    contenders = {name: lambda s=s: s.fit(X, y).best_params_ for name, s in searches.items()}
    for pruner in optuna.pruners.MedianPruner, optuna.pruners.SuccessiveHalvingPruner:
        contenders[pruner.__name__] = partial(by_optuna, pruner, model, X, y, cv, scoring)
    seconds, winners = {name: [] for name in contenders}, {}
    for round in range(N_ROUNDS):
        for name in list(contenders)[:: -1 if round % 2 else 1]:
            taken, winners[name] = timed(contenders[name])
            seconds[name].append(taken)
    table = full.cv_results_
    scores = {n: table["mean_test_score"][table["params"].index(w)] for n, w in winners.items()}
    for name in list(contenders)[1:]:
        ratio = statistics.median(np.divide(seconds[name], seconds["dcv"]))
        detail = (
            f"{np.median(seconds['dcv']):.3g} s against {np.median(seconds[name]):.3g} s; "
            f"winners score {scores['dcv']:.4f} and {scores[name]:.4f}"
        )
        yield Row(work, f"× {name}", ratio, 3 if searches.get(name) is full else None, None, detail)


def by_optuna(pruner, model, X, y, cv, scoring):
    """Run the usual loop, which reports after each fold, in two threads."""
    candidates = list(ParameterSampler(SPACE, N_CANDIDATES, random_state=0))

    def objective(trial):
        scores = []
        for train, test in cv.split(X):
            fitted = clone(model).set_params(**candidates[trial.number]).fit(X[train], y[train])
            scores.append(get_scorer(scoring)(fitted, X[test], y[test]))
            trial.report(np.mean(scores), len(scores))
            if trial.should_prune():
                raise optuna.TrialPruned
        return np.mean(scores)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", pruner=pruner())
    study.optimize(objective, n_trials=N_CANDIDATES, n_jobs=2)
    return candidates[study.best_trial.number]


class Sleeper(DummyRegressor):
    def fit(self, X, y):
        time.sleep(1)
        return super().fit(X, y)


def nested() -> Row:
    """The ideal is 80 inner fits spread evenly over 16 slots, and then the two refits at once."""
    X, y = datasets.make_regression(200, 5, random_state=0)
    search = GridSearchCV(Sleeper(strategy="constant"), {"constant": range(8)}, cv=5)
    with dask_client(2, 8) as client:
        dcv.evaluate(Sleeper(), X, y, client=client, progress=False)
        evaluate = partial(dcv.evaluate, search, X, y, cv=2, client=client, progress=False)
        seconds = statistics.median(timed(evaluate)[0] for _ in range(N_ROUNDS))
    work = "2 outer folds × 40 inner fits of 1 s, 16 slots"
    return Row(work, "share of the ideal", 6 / seconds, at_least=0.75, detail=f"{seconds:.3g} s")
