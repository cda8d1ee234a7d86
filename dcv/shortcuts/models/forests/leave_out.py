"""Forests and bagged trees, from members that never saw the left-out rows.

A refit on n - m rows gives each member n - m draws from those rows. Give a member n - m draws from
all n rows instead. If none of them is a left-out row, the draws are distributed exactly as the
refit's, and so is the member. One row is missed with a chance of about 1 / e, so members are grown
until every split has ``n_estimators`` that miss it, and each split uses the first so many.

The out-of-bag score differs: it averages only the third of one forest's members that miss a row.
See equations (15.1) and (15.2) of docs/internals/mathematics.md.
"""

import itertools
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import clone

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import take_rows
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    Answer,
    Cost,
    Family,
    NoShortcut,
    ParamSpec,
    Problem,
    Size,
    Variation,
    check_parameters,
    checked_numbers,
    class_weights,
    count,
    either,
    free,
    one_of,
    unset,
)

_MAX_MEMBERS_PER_FIT = 32
_MAX_VARIANCE_RATIO = 4
_MIN_MISS_CHANCE = 0.01
"""A split that a member misses with less than this chance is left to a refit."""


class _Solver:
    """Grows one worker's share of the members. The answers of all the shares are added up."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        if features.weights is not None:
            raise NoShortcut("sample weights for an ensemble are not covered")
        self._n_outputs = (
            problem.codes.max() + 1 if problem.classifies else problem.numbers.shape[1]
        )
        # Trees go by the order of a column's values, so one split's scaling stands for all.
        if features.column_map is None:
            X = checked_numbers(features.matrix, allow_gaps=True)
        else:
            X = features.column_map.columns()
        self._X = np.ascontiguousarray(X, np.float32)
        share, n_shares = problem.share
        self._n_wanted = len(range(share, problem.estimator.n_estimators, n_shares))

    def block_size(self, n_left_out: int) -> int:
        return 2**62  # all the splits use the same members

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, scaling = self._problem, self._problem.features.scaling
        totals, counts = np.zeros((*left_out.shape, self._n_outputs)), np.zeros(len(left_out), int)
        members = self._members(len(self._X) - left_out.shape[1])
        max_members = int(self._n_wanted / _MIN_MISS_CHANCE)
        for member, is_drawn, columns in itertools.islice(members, max_members):
            served = np.flatnonzero((counts < self._n_wanted) & ~is_drawn[left_out].any(axis=1))
            if len(served):
                response = self._respond(member, self._X[left_out[served].ravel()][:, columns])
                totals[served] += response.reshape(len(served), -1, self._n_outputs)
                counts[served] += 1
            if counts.min() == self._n_wanted:
                break
        risk = np.where(counts == self._n_wanted, 0, np.nan)
        if scaling is not None:  # an outlier that sets a scale can hide a column from the trees
            risk += np.abs(np.log(scaling.ratios(left_out))).max(axis=1) / np.log(
                _MAX_VARIANCE_RATIO
            )
        totals /= problem.estimator.n_estimators
        if problem.classifies:
            return [Answer({"predict_proba": totals}, risk)] * len(problem.estimators)
        responses = {"predict": problem.shaped(totals, keeps_column=False)}
        return [Answer(responses, risk)] * len(problem.estimators)

    def _members(self, n_train: int) -> Iterator[tuple[Any, Array, Any]]:
        """Yield members without end, each with the rows that it drew and the columns it takes."""
        problem, estimator = self._problem, self._problem.estimator
        n_draws = estimator.max_samples if isinstance(estimator.max_samples, Integral) else n_train
        seed = problem.seed if estimator.random_state is None else estimator.random_state
        generator = np.random.default_rng([seed, *problem.share])
        size = min(_MAX_MEMBERS_PER_FIT, max(4, self._n_wanted // 4))
        while True:
            batch = clone(estimator).set_params(n_estimators=size, max_samples=n_draws, n_jobs=None)
            batch.set_params(random_state=int(generator.integers(2**31)), oob_score=False)
            try:
                batch.fit(self._X, take_rows(problem.target.y, np.arange(len(self._X))))
            except (TypeError, ValueError) as error:
                raise NoShortcut(f"a fit raised {type(error).__name__}") from None
            columns = getattr(batch, "estimators_features_", [np.s_[:]] * size)
            for member, drawn, own in zip(batch, batch.estimators_samples_, columns, strict=True):
                if len(drawn) != n_draws:
                    raise NoShortcut("this scikit-learn draws its samples in another way")
                yield member, np.bincount(drawn, minlength=len(self._X)) > 0, own

    def _respond(self, member: Any, rows: Array) -> Array:
        method = member.predict_proba if self._problem.classifies else member.predict
        return np.asarray(method(np.ascontiguousarray(rows), check_input=False))


def _cost(size: Size) -> Cost:
    n, estimator = size.rows, size.estimator
    n_columns_tried = size.columns ** (
        0.5 if getattr(estimator, "max_features", 0) == "sqrt" else 1
    )
    member = 0.7 * CALL + n * math.log2(n) * (n_columns_tried + 2) * 20 * ELEMENT
    # The unluckiest split needs about four standard deviations more members than the mean one.
    miss_chance = math.exp(-min(size.left_out, 50))
    n_grown = (estimator.n_estimators + 4 * math.sqrt(estimator.n_estimators)) / miss_chance
    setup = math.inf if miss_chance < 2 * _MIN_MISS_CHANCE else n_grown * member
    split = estimator.n_estimators * size.left_out * 200 * ELEMENT
    return Cost(2 * CALL + estimator.n_estimators * member, setup, split)


def _is_seed(value: Any) -> bool:
    return value is None or (isinstance(value, Integral) and int(value) >= 0)


# A minimum size given as a share of the rows would count the left-out rows too.
_TREE: ParamSpec = {
    **dict.fromkeys(["min_samples_leaf", "min_samples_split"], count),
    "categorical_features": unset,
    **free("""ccp_alpha criterion max_depth max_features max_leaf_nodes min_impurity_decrease
        min_weight_fraction_leaf monotonic_cst"""),
}
_ENSEMBLE: ParamSpec = {
    "n_estimators": count,
    "bootstrap": one_of(True),
    "random_state": _is_seed,
    **free("n_jobs oob_score verbose warm_start"),
}
_FOREST: ParamSpec = {
    **_TREE,
    **_ENSEMBLE,
    "max_samples": either(unset, count),
    "class_weight": class_weights,
}
_TREES = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)


def _is_tree(estimator: Any) -> bool:
    """Tell whether a bagging's members are trees, and check their parameters.

    Bagging hands a member all the rows, with weights, and only a tree ignores those of weight 0.
    """
    if type(estimator) in _TREES:
        check_parameters(
            estimator, {**_TREE, "class_weight": unset, **free("random_state splitter")}
        )
    return estimator is None or type(estimator) in _TREES


_BAGGING: ParamSpec = {
    **_ENSEMBLE,
    "estimator": _is_tree,
    "max_samples": either(count, one_of(None, 1.0)),
    **free("bootstrap_features max_features"),
}

FAMILY = Family(
    "trees that never saw the row",
    {
        ensemble.RandomForestClassifier: _FOREST,
        ensemble.RandomForestRegressor: _FOREST,
        ensemble.ExtraTreesClassifier: _FOREST,
        ensemble.ExtraTreesRegressor: _FOREST,
        ensemble.BaggingClassifier: _BAGGING,
        ensemble.BaggingRegressor: _BAGGING,
    },
    _Solver,
    _cost,
    accepts=Variation.SCALES,
    level="all",
    sparse_level="all",
)
