"""Reads, from the nodes of one grown tree, what tighter limits or pruning would make of it.

A node keeps its value whether or not it is split, so a smaller tree is a choice of the nodes that
stay split. See section 17 of docs/internals/mathematics.md.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import ceil
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dcv.core.arrays import Array, IntArray

UNLIMITED = 2**31 - 1
_EPSILON = np.finfo(np.float64).eps


class Limits(NamedTuple):
    """What a candidate sets for each of its trees, with sizes as numbers of rows."""

    max_features: int
    min_samples_leaf: int
    max_depth: int
    min_samples_split: int
    max_leaf_nodes: int
    ccp_alpha: float

    @classmethod
    def of(cls, params: Mapping[str, Any], n_rows: int) -> "Limits":
        leaf, split = (
            int(size) if isinstance(size, Integral) else ceil(size * n_rows)
            for size in (params["min_samples_leaf"], params["min_samples_split"])
        )
        depth, n_leaves = (
            int(min(params[name] or UNLIMITED, UNLIMITED))
            for name in ("max_depth", "max_leaf_nodes")
        )
        alpha = float(params["ccp_alpha"])
        return cls(params["max_features"], leaf, depth, max(split, 2 * leaf), n_leaves, alpha)

    @property
    def is_best_first(self) -> bool:
        return self.max_leaf_nodes < UNLIMITED

    @property
    def params(self) -> dict[str, Any]:
        return self._asdict() | ({} if self.is_best_first else {"max_leaf_nodes": None})

    @property
    def unpruned(self) -> "Limits":
        return self._replace(ccp_alpha=0.0)

    @property
    def search(self) -> tuple[int, int, bool]:
        """Equal for trees that look for their splits in the same way and order."""
        return self.max_features, self.min_samples_leaf, self.is_best_first


class Nodes:
    """A ``tree_`` and the limits under which it was grown."""

    def __init__(self, tree: Any, limits: Limits) -> None:
        self.tree, self.limits = tree, limits

    @cached_property
    def _depths(self) -> IntArray:
        return np.asarray(self.tree.compute_node_depths() - 1)

    @cached_property
    def _parents(self) -> IntArray:
        """Each node's parent, and 0 for the root."""
        left, right = self.tree.children_left, self.tree.children_right
        parents, split = np.zeros(len(left), np.intp), np.flatnonzero(left > 0)
        parents[left[split]] = parents[right[split]] = split
        return parents

    def _is_tried(self, limits: Limits) -> Array:
        """Tell at which nodes these limits let a split be looked for, be it in vain."""
        is_large = self.tree.n_node_samples >= limits.min_samples_split
        is_pure = self.tree.impurity <= _EPSILON
        return np.asarray(is_large & ~is_pure & (self._depths < limits.max_depth))

    @cached_property
    def _extremes(self) -> tuple[int, int]:
        """The greatest depth and the least size of the nodes that were tried."""
        is_tried = self._is_tried(self.limits)
        depths, sizes = self._depths[is_tried], self.tree.n_node_samples[is_tried]
        return int(depths.max(initial=-1)), int(sizes.min(initial=UNLIMITED))

    def holds(self, limits: Limits) -> bool:
        """Tell whether limits with the same ``search`` would draw the same random numbers."""
        own = self.limits
        return limits == own or (
            limits.max_depth <= own.max_depth
            and limits.min_samples_split >= own.min_samples_split
            and limits.max_leaf_nodes <= own.max_leaf_nodes
            and limits.max_depth > self._extremes[0]
            and limits.min_samples_split <= self._extremes[1]
        )

    def stays_whole(self, limits: Limits) -> bool:
        is_as_large = limits.max_leaf_nodes == self.limits.max_leaf_nodes
        return is_as_large and not limits.ccp_alpha and self.holds(limits)

    def values(self, nodes: IntArray) -> Array:
        """Return these nodes' class probabilities or outputs, shape (len(nodes), width)."""
        return np.asarray(self.tree.value.reshape(self.tree.node_count, -1).take(nodes, axis=0))

    def ends(self, wanted: Sequence[Limits]) -> tuple[IntArray, Array]:
        """Return the leaf that takes each node's rows under each of these limits.

        The shape is (n_wanted, n_nodes). Also tell, for each, whether its pruning met a tie.
        """
        is_split, is_tied = self._splits(wanted), np.zeros(len(wanted), bool)
        alphas = np.array([limits.ccp_alpha for limits in wanted])
        if len(pruned := np.flatnonzero(alphas)):
            is_split[pruned], is_tied[pruned] = self._pruned(is_split[pruned], alphas[pruned])
        parents = self._parents
        starts = np.arange(0, is_split.size, len(parents))[:, None]
        ends = starts + np.where(is_split[:, parents], np.arange(len(parents)), parents)
        for _ in range(int(self.tree.max_depth).bit_length()):  # each pass doubles the way up
            ends = ends.take(ends)
        return ends - starts, is_tied

    def begins_like(self, regrown: "Nodes") -> bool:
        """Tell whether this tree, if cut, is a regrown one as far as their random numbers agree.

        They agree up to the first node that is tried here and not there. Beyond it, the regrown
        tree must have no split that a cut would remove.
        """
        limits, ours, theirs = regrown.limits, self.tree, regrown.tree
        is_stopped = self._is_tried(self.limits) & ~self._is_tried(limits)
        shared = slice(is_stopped.argmax() + 1 if is_stopped.any() else None)
        is_split = theirs.children_left > 0
        return (
            np.array_equal(ours.value[shared], theirs.value[shared])
            and np.array_equal(self._splits([limits])[0, shared], is_split[shared])
            and np.array_equal(regrown._splits([limits])[0], is_split)
        )

    def _splits(self, wanted: Sequence[Limits]) -> Array:
        """Tell which nodes stay split before any pruning, shape (n_wanted, n_nodes)."""
        depth, size, n_leaves = np.array([limits[2:5] for limits in wanted], np.int64).T[..., None]
        left = self.tree.children_left
        is_allowed = (self._depths < depth) & (self.tree.n_node_samples >= size)
        # Best first, the k-th split makes the nodes 2k - 1 and 2k.
        return np.asarray(is_allowed & (left > 0) & (left < 2 * n_leaves - 1))

    def _pruned(self, is_split: Array, alphas: Array) -> tuple[Array, Array]:
        """Keep the splits that pay for their leaves, and tell where (17.1) is a tie."""
        tree, parents = self.tree, self._parents
        left, right, weights = tree.children_left, tree.children_right, tree.weighted_n_node_samples
        impurities = weights * tree.impurity / weights[0]
        costs = impurities[:, None] + alphas  # of each node's cheapest branch, (n_nodes, n_alphas)
        gains = np.where(is_split.T, 0, -np.inf)
        inner = np.flatnonzero(is_split.any(axis=0))
        inner = inner[np.argsort(-self._depths[inner])]
        for level in np.split(inner, np.flatnonzero(np.diff(self._depths[inner])) + 1):
            as_leaf = costs[level]
            gain = gains[level] + as_leaf - costs[left[level]] - costs[right[level]]
            gains[level], costs[level] = gain, as_leaf - np.maximum(gain, 0)
        errors = 8 * len(left) * _EPSILON * (np.abs(impurities).sum() + alphas)
        is_kept, above = gains > errors, parents
        is_tied = ~is_kept & ~(gains < -errors)
        for _ in range(int(tree.max_depth).bit_length()):
            is_kept, above = is_kept & is_kept[above], above[above]
        is_tied[1:] &= is_kept[parents[1:]]
        return is_kept.T, is_tied.any(axis=0)
