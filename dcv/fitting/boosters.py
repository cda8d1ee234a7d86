"""How each boosting library is told to stop early."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.validation import has_fit_parameter

from dcv.fitting.cloning import is_from


@dataclass(frozen=True)
class Rows:
    X: Any
    y: Any
    sample_weight: Any


Stopper = Callable[[Any, Rows, Rows, int, dict[str, Any]], int]
"""Fits (booster, training rows, validation rows, patience, params); gives its best round."""


def stopper_for(booster: Any) -> Stopper:
    if is_from(booster, ("lightgbm",)):
        return _lightgbm
    if is_from(booster, ("xgboost",)):
        return _xgboost
    if isinstance(booster, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _histogram
    raise TypeError(
        "EarlyStopping takes a LightGBM, XGBoost or HistGradientBoosting model, alone or as the "
        f"last step of a plain Pipeline; got {type(booster).__name__}."
    )


def _lightgbm(booster: Any, train: Rows, valid: Rows, patience: int, params: dict[str, Any]) -> int:
    from lightgbm import early_stopping

    params["callbacks"] = [*params.get("callbacks", ()), early_stopping(patience, verbose=False)]
    if has_fit_parameter(booster, "eval_X"):  # LightGBM 4.7 deprecates eval_set
        params |= {"eval_X": (valid.X,), "eval_y": (valid.y,)}
    else:
        params["eval_set"] = [(valid.X, valid.y)]
    if train.sample_weight is not None:
        params |= {
            "sample_weight": train.sample_weight,
            "eval_sample_weight": [valid.sample_weight],
        }
    return int(booster.fit(train.X, train.y, **params).best_iteration_)


def _xgboost(booster: Any, train: Rows, valid: Rows, patience: int, params: dict[str, Any]) -> int:
    params = {"verbose": False, **params, "eval_set": [(valid.X, valid.y)]}
    if train.sample_weight is not None:
        params["sample_weight"] = train.sample_weight
        params["sample_weight_eval_set"] = [valid.sample_weight]
    booster.set_params(early_stopping_rounds=patience)
    return int(booster.fit(train.X, train.y, **params).best_iteration) + 1


def _histogram(
    booster: Any, train: Rows, valid: Rows, patience: int, params: dict[str, Any]
) -> int:
    if not has_fit_parameter(booster, "X_val"):
        raise TypeError(
            "HistGradientBoosting takes validation rows from scikit-learn 1.7 on. Upgrade it, or "
            "give EarlyStopping a LightGBM or XGBoost model."
        )
    params |= {"X_val": valid.X, "y_val": valid.y, "sample_weight_val": valid.sample_weight}
    booster.set_params(early_stopping=True, n_iter_no_change=patience)
    booster.fit(train.X, train.y, sample_weight=train.sample_weight, **params)
    return int(np.argmax(booster.validation_score_))
