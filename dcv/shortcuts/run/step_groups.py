"""Sorts splits into groups on which a model's steps fit alike, and makes each group's table.

A step's rule gives the state that it would learn on each split, without fitting it. Splits with
equal states stay together, and the step is really fitted once, on the training rows of one of
them. That fit is also the fit of each of the others, so no held-out row reaches its own
prediction. Where a later step or the family accepts the differences, a rule keeps the splits
together and describes the differences by a ``ColumnMap``.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.compose import ColumnTransformer, make_column_selector

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.core.notes import Reason
from dcv.core.rows import dense, take_rows
from dcv.core.sklearn_private import safe_indexing, transform_output_of
from dcv.fitting.memo import Memo
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import checked_weights
from dcv.shortcuts.base.step_rule import StepInput
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, ColumnMap
from dcv.shortcuts.parsing.pipeline import Branches, Leaf, Node

T = TypeVar("T")


class AttemptMemo(Generic[T]):
    """Is a ``Memo`` that keeps refusals too, so that none is worked out twice."""

    def __init__(self, size: int) -> None:
        self._memo: Memo[T | Reason] = Memo(size)

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        def built_or_refused() -> T | Reason:
            try:
                return build()
            except NoShortcut as refusal:
                return refusal.reason

        kept = self._memo.get(key, built_or_refused)
        if isinstance(kept, Reason):
            raise NoShortcut(kept.detail, kept.code)
        return kept


class Group(NamedTuple):
    """Holds some splits of one size, and the table that they share."""

    positions: IntArray
    left_out: IntArray
    table: Table
    is_usual: bool = True
    """If so, every step so far has the state that it has on all the rows."""

    def part(self, at: IntArray, is_usual: bool) -> "Group":
        if len(at) == len(self.positions):
            return self._replace(is_usual=self.is_usual and is_usual)
        return Group(self.positions[at], self.left_out[at], self.table, self.is_usual and is_usual)


@dataclass(frozen=True, eq=False)
class Context:
    """Holds what all the steps of one model need to know."""

    n_samples: int
    targets: tuple[Target, Target]
    """These are the target outside and inside a ``TransformedTargetRegressor``."""
    fewest: int
    """A new table pays only for at least this many splits."""
    n_kept: int
    """So many tables are kept for each step."""

    def train(self, group: Group) -> IntArray:
        return np.delete(np.arange(self.n_samples), group.left_out[0])


class Steps:
    """Applies nodes in turn. Splits that drop out on the way are left to refits."""

    def __init__(self, nodes: Sequence[Node], context: Context) -> None:
        self._stages = [
            _Leaf(node, context) if isinstance(node, Leaf) else _Branches(node, context)
            for node in nodes
        ]

    def groups(self, group: Group, doubts: list[Reason], start: int = 0) -> Iterator[Group]:
        """Divide a group, and add to ``doubts`` why any of its splits drop out."""
        if start == len(self._stages):
            yield group
            return
        for part in self._stages[start].groups(group, doubts):
            yield from self.groups(part, doubts, start + 1)


def by_state(
    group: Group, states: Callable[[IntArray], Array]
) -> Iterator[tuple[bytes | None, Group]]:
    """Divide a group by the splits' states. The key is None where a state is in doubt."""
    usual = _key(states(ALL_ROWS)[0])
    found: dict[bytes | None, list[IntArray]] = {}
    start, step = 0, 16
    while start < len(group.left_out):
        block = np.ascontiguousarray(states(group.left_out[start : start + step]), np.float64)
        if np.all(block == block[0]):
            firsts, inverse = np.zeros(1, np.intp), np.zeros(len(block), np.intp)
        else:
            rows = block.view(np.dtype((np.void, block[0].nbytes))).ravel()
            _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
        members = np.split(np.argsort(inverse, kind="stable"), np.bincount(inverse).cumsum()[:-1])
        for first, at in zip(firsts, members, strict=True):
            found.setdefault(_key(block[first]), []).append(start + at)
        start += step
        step = per_block(group.left_out.shape[1] * max(block.shape[1], 16))
    for key, parts in found.items():
        yield key, group.part(np.concatenate(parts), key == usual)


def _key(state: Array) -> bytes | None:
    return None if np.isnan(state).any() else np.asarray(state, np.float64).tobytes()


def attempt(group: Group, doubts: list[Reason], build: Callable[[], T]) -> Iterator[T]:
    """Yield what is built. A refusal stops the shortcut, unless the group is an unusual one."""
    try:
        built = build()
    except NoShortcut as refusal:
        if group.is_usual:
            raise
        doubts.append(refusal.reason)
    else:
        yield built


def _blaming(step: Any, build: Callable[..., T], *arguments: Any) -> T:
    try:
        return build(*arguments)
    except (TypeError, ValueError, LookupError) as error:
        cause = str(error).partition("\n")[0][:80]
        raise NoShortcut(f"{type(step).__name__} refuses some of the rows ({cause})") from None


class _Leaf:
    def __init__(self, leaf: Leaf, context: Context) -> None:
        self._leaf, self._context = leaf, context
        self._solvers: AttemptMemo[Any] = AttemptMemo(context.n_kept)
        self._tables: AttemptMemo[Table] = AttemptMemo(context.n_kept)

    def groups(self, group: Group, doubts: list[Reason]) -> Iterator[Group]:
        build = partial(self._solvers.get, group.table, partial(self._solver, group.table))
        for solver in attempt(group, doubts, build):
            for state, part in by_state(group, solver.states):
                key = group.table, state
                pays = len(part.positions) >= self._context.fewest
                if state is None or not (pays or part.is_usual):
                    how = "is too close to call" if state is None else "differs from split to split"
                    name = type(self._leaf.step).__name__
                    doubts.append(NoShortcut(f"what {name} learns {how}").reason)
                    continue
                output = partial(self._tables.get, key, partial(self._output, solver, part))
                yield from (part._replace(table=table) for table in attempt(part, doubts, output))

    def _solver(self, table: Table) -> Any:
        leaf = self._leaf
        target, weights = self._context.targets[leaf.is_inner], checked_weights(leaf.weights)
        given = StepInput(leaf.step, table, target, weights, leaf.accepted, leaf.may_keep_empty)
        return _blaming(leaf.step, leaf.rule.solver, given)

    def _output(self, solver: Any, group: Group) -> Table:
        table: Table = _blaming(
            self._leaf.step, solver.output, self._context.train(group), group.left_out[:1]
        )
        return table


class _Branches:
    """Runs each branch of a ``ColumnTransformer`` or a ``FeatureUnion``, and joins the results."""

    def __init__(self, node: Branches, context: Context) -> None:
        self._step, self._context, self._is_inner = node.step, context, node.is_inner
        self._branches = {name: Steps(nodes, context) for name, nodes in node.branches.items()}
        self._inputs: AttemptMemo[dict[str, Table]] = AttemptMemo(context.n_kept)
        self._tables: AttemptMemo[tuple[Table, Array | None]] = AttemptMemo(context.n_kept)

    def groups(self, group: Group, doubts: list[Reason]) -> Iterator[Group]:
        source = group.table
        select = partial(
            self._inputs.get, source, partial(_blaming, self._step, self._select, source)
        )
        for inputs in attempt(group, doubts, select):
            for part, tables in self._divided(group, list(inputs.items()), doubts):
                join = partial(_blaming, self._step, self._join, source, tables, part)
                for table, stored in attempt(part, doubts, partial(self._tables.get, tables, join)):
                    kept = np.flatnonzero(
                        self._is_sparse(stored, tables, part.left_out) == table.is_sparse
                    )
                    if len(kept):
                        yield part._replace(table=table).part(kept, True)

    def _select(self, table: Table) -> dict[str, Table]:
        if not isinstance(self._step, ColumnTransformer):
            return dict.fromkeys(self._branches, table)
        # With nothing to fit, scikit-learn only works out which columns each branch takes.
        dropping = [(name, "drop", columns) for name, _, columns in self._step.transformers]
        if any(callable(key) and type(key) is not make_column_selector for *_, key in dropping):
            raise NoShortcut("a function chooses the columns, and may look at their values")
        probe = ColumnTransformer(dropping).set_output(transform="default")
        inputs = {}
        for name, _, key in probe.fit(take_rows(table.data, np.arange(1))).transformers_:
            key = list(key) if name == "remainder" else key
            key = key(table.data) if callable(key) else key
            if name in self._branches:
                data, new = (
                    None if rows is None else safe_indexing(rows, key, axis=1)
                    for rows in (table.data, table.new)
                )
                if (taken := Table.of(data, new)).width:
                    inputs[name] = taken
        return inputs

    def _divided(
        self, group: Group, inputs: list[tuple[str, Table]], doubts: list[Reason]
    ) -> Iterator[tuple[Group, tuple[Table, ...]]]:
        if not inputs:
            yield group, ()
            return
        name, table = inputs[0]
        for part in self._branches[name].groups(group._replace(table=table), doubts):
            for final, tables in self._divided(part, inputs[1:], doubts):
                yield final, (part.table, *tables)

    def _join(
        self, source: Table, tables: tuple[Table, ...], group: Group
    ) -> tuple[Table, Array | None]:
        """Return the joined table and, if they decide its form, each row's stored cells."""
        is_sparse, stored = any(table.is_sparse for table in tables), None
        if is_sparse and isinstance(self._step, ColumnTransformer):
            stored = np.asarray(sum(_stored(table, self._context.n_samples) for table in tables))
            is_sparse = bool(self._is_sparse(stored, tables, ALL_ROWS)[0])
        if not tables:
            raise NoShortcut(f"{type(self._step).__name__} keeps no column")
        if any(table.column_map for table in tables):
            centrings: list[Any] = [table.centring for table in tables]
            is_centred = all(c is not None and np.array_equal(c, centrings[0]) for c in centrings)
            column_map = ColumnMap.joined([table.as_column_map for table in tables])
            joined = replace(
                source.mapped(column_map, centrings[0] if is_centred else None),
                is_single=any(table.is_single for table in tables),
                is_rotated=any(table.is_rotated for table in tables),
                amplification=max(table.amplification for table in tables),
            )
        elif _returns_frames(self._step):  # a later step may go by the names of the columns
            y = self._context.targets[self._is_inner].y
            joined = source.through(source.fit(self._step, self._context.train(group), y))
        else:
            new = None if tables[0].new is None else _stacked([t.new for t in tables], is_sparse)
            joined = Table.of(_stacked([table.data for table in tables], is_sparse), new)
        return replace(joined, is_sparse=is_sparse), stored

    def _is_sparse(
        self, stored: Array | None, tables: tuple[Table, ...], left_out: IntArray
    ) -> Array:
        """Tell for each split whether the step's output is sparse."""
        if stored is None:
            return np.full(len(left_out), any(table.is_sparse for table in tables))
        width = sum(table.width for table in tables)
        density = (stored.sum() - stored[left_out].sum(axis=1)) / (
            width * (len(stored) - left_out.shape[1])
        )
        return np.asarray(density < self._step.sparse_threshold)


def _stored(table: Table, n_samples: int) -> Array:
    """Count each row's cells that take room; for a column map, no more than there really are."""
    if table.column_map is None and table.is_sparse:
        return np.asarray(np.diff(sparse.csr_array(table.data).indptr))
    if table.column_map is None:
        return np.full(n_samples, table.data.shape[1])
    if table.is_sparse:
        return np.asarray(np.count_nonzero(table.column_map.base, axis=1))
    return np.full(n_samples, len(table.column_map.index))


def _stacked(parts: list[Any], is_sparse: bool) -> Any:
    if is_sparse:
        return sparse.hstack([sparse.csr_array(part) for part in parts]).tocsr()
    return np.hstack([dense(part) for part in parts])


def _returns_frames(step: Any) -> bool:
    setting = transform_output_of(step)
    return bool((setting or get_config()["transform_output"]) != "default")
