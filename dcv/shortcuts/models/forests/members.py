"""Grows any one tree of a forest by itself, from the seed and the rows that the forest gives it.

scikit-learn still grows the tree. What is spared is the work that a forest repeats for each: a
clone, two new generators, the draw of the rows and checks. On small data that is half of a fit.
"""

import copy
import threading
from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils import check_array, check_random_state
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from dcv.core.arrays import Array
from dcv.shortcuts.base import Grid
from dcv.shortcuts.models.forests.nodes import UNLIMITED, Limits, Nodes

Grow = Callable[[Limits], Nodes]
"""Grows one member under some limits."""


def trees_of(fitted: Any) -> list[Any]:
    return list(getattr(fitted, "estimators_", [fitted]))


class Members:
    """The trees of all the forests that differ from a fitted one only in size and ``Limits``.

    A single tree counts as a forest of one.
    """

    def __init__(self, grid: Grid, fitted: Any, size: int) -> None:
        X = check_array(
            grid.X, dtype=np.float32, accept_sparse="csc", order="F", ensure_all_finite=False
        )
        self._X = X.sorted_indices() if sparse.issparse(X) else X
        # It is in the check of its input that a tree finds the gaps.
        self._has_gaps = not sparse.issparse(X) and bool(np.isnan(X.min()))
        self._y = check_array(grid.y, ensure_2d=False, dtype=None)
        self._weights, self._forest, seed = grid.sample_weight, None, grid.fresh(0).random_state
        self._tree, self._seeds = clone(trees_of(fitted)[0]), [seed]
        if hasattr(fitted, "estimators_"):
            self._seeds = check_random_state(seed).randint(UNLIMITED, size=size).tolist()
            self._weights = _row_weights(fitted, self._y, grid.sample_weight)
            self._forest = fitted if fitted.bootstrap else None
            if is_classifier(fitted):
                self._y = np.unique(self._y, return_inverse=True)[1]

    def grower(self, member: int) -> Grow:
        """Return a function that grows this member. Other threads may grow others meanwhile."""
        tree, seed = copy.copy(self._tree), self._seeds[member]
        weights = self._drawn(_seeded(tree, seed)) if self._forest is not None else self._weights

        def grow(limits: Limits) -> Nodes:
            vars(tree).update(limits.params)  # set_params takes a tenth as long as a small fit
            with config_context(skip_parameter_validation=True):
                _seeded(tree, seed).fit(self._X, self._y, weights, check_input=self._has_gaps)
            return Nodes(tree.tree_, limits)

        return grow

    def _drawn(self, tree: Any) -> Array:
        """Return the weights of the bootstrap sample that the forest draws with a tree's seed."""
        forest: Any = copy.copy(self._forest)
        forest.estimators_ = [tree]
        [rows] = forest.estimators_samples_
        weights = np.ones(len(self._y)) if self._weights is None else self._weights.copy()
        weights *= np.bincount(rows, minlength=len(weights))
        if getattr(forest, "class_weight", None) == "balanced_subsample":
            weights *= compute_sample_weight("balanced", self._y, indices=rows)
        return weights


class _Reused(threading.local):
    """Seeding a generator again is a hundred times as fast as making one."""

    def __init__(self) -> None:
        self.generator = np.random.RandomState(0)


_reused = _Reused()


def _seeded(tree: Any, seed: Any) -> Any:
    if isinstance(seed, Integral):
        tree.random_state = _reused.generator
        tree.random_state.seed(seed)
    else:
        tree.random_state = copy.deepcopy(seed)
    return tree


def _row_weights(forest: Any, y: Array, given: Any) -> Array | None:
    """Return the weights that a forest hands to every tree, besides the counts of its draws."""
    by_class = getattr(forest, "class_weight", None)
    if by_class == "balanced_subsample":
        by_class = None if forest.bootstrap else "balanced"
    if (given is None and by_class is None) or (forest.bootstrap and _draws_by_weight()):
        return None
    if given is None:
        return np.asarray(compute_sample_weight(by_class, y))
    given = check_array(np.broadcast_to(given, len(y)), ensure_2d=False, dtype=["f8", "f4"])
    if by_class == "balanced" and _balances_by_weight():
        each = compute_class_weight("balanced", classes=forest.classes_, y=y, sample_weight=given)
        by_class = dict(zip(forest.classes_, each, strict=True))
    return np.asarray(given if by_class is None else given * compute_sample_weight(by_class, y))


@cache
def _draws_by_weight() -> bool:
    """Tell whether weights set the chances of the draws, as in scikit-learn 1.9 and not in 1.6."""
    return bool(_probe().weighted_n_node_samples[0] == 2)


@cache
def _balances_by_weight() -> bool:
    """Tell whether "balanced" counts the weights of a class, and not its rows."""
    return bool(np.allclose(_probe(bootstrap=False, class_weight="balanced").value[0], 0.5))


def _probe(**params: Any) -> Any:
    forest = RandomForestClassifier(1, random_state=0, **params)
    return forest.fit([[0], [1]], [0, 1], [3, 5]).estimators_[0].tree_
