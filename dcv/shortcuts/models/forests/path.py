"""The paths of trees and forests, over their size, their limits and their pruning.

With one seed, a smaller forest consists of the first trees of a larger one. So the members are
taken in turn: each is grown under the loosest limits, and again only under those that touch it. Its
responses join running totals and its nodes are dropped, so no forest is ever in memory.

At the level "all", a tree that a limit touches is cut instead of grown again.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.utils import check_array

from dcv.core.arrays import Array
from dcv.core.notes import Code
from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base import (
    TOLERANCE,
    Grid,
    NoShortcut,
    ParamSpec,
    Path,
    PathSolver,
    Responses,
    at_least,
    count,
    either,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.models.forests.members import Grow, Members, trees_of
from dcv.shortcuts.models.forests.nodes import UNLIMITED, Limits, Nodes

_MAX_TOTALS = 2**23
"""The most numbers in the running totals. Past it, the limits are taken in several passes."""
_AUDITED_TREES, _AUDITED_ROWS = 4, 256
_LIMITS = (
    "ccp_alpha", "max_leaf_nodes", "max_depth", "min_samples_split", "min_samples_leaf",
    "max_features",
)  # fmt: skip


class Trees(PathSolver):
    """Its real fits are forests of a few trees, which show all that a large one would."""

    checks_rows = audits_itself = _is_exact = True

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self._is_forest = hasattr(grid.estimator, "n_estimators")
        self._sizes = [setting[0] if self._is_forest else 1 for setting in grid.candidates]
        self._limits = [
            Limits.of(dict(zip(_LIMITS, setting[-len(_LIMITS) :], strict=True)), len(grid.y))
            for setting in grid.candidates
        ]
        # For each of the distinct limits, the size of the largest forest that has them.
        self._n_members = dict(sorted(zip(self._limits, self._sizes, strict=True)))
        self._order = sorted(self._n_members, key=_loosest_first)
        self._sources = self._choose_sources()
        self._first = self._sources[self._order[0]]
        self._fitted = self._fit(self._order[0], 1, **self._first.params)
        self._classes = getattr(self._fitted, "classes_", None)
        self._members = Members(grid, self._fitted, max(self._sizes))
        # For the audit: by parameter, limits that were read off a tree with another value of it.
        self._examples: dict[str, tuple[Limits, Nodes]] = {}
        self._first_means: dict[Limits, Array] = {}

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        return count(estimator.max_features) and PathSolver.covers(estimator, X, y)

    def _choose_sources(self) -> dict[Limits, Limits]:
        """Return, for each of the limits, those of the tree from which its own is read."""
        return {limits: limits.unpruned for limits in self._order}

    def _fit(self, limits: Limits, size: int, **changes: Any) -> Any:
        """Make a real fit of the first members of a candidate with these limits."""
        same = {"n_estimators": size} if self._is_forest else {"ccp_alpha": limits.ccp_alpha}
        return self.grid.fit(self._limits.index(limits), **same | changes).estimator

    def answers(
        self, requests: Sequence[tuple[Any, list[str]]]
    ) -> Iterator[tuple[int, Sequence[Responses]]]:
        parts = [self._checked(X) for X, _ in requests]
        X = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)
        ends = np.cumsum([part.shape[0] for part in parts])[:-1]
        self._audited = requests[0][0], parts[0][:_AUDITED_ROWS]
        width = trees_of(self._fitted)[0].tree_.value[0].size
        step = max(1, _MAX_TOTALS // (X.shape[0] * width))
        for start in range(0, len(self._order), step):
            for at, mean in self._means(self._order[start : start + step], X, width):
                yield at, [self._responses(part) for part in np.split(mean, ends)]

    def _checked(self, X: Any) -> Any:
        try:
            self._fitted.predict(X)
        except (TypeError, ValueError):
            raise NoShortcut("the model refuses some of the rows") from None
        return check_array(X, dtype=np.float32, accept_sparse="csr", ensure_all_finite=False)

    def _responses(self, mean: Array) -> Responses:
        if self._classes is None:
            return {"predict": mean[:, 0] if mean.shape[1] == 1 else mean}
        return {"predict": self._classes[mean.argmax(axis=1)], "predict_proba": mean}

    def _means(self, block: list[Limits], X: Any, width: int) -> Iterator[tuple[int, Array]]:
        """Yield the candidates with these limits, each with its trees' mean, (n_rows, width)."""
        totals = {limits: np.zeros((X.shape[0], width)) for limits in block}
        by_size: dict[int, list[int]] = {}
        for at, limits in enumerate(self._limits):
            if limits in totals:
                by_size.setdefault(self._sizes[at], []).append(at)
        searches = [list(same) for _, same in groupby(block, attrgetter("search"))]
        # Adding in the forest's own order rounds as it does, so that tied votes fall alike.
        for size, values in enumerate(self._each_member(searches, X, max(by_size)), start=1):
            for limits, value in values.items():
                totals[limits] += value
                if size <= _AUDITED_TREES:
                    self._first_means[limits] = totals[limits][:_AUDITED_ROWS] / size
            for at in by_size.get(size, ()):
                yield at, totals[self._limits[at]] / size

    def _each_member(
        self, searches: list[list[Limits]], X: Any, size: int
    ) -> Iterator[dict[Limits, Array]]:
        """Yield each member's values in turn, from as many threads as the forest asks for."""
        values = partial(self._values, searches, X)
        n_threads = effective_n_jobs(getattr(self._fitted, "n_jobs", 1))
        if n_threads == 1:
            yield from map(values, range(size))
            return
        with ThreadPoolExecutor(n_threads) as pool:
            for start in range(0, size, n_threads):
                yield from pool.map(values, range(start, min(start + n_threads, size)))

    def _values(self, searches: list[list[Limits]], X: Any, member: int) -> dict[Limits, Array]:
        """Return one member's values on X, under each of the limits whose forests have it."""
        grow = self._members.grower(member)
        found: dict[Limits, Array] = {}
        for search in searches:
            waiting = [limits for limits in search if member < self._n_members[limits]]
            is_exact = self._is_exact or len(search) == 1  # as if it were fitted alone
            while waiting:
                nodes = self._grown(member, self._sources[waiting[0]], grow)
                served = [limits for limits in waiting if nodes.holds(self._sources[limits])]
                found |= _read(nodes, served, X, grow if is_exact else None)
                waiting = [limits for limits in waiting if limits not in found]
                if member == 0:
                    self._examples |= {
                        name: (limits, nodes)
                        for limits in served
                        for name, own, other in zip(
                            limits._fields, limits, nodes.limits, strict=True
                        )
                        if own != other
                    }
        return found

    def _grown(self, member: int, limits: Limits, grow: Grow) -> Nodes:
        if member or limits != self._first:
            return grow(limits)
        real = trees_of(self._fitted)[0].tree_
        if self._is_forest and not np.array_equal(grow(limits).tree.value, real.value):
            raise NoShortcut("a tree grown alone is not the forest's first", Code.FAILED_AUDIT)
        return Nodes(real, limits)

    def cost(self, at: int) -> float:
        return self._sizes[at] * self._limits[at].max_depth

    def audit(self, at: int) -> str | None:
        examples: dict[Limits, Nodes | None] = dict(self._examples.values())
        for limits, source in (examples or {self._limits[at]: None}).items():
            size = min(self._n_members[limits], _AUDITED_TREES)
            real, (given, rows) = self._fit(limits, size), self._audited
            derived = self._exact_mean(limits, size, source)[: rows.shape[0]]
            method = "predict" if self._classes is None else "predict_proba"
            expected = getattr(real, method)(given)[: len(derived)].reshape(derived.shape)
            if found := mismatch(derived, expected, TOLERANCE, np.abs(expected).mean(axis=0)):
                return f"{method} of the first trees {found}"
        return None

    def _exact_mean(self, limits: Limits, size: int, source: Nodes | None) -> Array:
        """Return what a real fit of this size must respond on the audit's rows."""
        return self._first_means[limits]


class CutTrees(Trees):
    """Cuts each member from one tree, which has the greatest depth and the least size to split."""

    _is_exact = False

    def _choose_sources(self) -> dict[Limits, Limits]:
        sources = super()._choose_sources()
        # Best first, the leaves that a limit saves would be spent elsewhere, so no cut will do.
        depth_first = (limits for limits in self._order if not limits.is_best_first)
        for _, group in groupby(depth_first, attrgetter("search")):
            same = list(group)
            least = min(limits.min_samples_split for limits in same)
            sources |= dict.fromkeys(same, same[0].unpruned._replace(min_samples_split=least))
        return sources

    def _exact_mean(self, limits: Limits, size: int, source: Nodes | None) -> Array:
        """No cut forest equals a refit. So grow the trees again, and hold the cut to them."""
        values = []
        for member in range(size):
            grow = self._members.grower(member)
            regrown = grow(limits.unpruned)
            if not (
                member or source is None or limits.is_best_first or source.begins_like(regrown)
            ):
                raise NoShortcut("a cut tree does not begin as a refit's", Code.FAILED_AUDIT)
            values.append(_read(regrown, [limits], self._audited[1], grow)[limits])
        return np.asarray(np.mean(values, axis=0))


def _loosest_first(limits: Limits) -> tuple[Any, ...]:
    sizes = -limits.max_depth, limits.min_samples_split, -limits.max_leaf_nodes
    return limits.search, *sizes, limits.ccp_alpha


def _read(nodes: Nodes, wanted: list[Limits], X: Any, grow: Grow | None) -> dict[Limits, Array]:
    """Return the values on X under each of these limits, from one grown tree.

    Rounding decides a tie in pruning, so ``grow`` is asked. Without it, a tied branch is pruned.
    """
    leaves = nodes.tree.apply(X)
    found = dict.fromkeys(wanted, nodes.values(leaves))
    smaller = [limits for limits in wanted if not nodes.stays_whole(limits)]
    step = max(1, 2**20 // nodes.tree.node_count)
    for start in range(0, len(smaller), step):
        some = smaller[start : start + step]
        for limits, ends, is_tied in zip(some, *nodes.ends(some), strict=True):
            if is_tied and grow:
                pruned = grow(limits)
                found[limits] = pruned.values(pruned.tree.apply(X))
            else:
                found[limits] = nodes.values(ends.take(leaves))
    return found


def _whole(lowest: int) -> Any:
    return lambda value: count(value) and lowest <= value < UNLIMITED


def _share(value: Any) -> bool:
    return positive(value) and not isinstance(value, Integral) and value < 1


_TREE: ParamSpec = {
    "ccp_alpha": at_least(0),
    "max_leaf_nodes": either(unset, _whole(2)),
    "max_depth": either(unset, _whole(1)),
    "min_samples_split": either(_whole(2), _share),
    "min_samples_leaf": either(_whole(1), _share),
    "categorical_features": unset,
    **free("""class_weight criterion max_features min_impurity_decrease min_weight_fraction_leaf
        monotonic_cst random_state splitter"""),
}
_FOREST: ParamSpec = {
    **_TREE,
    "n_estimators": count,
    "oob_score": one_of(False),
    "verbose": one_of(0),
    **free("bootstrap max_samples n_jobs warm_start"),
}
_TREES = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)
_FORESTS = (
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
_LEVELS: list[tuple[type[Trees], ShortcutLevel]] = [(CutTrees, "all"), (Trees, "exact")]
PATHS = [
    Path(
        (*size, *_LIMITS),
        estimators,
        solver,
        nested=(*size, "ccp_alpha", "max_leaf_nodes"),
        unrelated=("min_samples_leaf", "max_features"),
        level=level,
    )
    for size, estimators in [
        ((), dict.fromkeys(_TREES, _TREE)),
        (("n_estimators",), dict.fromkeys(_FORESTS, _FOREST)),
    ]
    for solver, level in _LEVELS
]
