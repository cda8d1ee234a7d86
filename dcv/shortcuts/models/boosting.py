"""The paths of boosters over their number of rounds: a short run is the start of a long one.

That fails wherever the number of rounds changes the earlier rounds too. ``dart`` reweights
earlier trees, CatBoost's shrinkage rescales them, and CatBoost chooses several defaults by the
number. So each library's parameters are listed, and any other means separate fits. The optional
libraries are named as text, which keeps dcv from importing them.
"""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from dcv.boosters.predicting import call_method
from dcv.shortcuts.base import (
    FromLargest,
    Grid,
    ParamSpec,
    Path,
    PathSolver,
    Required,
    Responses,
    anything,
    count,
    free,
    one_of,
    unset,
)


class Stages(FromLargest):
    """Reads scikit-learn's staged responses."""

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        model, wanted = self.largest.estimator, set(self.values)
        methods = [method for method in methods if hasattr(model, f"staged_{method}")]
        stages = {method: getattr(model, f"staged_{method}")(X) for method in methods}
        responses = dict.fromkeys(methods)
        for size in range(1, self.values[-1] + 1):
            # After an early stop, each longer run ends at the same stage.
            responses = {method: next(stages[method], responses[method]) for method in methods}
            if size in wanted:
                yield {method: self._shaped(r, method) for method, r in responses.items()}

    def _shaped(self, response: Any, method: str) -> Any:
        """Give a staged response the shape and dtype of the plain one."""
        if method == "predict":
            # A single label comes as a scalar, which has lost the type of the array of classes.
            dtype = getattr(self.largest.estimator, "classes_", response).dtype
            return np.array(response, dtype, ndmin=1)
        return response[:, 0] if response.shape[1:] == (1,) else response


class FirstRounds(FromLargest):
    """Has a library predict from only its first rounds."""

    @staticmethod
    @abstractmethod
    def arguments(rounds: int) -> dict[str, Any]:
        """Return the arguments of ``predict`` that stop it after so many rounds."""

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        for rounds in self.values:
            arguments = self.arguments(int(rounds))
            yield {m: call_method(self.largest.estimator, m, X, **arguments) for m in methods}


class _LightGBM(PathSolver):
    """A fit also holds the runs with other limits on leaves and depth that no tree reached."""

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        runs = [_Run.of(*setting) for setting in grid.candidates]
        fits: list[_LightGBMFit] = []
        self._sources = {}
        for at in sorted(range(len(runs)), key=runs.__getitem__, reverse=True):
            if not any(fit.holds(runs[at]) for fit in fits):
                fits.append(_LightGBMFit(runs[at], grid.fit(at).estimator))
            self._sources[at] = next(fit.model for fit in fits if fit.holds(runs[at]))

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        for at, (rounds, *_) in enumerate(self.grid.candidates):
            model = self._sources[at]
            yield {m: call_method(model, m, X, num_iteration=int(rounds)) for m in methods}


class _Run(NamedTuple):
    rounds: int
    leaves: int
    depth: float

    @classmethod
    def of(cls, rounds: int, leaves: int, depth: int | None) -> Self:
        return cls(rounds, leaves, depth if depth and depth > 0 else math.inf)


@dataclass(frozen=True)
class _LightGBMFit:
    run: _Run
    model: Any

    def holds(self, other: _Run) -> bool:
        """Tell whether another run's trees are the first of this one's."""
        own, booster = self.run, self.model.booster_
        # LightGBM keeps no tree for a round without a split, and num_iteration counts trees. If
        # nothing is sampled, all later rounds find no split either, and the count still serves.
        if booster.current_iteration() < own.rounds and _is_stochastic(booster.params):
            return other == own
        # A tree that just reaches a limit skips a search for splits, and its random numbers.
        return other.rounds <= own.rounds and all(
            own[at] == other[at] or self._reached[at] < min(own[at], other[at]) for at in (1, 2)
        )

    @cached_property
    def _reached(self) -> _Run:
        """The most leaves and the greatest depth of any tree."""
        text, leaves, depth = self.model.booster_.model_to_string(), 1, 0
        for sides in re.findall(r"\nleft_child=(.*)\nright_child=(.*)", text):
            depths = {"0": 1}  # of the children of each node, which comes after its parent
            for node, children in enumerate(zip(*map(str.split, sides), strict=True)):
                depths |= dict.fromkeys(children, depths[str(node)] + 1)
                leaves, depth = max(leaves, node + 2), max(depth, depths[str(node)])
        return _Run(self.run.rounds, leaves, depth)


def _is_stochastic(params: dict[str, Any]) -> bool:
    """Tell whether a LightGBM model draws rows, columns or thresholds anew in each round."""
    shares = "subsample", "colsample_bytree", "colsample_bynode"
    aliases = "bagging_fraction", "feature_fraction", "feature_fraction_bynode"
    return (
        any(params.get(name) not in (None, 1) for name in (*shares, *aliases))
        or bool(params.get("extra_trees"))
        or any(str(value).lower() == "goss" for value in params.values())
    )


class _XGBoost(FirstRounds):
    @staticmethod
    def arguments(rounds: int) -> dict[str, Any]:
        return {"iteration_range": (0, rounds)}


class _CatBoost(FirstRounds):
    @staticmethod
    def arguments(rounds: int) -> dict[str, Any]:
        return {"ntree_end": rounds}


def _is_builtin(value: Any) -> bool:
    """Allow a library's own objective. A user's function could count the rounds."""
    return isinstance(value, str | None)


def _is_off(depth: Any) -> bool:
    return type(depth) is not bool and isinstance(depth, Integral) and depth in (-1, 0)


_CLASSIC = {
    "n_estimators": count,
    "init": one_of(None, "zero"),
    "n_iter_no_change": unset,
    "verbose": one_of(0),
    **free("""alpha ccp_alpha criterion learning_rate loss max_depth max_features max_leaf_nodes
        min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf
        random_state subsample tol validation_fraction warm_start"""),
}
_HISTOGRAM = {
    "max_iter": count,
    "verbose": one_of(0),
    **free("""categorical_features class_weight early_stopping interaction_cst l2_regularization
        learning_rate loss max_bins max_depth max_features max_leaf_nodes min_samples_leaf
        monotonic_cst n_iter_no_change quantile random_state scoring tol validation_fraction
        warm_start"""),
}
_LIGHTGBM = {
    "n_estimators": count,
    "num_leaves": lambda leaves: count(leaves) and 2 <= leaves <= 2**17,
    "max_depth": lambda depth: depth is None or (count(depth) and depth < 2**31) or _is_off(depth),
    "boosting_type": one_of("gbdt", "goss"),
    "objective": _is_builtin,
    **free("""alpha bagging_fraction bagging_freq bagging_seed boost_from_average cat_l2 cat_smooth
        class_weight colsample_bynode colsample_bytree data_sample_strategy deterministic eta
        extra_trees feature_fraction feature_fraction_bynode feature_fraction_seed force_col_wise
        force_row_wise importance_type interaction_constraints is_unbalance lambda_l1 lambda_l2
        learning_rate linear_tree max_bin max_cat_threshold max_cat_to_onehot max_delta_step
        max_leaves metric min_child_samples min_child_weight min_data_in_bin
        min_data_in_leaf min_data_per_group min_gain_to_split min_split_gain
        min_sum_hessian_in_leaf monotone_constraints n_jobs nthread num_class num_threads
        other_rate path_smooth random_state reg_alpha reg_lambda scale_pos_weight seed subsample
        subsample_for_bin subsample_freq top_rate tweedie_variance_power verbose verbosity"""),
}
_XGBOOST = {
    "n_estimators": count,
    "booster": one_of(None, "gbtree"),
    "callbacks": unset,
    "device": one_of(None, "cpu"),
    "early_stopping_rounds": unset,
    "objective": _is_builtin,
    **free("""alpha base_score colsample_bylevel colsample_bynode colsample_bytree
        enable_categorical eta eval_metric feature_types feature_weights gamma grow_policy
        huber_slope importance_type interaction_constraints lambda learning_rate max_bin
        max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight
        missing monotone_constraints multi_strategy n_jobs nthread num_class num_parallel_tree
        quantile_alpha random_state reg_alpha reg_lambda sampling_method scale_pos_weight seed
        subsample tree_method tweedie_variance_power validate_parameters verbosity"""),
}
_CATBOOST: dict[str, Any] = {
    "learning_rate": Required(anything),  # left out, it is chosen by the number of rounds
    "loss_function": _is_builtin,
    "objective": _is_builtin,
    "task_type": one_of("CPU"),
    **free("""allow_writing_files auto_class_weights bagging_temperature boosting_type
        bootstrap_type border_count class_weights colsample_bylevel depth eval_metric grow_policy
        has_time l2_leaf_reg leaf_estimation_iterations leaf_estimation_method logging_level max_bin
        max_depth max_leaves min_child_samples min_data_in_leaf nan_mode num_leaves one_hot_max_size
        random_seed random_state random_strength reg_lambda rsm scale_pos_weight silent subsample
        thread_count train_dir verbose"""),
}
_FEW_ROUNDS = 200


def _catboost_paths(parameter: str) -> Iterator[Path]:
    """Yield CatBoost's paths, for one of its names for the number of rounds.

    Under 200 rounds it defaults to one Newton step, and to no combinations of categories. So there
    is a path on each side of 200, and one across it for settings where neither default matters.
    """
    regressor, classifier = "catboost.core.CatBoostRegressor", "catboost.core.CatBoostClassifier"
    any_size = {**_CATBOOST, parameter: Required(count)}
    squares = {"loss_function": one_of("RMSE"), "objective": one_of("RMSE")}
    steps = {"leaf_estimation_iterations": Required(anything)}
    yield Path(
        (parameter,), {regressor: any_size | squares, classifier: any_size | steps}, _CatBoost
    )
    for is_few in (True, False):

        def on_this_side(value: Any, is_few: bool = is_few) -> bool:
            return count(value) and (value < _FEW_ROUNDS) == is_few

        one_side: ParamSpec = {
            **_CATBOOST,
            parameter: Required(on_this_side),
            **free("cat_features max_ctr_complexity"),
        }
        yield Path((parameter,), dict.fromkeys([regressor, classifier], one_side), _CatBoost)


PATHS = [
    Path(
        ("n_estimators",),
        dict.fromkeys([GradientBoostingClassifier, GradientBoostingRegressor], _CLASSIC),
        Stages,
    ),
    Path(
        ("max_iter",),
        dict.fromkeys([HistGradientBoostingClassifier, HistGradientBoostingRegressor], _HISTOGRAM),
        Stages,
    ),
    Path(
        ("n_estimators", "num_leaves", "max_depth"),
        {f"lightgbm.sklearn.LGBM{kind}": _LIGHTGBM for kind in ("Classifier", "Regressor")},
        _LightGBM,
        nested=("n_estimators",),
        gain=1,  # its trees may reach every limit
    ),
    Path(
        ("n_estimators",),
        {f"xgboost.sklearn.XGB{kind}": _XGBOOST for kind in ("Classifier", "Regressor")},
        _XGBoost,
    ),
    *_catboost_paths("iterations"),
    *_catboost_paths("n_estimators"),
]
