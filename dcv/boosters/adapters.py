"""Tells each boosting library to stop early, or to run for a given number of rounds."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from dcv.boosters.rankers import query_column
from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.class_columns import on_classes
from dcv.core.dataset import Target
from dcv.core.model import Params, task_of
from dcv.core.parts import is_from
from dcv.core.queries import Queries
from dcv.core.rows import take_rows
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions

_WITHOUT_PROBABILITIES = "binary:logitraw", "binary:hinge", "multi:softmax"


@dataclass(frozen=True)
class FitData:
    """Holds features and labels, with the per-row arguments of the booster's ``fit``."""

    X: Any
    y: Any
    arguments: Mapping[str, Any]
    queries: Queries | None = None

    def take(self, rows: IntArray) -> "FitData":
        arguments = {name: take_rows(value, rows) for name, value in self.arguments.items()}
        return FitData(
            take_rows(self.X, rows), self.y[rows], arguments, take_rows(self.queries, rows)
        )

    def for_fit(self) -> dict[str, Any]:
        """Return the arguments in the form that the library takes."""
        return Params(self.arguments).for_rows(np.arange(len(self.y)))


class ValidationScore:
    """Computes a metric from the probabilities or numbers predicted for the validation rows."""

    def __init__(self, metric: Metric, model: Any, train: FitData, valid: FitData) -> None:
        # The training labels follow, so that the target has every class that the model knows.
        self._target = Target(np.concatenate([valid.y, train.y]), task_of(model))
        self._tests = Ragged.of(
            [np.arange(len(valid.y))] if valid.queries is None else valid.queries.members()
        )
        weights = valid.arguments.get("sample_weight")
        params = Params({} if weights is None else {"sample_weight": weights})
        self.metric = replace(metric, params=params)

    def __call__(self, predicted: Array, booster: Any = None) -> float:
        """Return the score, which for a ranker is the mean over the queries.

        Columns follow the ``classes_`` of ``booster`` if that is given, and are otherwise sorted.
        """
        target, responses = self._target, {"predict": predicted}
        if target.is_single_label:
            proba = np.c_[1 - predicted, predicted] if predicted.ndim == 1 else predicted
            proba = on_classes(target.classes, proba, "predict_proba", booster)
            finite = proba.astype(np.float64).clip(1e-300, 1 - 1e-16)  # certainty has no logit
            responses = {
                "predict": target.classes[proba.argmax(axis=1)],
                "predict_proba": proba,
                "decision_function": logit(finite[:, 1] if finite.shape[1] == 2 else finite),
            }
        elif target.has_classes:
            responses = {"predict": (predicted > 0.5).astype(int), "predict_proba": predicted}
        scores = Predictions(target, self._tests, responses).score(self.metric)
        if np.isnan(scores.values).any():
            raise ValueError(
                f"{self.metric.name} has no value on EarlyStopping's {len(predicted)} validation "
                "rows. Raise validation_fraction, or choose another scoring."
            ) from next(iter(scores.errors.values()), None)
        return float(scores.values.mean())


class Adapter(ABC):
    """Drives one unfitted booster. ``params`` are the fit arguments that are not per row."""

    takes_codes = False
    """Whether a classifier must be given its labels as 0, 1, ..."""

    def __init__(self, model: Any, params: Mapping[str, Any]) -> None:
        self.model, self.params = model, params

    @abstractmethod
    def fit_stopping(
        self, train: FitData, valid: FitData, patience: int, score: ValidationScore | None
    ) -> int:
        """Fit until validation stops improving, and return the best number of rounds."""

    @abstractmethod
    def settings_for(self, rounds: int) -> dict[str, Any]:
        """After ``fit_stopping``, return the parameters that make a copy run just these rounds."""

    def fit(self, rows: FitData, **more: Any) -> None:
        self.model.fit(rows.X, rows.y, **{**self.params, **rows.for_fit(), **more})

    def _under_aliases(self, aliases: tuple[str, ...], value: Any) -> dict[str, Any]:
        """Map to ``value`` those of a parameter's names that the model has."""
        return {name: value for name in aliases if name in self.model.get_params()}


def adapter_for(model: Any, params: Mapping[str, Any]) -> Adapter:
    """Return the adapter of a booster's library, or raise if it cannot stop early."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    for library, kind in (("lightgbm", _LightGBM), ("xgboost", _XGBoost), ("catboost", _CatBoost)):
        if is_from(model, (library,)):
            _refuse_dart(model)
            return kind(model, params)
    if isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _HistGradientBoosting(model, params)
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


class _LightGBM(Adapter):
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

    def fit_stopping(
        self, train: FitData, valid: FitData, patience: int, score: ValidationScore | None
    ) -> int:
        more = _validation_arguments(
            valid,
            sample_weight="eval_sample_weight",
            init_score="eval_init_score",
            group="eval_group",
        )
        if has_fit_parameter(self.model, "eval_X"):  # LightGBM 4.7 deprecates eval_set
            more |= {"eval_X": (valid.X,), "eval_y": (valid.y,)}
        else:
            more["eval_set"] = [(valid.X, valid.y)]
        more["callbacks"] = [*self._callbacks(stopping=False), self._stopper(patience)]
        self.model.set_params(**self._under_aliases(self._PATIENCE, 0))
        if score is not None:
            _refuse_raw_scores(self.model)
            self.model.set_params(metric="None")
            more["eval_metric"] = lambda _, predicted: ("score", score(predicted), True)
        self.fit(train, **more)
        return int(self.model.best_iteration_)

    def settings_for(self, rounds: int) -> dict[str, Any]:
        return self._under_aliases(self._PATIENCE, 0) | self._under_aliases(self._ROUNDS, rounds)

    def fit(self, rows: FitData, **more: Any) -> None:
        super().fit(rows, **{"callbacks": self._callbacks(stopping=False), **more})

    def _callbacks(self, *, stopping: bool) -> list[Any]:
        """Return those of the user's callbacks that stop early, or else the others."""
        given = self.params.get("callbacks") or ()
        return [each for each in given if hasattr(each, "stopping_rounds") == stopping]

    def _stopper(self, patience: int) -> Any:
        """Return a callback with this patience, and the user's other settings for stopping."""
        from lightgbm import early_stopping

        params = self.model.get_params()
        first_only = params.get("first_metric_only") or False
        min_delta = params.get("early_stopping_min_delta") or 0.0
        for own in self._callbacks(stopping=True):
            first_only, min_delta = own.first_metric_only, own.min_delta
        return early_stopping(patience, first_only, verbose=False, min_delta=min_delta)


class _XGBoost(Adapter):
    takes_codes = True

    def fit_stopping(
        self, train: FitData, valid: FitData, patience: int, score: ValidationScore | None
    ) -> int:
        more = _validation_arguments(
            valid,
            sample_weight="sample_weight_eval_set",
            base_margin="base_margin_eval_set",
            qid="eval_qid",
            group="eval_group",
        )
        more |= {"eval_set": [(valid.X, valid.y)], "verbose": self.params.get("verbose", False)}
        own = self.model.callbacks
        stopper = self._stopper(patience)
        if score is not None:
            _refuse_raw_scores(self.model)
            self._stop_on(score, valid, stopper)
        callbacks = [*self._callbacks(stopping=False), stopper]
        self.model.set_params(early_stopping_rounds=None, callbacks=callbacks)
        self.fit(train, **more)
        self.model.callbacks = own  # a local function cannot be pickled
        return int(self.model.best_iteration) + 1

    def settings_for(self, rounds: int) -> dict[str, Any]:
        callbacks = self._callbacks(stopping=False) or None
        return {"n_estimators": rounds, "early_stopping_rounds": None, "callbacks": callbacks}

    def _callbacks(self, *, stopping: bool) -> list[Any]:
        """Return those of the user's callbacks that stop early, or else the others."""
        from xgboost.callback import EarlyStopping

        given = self.model.callbacks or ()
        return [each for each in given if isinstance(each, EarlyStopping) == stopping]

    def _stopper(self, patience: int) -> Any:
        """Return a callback with this patience, and the user's other settings for stopping."""
        from xgboost.callback import EarlyStopping

        stopper = copy.copy([EarlyStopping(rounds=patience), *self._callbacks(stopping=True)][-1])
        stopper.rounds = patience
        return stopper

    def _stop_on(self, score: ValidationScore, valid: FitData, stopper: Any) -> None:
        """Show the callback exact scores. XGBoost rounds a custom metric to six decimals."""
        from xgboost import DMatrix

        settings = "missing", "enable_categorical", "feature_types"
        rows = DMatrix(  # it caches the sum of the trees so far
            valid.X if query_column(self.model, valid.X) is None else valid.X.drop(columns="qid"),
            base_margin=valid.arguments.get("base_margin"),
            nthread=1,
            **{name: getattr(self.model, name) for name in settings},
        )
        decide = stopper.after_iteration

        def after_iteration(booster: Any, epoch: int, _: Any) -> Any:
            return decide(booster, epoch, {"valid": {"score": [score(booster.predict(rows))]}})

        vars(stopper).update(
            after_iteration=after_iteration, maximize=True, data=None, metric_name=None
        )


class _CatBoost(Adapter):
    _ROUNDS = "iterations", "n_estimators", "num_boost_round", "num_trees"

    def fit_stopping(
        self, train: FitData, valid: FitData, patience: int, score: ValidationScore | None
    ) -> int:
        if score is None:
            pool = self._pool(valid)
            self.fit(train, eval_set=pool, early_stopping_rounds=patience, use_best_model=True)
        else:
            # CatBoost gives a custom metric only raw values, so the rounds are scored afterwards.
            self.model.set_params(use_best_model=False)
            self.fit(train, use_best_model=False)
            scores = (score(stage, self.model) for stage in self._staged_predictions(train, valid))
            best = _best_round(scores, patience)
            fewest = self.model.get_params().get("best_model_min_trees", 1)
            self.model.shrink(min(max(best, fewest), self.model.tree_count_))
        return int(self.model.tree_count_)

    def settings_for(self, rounds: int) -> dict[str, Any]:
        # Left unset, the learning rate would be chosen anew for the smaller number of rounds.
        rate = (
            {} if "eta" in self.model.get_params() else {"learning_rate": self.model.learning_rate_}
        )
        count = self._under_aliases(self._ROUNDS, rounds) or {"iterations": rounds}
        return {**count, **rate, "use_best_model": False}

    def _pool(self, rows: FitData) -> Any:
        from catboost import Pool

        given = {**self.model.get_params(), **self.params}
        columns = {
            f"{k}_features": given.get(f"{k}_features") for k in ("cat", "text", "embedding")
        }
        known = "baseline", "group_id", "group_weight", "subgroup_id"
        per_row = {name: value for name, value in rows.for_fit().items() if name in known}
        return Pool(
            rows.X, rows.y, weight=rows.arguments.get("sample_weight"), **per_row, **columns
        )

    def _staged_predictions(self, train: FitData, valid: FitData) -> Iterator[Array]:
        """Yield what ``predict_proba``, or else ``predict``, gives after each round."""
        model, pool = self.model, self._pool(valid)
        method = "predict_proba" if is_classifier(model) else "predict"
        threads = model.get_params().get("thread_count", -1)
        predict = partial(getattr(model, method), pool, thread_count=threads)
        staged = partial(getattr(model, f"staged_{method}"), pool, thread_count=threads)
        # Staged predictions are quicker, but crash on a baseline or a class without rows.
        lacks_class = is_classifier(model) and len(model.classes_) > len(np.unique(train.y))
        if "baseline" not in valid.arguments and not lacks_class:
            # Under some losses, such as Poisson, ``predict`` takes the exponential by itself.
            for settings in [{}] if is_classifier(model) else [{}, {"prediction_type": "Exponent"}]:
                first, own = next(staged(**settings)), predict(ntree_end=1)
                if first.shape == own.shape and np.allclose(first, own, rtol=1e-9, atol=0):
                    yield from staged(**settings)
                    return
        yield from (predict(ntree_end=rounds) for rounds in range(1, model.tree_count_ + 1))


def _best_round(scores: Iterable[float], patience: int) -> int:
    """Return the round with the best score, as if stopping after ``patience`` worse ones."""
    best, best_round = -np.inf, 1
    for round, value in enumerate(scores, 1):
        if value > best:
            best, best_round = value, round
        elif round - best_round >= patience:
            break
    return best_round


class _HistGradientBoosting(Adapter):
    def fit_stopping(
        self, train: FitData, valid: FitData, patience: int, score: ValidationScore | None
    ) -> int:
        model = self.model
        if not has_fit_parameter(model, "X_val"):
            raise TypeError(
                "HistGradientBoosting takes validation rows from scikit-learn 1.7 on. Upgrade it, "
                "or give EarlyStopping a LightGBM, XGBoost or CatBoost model."
            )
        model.set_params(early_stopping=True, n_iter_no_change=patience)
        if score is not None:
            # Its default tolerance is absolute, and would hide all progress on a small scale.
            tol = 0.0 if model.tol == type(model)().tol else model.tol
            model.set_params(scoring=score.metric.scorer, tol=tol)
        weights = valid.arguments.get("sample_weight")
        self.fit(train, X_val=valid.X, y_val=valid.y, sample_weight_val=weights)
        return int(np.argmax(model.validation_score_))

    def settings_for(self, rounds: int) -> dict[str, Any]:
        return {"max_iter": max(rounds, 1), "early_stopping": False}


def _validation_arguments(valid: FitData, **names: str) -> dict[str, Any]:
    """Return the validation rows' arguments, under the names that the library has for them."""
    return {names[name]: [value] for name, value in valid.for_fit().items() if name in names}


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
