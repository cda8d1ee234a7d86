"""Tells each boosting library to stop early, or to run for a given number of rounds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.model import Params, task_of
from dcv.core.rows import take_rows
from dcv.fitting.cloning import is_from
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions

_WITHOUT_PROBABILITIES = "binary:logitraw", "binary:hinge", "multi:softmax"


@dataclass(frozen=True)
class Rows:
    """Holds features and labels, with the per-row arguments of the booster's ``fit``."""

    X: Any
    y: Any
    arguments: Mapping[str, Any]

    def take(self, rows: IntArray) -> "Rows":
        arguments = {name: take_rows(value, rows) for name, value in self.arguments.items()}
        return Rows(take_rows(self.X, rows), self.y[rows], arguments)


class Score:
    """Computes a metric from the probabilities or numbers predicted for the validation rows."""

    def __init__(self, metric: Metric, model: Any, train: Rows, valid: Rows) -> None:
        # The training labels follow, so that the target has every class that the model knows.
        self._target = Target(np.concatenate([valid.y, train.y]), task_of(model))
        self._tests = Ragged.of([np.arange(len(valid.y))])
        weights = valid.arguments.get("sample_weight")
        params = Params({} if weights is None else {"sample_weight": weights})
        self.metric = replace(metric, params=params)

    def __call__(self, predicted: Array) -> float:
        responses = {"predict": predicted}
        if self._target.is_single_label:
            proba = np.c_[1 - predicted, predicted] if predicted.ndim == 1 else predicted
            responses = {
                "predict": self._target.classes[proba.argmax(axis=1)],
                "predict_proba": proba,
                "decision_function": logit(proba[:, 1] if proba.shape[1] == 2 else proba),
            }
        elif self._target.has_classes:
            responses = {"predict": (predicted > 0.5).astype(int), "predict_proba": predicted}
        scores = Predictions(self._target, self._tests, responses).score(self.metric)
        if np.isnan(scores.values[0]):
            raise ValueError(
                f"{self.metric.name} has no value on EarlyStopping's {len(predicted)} validation "
                "rows. Raise validation_fraction, or choose another scoring."
            ) from scores.errors.get(0)
        return float(scores.values[0])


class Booster(ABC):
    """Adapts an unfitted booster. ``params`` are the fit arguments that are not per row."""

    takes_codes = False
    """This says whether a classifier must be given its labels as 0, 1, ..."""

    def __init__(self, model: Any, params: Mapping[str, Any]) -> None:
        self.model, self.params = model, params

    @abstractmethod
    def fit_stopping(self, train: Rows, valid: Rows, patience: int, score: Score | None) -> int:
        """Fit until validation stops improving, and return the best number of rounds."""

    @abstractmethod
    def settings_for(self, rounds: int) -> dict[str, Any]:
        """After ``fit_stopping``, return the parameters that make a copy run just these rounds."""

    def fit(self, rows: Rows, **more: Any) -> None:
        self.model.fit(rows.X, rows.y, **{**self.params, **_with_query_sizes(rows), **more})

    def _replacing(self, aliases: tuple[str, ...], value: Any) -> dict[str, Any]:
        return {name: value for name in aliases if name in self.model.get_params()}


def booster_for(model: Any, params: Mapping[str, Any]) -> Booster:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    for library, kind in (("lightgbm", _LightGBM), ("xgboost", _XGBoost), ("catboost", _CatBoost)):
        if is_from(model, (library,)):
            _refuse_dart(model)
            return kind(model, params)
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _Histogram(model, params)
    is_search = hasattr(model, "param_grid") or hasattr(model, "param_distributions")
    advice = (
        " To tune a booster, put EarlyStopping inside the search, and begin the names of the "
        'parameters with "estimator__".'
    )
    raise TypeError(
        "EarlyStopping takes a LightGBM, XGBoost, CatBoost or HistGradientBoosting model, alone or "
        "as the last step of a Pipeline from scikit-learn or imbalanced-learn; got "
        f"{type(model).__name__}.{advice * is_search}"
    )


class _LightGBM(Booster):
    takes_codes = True  # it does not encode the labels in eval_y
    _PATIENCE = (
        "early_stopping_round",
        "early_stopping_rounds",
        "early_stopping",
        "n_iter_no_change",
    )
    _ROUNDS = (
        *("n_estimators", "max_iter", "n_iter", "nrounds", "num_boost_round", "num_iteration"),
        *("num_iterations", "num_round", "num_rounds", "num_tree", "num_trees"),
    )

    def fit_stopping(self, train: Rows, valid: Rows, patience: int, score: Score | None) -> int:
        from lightgbm import early_stopping

        more = _for_validation(
            valid,
            sample_weight="eval_sample_weight",
            init_score="eval_init_score",
            group="eval_group",
        )
        if has_fit_parameter(self.model, "eval_X"):  # LightGBM 4.7 deprecates eval_set
            more |= {"eval_X": (valid.X,), "eval_y": (valid.y,)}
        else:
            more["eval_set"] = [(valid.X, valid.y)]
        stop = early_stopping(patience, verbose=False)
        more["callbacks"] = [*(self.params.get("callbacks") or ()), stop]
        self.model.set_params(**self._replacing(self._PATIENCE, 0))
        if score is not None:
            _refuse_raw_scores(self.model)
            self.model.set_params(metric="None")
            more["eval_metric"] = lambda _, predicted: ("score", score(predicted), True)
        self.fit(train, **more)
        return int(self.model.best_iteration_)

    def settings_for(self, rounds: int) -> dict[str, Any]:
        return self._replacing(self._PATIENCE, 0) | self._replacing(self._ROUNDS, rounds)


class _XGBoost(Booster):
    takes_codes = True

    def fit_stopping(self, train: Rows, valid: Rows, patience: int, score: Score | None) -> int:
        more = _for_validation(
            valid,
            sample_weight="sample_weight_eval_set",
            base_margin="base_margin_eval_set",
            qid="eval_qid",
            group="eval_group",
        )
        more |= {"eval_set": [(valid.X, valid.y)], "verbose": self.params.get("verbose", False)}
        self.model.set_params(early_stopping_rounds=patience)
        own_metric = self.model.eval_metric
        if score is not None:
            _refuse_raw_scores(self.model)

            def loss(_: Any, predicted: Array, sample_weight: Any = None) -> float:
                return -score(predicted)

            self.model.eval_metric = loss
        self.fit(train, **more)
        self.model.eval_metric = own_metric  # a local function cannot be pickled
        return int(self.model.best_iteration) + 1

    def settings_for(self, rounds: int) -> dict[str, Any]:
        return {"n_estimators": rounds, "early_stopping_rounds": None}


class _CatBoost(Booster):
    _ROUNDS = "iterations", "n_estimators", "num_boost_round", "num_trees"

    def fit_stopping(self, train: Rows, valid: Rows, patience: int, score: Score | None) -> int:
        pool = self._pool(valid)
        if score is None:
            self.fit(train, eval_set=pool, early_stopping_rounds=patience, use_best_model=True)
        else:
            # CatBoost gives a custom metric only raw values, so the rounds are scored afterwards.
            self.fit(train, use_best_model=False)
            self.model.shrink(self._best_round(pool, patience, score))
        return int(self.model.tree_count_)

    def settings_for(self, rounds: int) -> dict[str, Any]:
        # Left unset, the learning rate would be chosen anew for the smaller number of rounds.
        rate = (
            {} if "eta" in self.model.get_params() else {"learning_rate": self.model.learning_rate_}
        )
        count = self._replacing(self._ROUNDS, rounds) or {"iterations": rounds}
        return {**count, **rate, "use_best_model": False}

    def _pool(self, rows: Rows) -> Any:
        from catboost import Pool

        given = {**self.model.get_params(), **self.params}
        columns = {
            f"{k}_features": given.get(f"{k}_features") for k in ("cat", "text", "embedding")
        }
        known = rows.arguments.keys() & {"baseline", "group_id", "group_weight", "subgroup_id"}
        per_row = {name: rows.arguments[name] for name in known}
        return Pool(
            rows.X, rows.y, weight=rows.arguments.get("sample_weight"), **per_row, **columns
        )

    def _best_round(self, pool: Any, patience: int, score: Score) -> int:
        model, best, best_round = self.model, -np.inf, 1
        staged = model.staged_predict_proba if is_classifier(model) else model.staged_predict
        stages = staged(pool, thread_count=model.get_params().get("thread_count", -1))
        for round, predicted in enumerate(stages, 1):
            if (value := score(predicted)) > best:
                best, best_round = value, round
            elif round - best_round >= patience:
                break
        return best_round


class _Histogram(Booster):
    def fit_stopping(self, train: Rows, valid: Rows, patience: int, score: Score | None) -> int:
        model = self.model
        if not has_fit_parameter(model, "X_val"):
            raise TypeError(
                "HistGradientBoosting takes validation rows from scikit-learn 1.7 on. Upgrade it, "
                "or give EarlyStopping a LightGBM, XGBoost or CatBoost model."
            )
        model.set_params(early_stopping=True, n_iter_no_change=patience)
        if score is not None:
            model.scoring = score.metric.scorer
        weights = valid.arguments.get("sample_weight")
        self.fit(train, X_val=valid.X, y_val=valid.y, sample_weight_val=weights)
        return int(np.argmax(model.validation_score_))

    def settings_for(self, rounds: int) -> dict[str, Any]:
        return {"max_iter": max(rounds, 1), "early_stopping": False}


def _for_validation(valid: Rows, **names: str) -> dict[str, Any]:
    """Return the validation rows' arguments, under the names that the library has for them."""
    given = _with_query_sizes(valid)
    return {names[name]: [value] for name, value in given.items() if name in names}


def _with_query_sizes(rows: Rows) -> dict[str, Any]:
    """Turn a ranker's ``group`` from each row's query back into the sizes that it takes."""
    arguments = dict(rows.arguments)
    if "group" in arguments:
        arguments["group"] = np.unique(arguments["group"], return_counts=True)[1]
    return arguments


def _refuse_dart(model: Any) -> None:
    params = model.get_params()
    if any(
        params.get(name) == "dart" for name in ("boosting_type", "boosting", "boost", "booster")
    ):
        raise ValueError(
            "A dart booster cannot stop early: later rounds reweight the earlier trees, so the "
            "best round is lost. Tune n_estimators with a search, or use plain boosting."
        )


def _refuse_raw_scores(model: Any) -> None:
    objective = model.get_params().get("objective")
    if is_classifier(model) and (callable(objective) or objective in _WITHOUT_PROBABILITIES):
        raise ValueError(
            f"The objective {objective!r} gives no probabilities for EarlyStopping's scoring to "
            "score. Leave scoring out, and give the booster a metric of its own."
        )
