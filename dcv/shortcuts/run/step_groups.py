"""Sorts splits into groups on which a model's steps fit alike, and makes each group's table.

A step's rule gives the state that it would learn on each split, without fitting it. Splits with
equal states stay together, and the step is really fitted once, on the training rows of one of
them. That fit is also the fit of each of the others, so no held-out row reaches its own
prediction. Where a later step or the family accepts a ``ColumnMap``, a rule keeps the splits
together and describes their differences by one.

Each step can only divide the groups further. A split drops out, and is refitted, if its state is
too close to call or too rare to pay for a table. ``refit_reasons`` collects why.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.core.notes import Reason
from dcv.fitting.memo import Memo
from dcv.shortcuts.base import NoShortcut, StepInput, StepSolver, Table, checked_weights
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.parsing.pipeline import Branches, Leaf, Node
from dcv.shortcuts.steps.branches import Joined, branch_inputs

T = TypeVar("T")


class AttemptMemo(Generic[T]):
    """A ``Memo`` that keeps refusals too, so that none is worked out twice."""

    def __init__(self, size: int) -> None:
        self._memo: Memo[T | Reason] = Memo(size)

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return what ``build`` returned for this key, or raise the ``NoShortcut`` that it did."""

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
    """Some splits that leave out equally many rows, and the table that they share."""

    positions: IntArray
    """Where they are among the splits that were asked for, shape (n_splits,)."""
    left_out: IntArray
    """Shape (n_splits, n_left_out)."""
    table: Table
    is_usual: bool = True
    """Whether every step so far has the state that it has on all the rows."""

    def part(self, at: IntArray, is_usual: bool) -> "Group":
        """Return the group of the splits at these ascending places."""
        if len(at) == len(self.positions):
            return self._replace(is_usual=self.is_usual and is_usual)
        return Group(self.positions[at], self.left_out[at], self.table, self.is_usual and is_usual)


@dataclass(frozen=True, eq=False)
class Context:
    """What all the steps of one model need to know."""

    n_samples: int
    targets: tuple[Target, Target]
    """The target outside and inside a ``TransformedTargetRegressor``."""
    fewest: int
    """A new table pays only for at least this many splits."""
    n_kept: int
    """Number of tables that each step keeps in memory."""

    def train(self, group: Group) -> IntArray:
        """Return the training rows of the group's first split."""
        return np.delete(np.arange(self.n_samples), group.left_out[0])


class Steps:
    """The steps of a pipeline, or of one branch, in turn."""

    def __init__(self, nodes: Sequence[Node], context: Context) -> None:
        self._stages = [
            _Leaf(node, context) if isinstance(node, Leaf) else _Branches(node, context)
            for node in nodes
        ]

    def groups(self, group: Group, refit_reasons: list[Reason], start: int = 0) -> Iterator[Group]:
        """Yield the parts of a group, each with the output of the steps from ``start`` on."""
        if start == len(self._stages):
            yield group
            return
        for part in self._stages[start].groups(group, refit_reasons):
            yield from self.groups(part, refit_reasons, start + 1)


def by_state(
    group: Group, states: Callable[[IntArray], Array]
) -> Iterator[tuple[bytes | None, Group]]:
    """Yield a key for each of the splits' states, and its part of the group. NaN gives None."""
    usual = _key(states(ALL_ROWS)[0])
    found: dict[bytes | None, list[IntArray]] = {}
    start, size = 0, 16  # the first block shows how long a state is
    while start < len(group.left_out):
        block = np.ascontiguousarray(states(group.left_out[start : start + size]), np.float64)
        for members in _equal_rows(block):
            found.setdefault(_key(block[members[0]]), []).append(start + members)
        start += size
        size = per_block(group.left_out.shape[1] * max(block.shape[1], 16))
    for key, parts in found.items():
        yield key, group.part(np.concatenate(parts), key == usual)


def _equal_rows(block: Array) -> list[IntArray]:
    """Return the places of each distinct row of a contiguous matrix."""
    if np.all(block == block[0]):  # the common case needs no sort
        return [np.arange(len(block))]
    as_bytes = block.view(np.dtype((np.void, block[0].nbytes))).ravel()
    _, inverse, counts = np.unique(as_bytes, return_inverse=True, return_counts=True)
    return np.split(np.argsort(inverse, kind="stable"), counts.cumsum()[:-1])


def _key(state: Array) -> bytes | None:
    return None if np.isnan(state).any() else np.asarray(state, np.float64).tobytes()


def attempt(group: Group, refit_reasons: list[Reason], build: Callable[[], T]) -> Iterator[T]:
    """Yield what is built for a group, or nothing if that is refused.

    A refusal for the usual group would hold for nearly every split, so it ends the shortcut.
    """
    try:
        built = build()
    except NoShortcut as refusal:
        if group.is_usual:
            raise
        refit_reasons.append(refusal.reason)
    else:
        yield built


class _StepMemo(AttemptMemo[T]):
    """Keeps what is built for one step, whose errors on the data count as refusals."""

    def __init__(self, step: Any, context: Context) -> None:
        super().__init__(context.n_kept)
        self._name = type(step).__name__

    def attempt(
        self, key: Hashable, group: Group, refit_reasons: list[Reason], build: Callable[[], T]
    ) -> Iterator[T]:
        def build_or_refuse() -> T:
            try:
                return build()
            except (TypeError, ValueError, LookupError) as error:
                cause = str(error).partition("\n")[0][:80]
                raise NoShortcut(f"{self._name} refuses some of the rows ({cause})") from None

        return attempt(group, refit_reasons, partial(self.get, key, build_or_refuse))


class _Leaf:
    """One transformer. It has a solver for each input table, and an output for each state."""

    def __init__(self, leaf: Leaf, context: Context) -> None:
        self._leaf, self._context = leaf, context
        self._solvers = _StepMemo[StepSolver](leaf.step, context)
        self._outputs = _StepMemo[Table](leaf.step, context)

    def groups(self, group: Group, refit_reasons: list[Reason]) -> Iterator[Group]:
        source = group.table
        build = partial(self._solver, source)
        for solver in self._solvers.attempt(source, group, refit_reasons, build):
            for state, part in by_state(group, solver.states):
                pays = part.is_usual or len(part.positions) >= self._context.fewest
                if state is None or not pays:
                    how = "is too close to call" if state is None else "differs from split to split"
                    name = type(self._leaf.step).__name__
                    refit_reasons.append(NoShortcut(f"what {name} learns {how}").reason)
                    continue
                output = partial(self._output, solver, part)
                for table in self._outputs.attempt((source, state), part, refit_reasons, output):
                    yield part._replace(table=table)

    def _solver(self, table: Table) -> StepSolver:
        leaf = self._leaf
        target, weights = self._context.targets[leaf.is_inner], checked_weights(leaf.weights)
        given = StepInput(leaf.step, table, target, weights, leaf.accepted, leaf.may_keep_empty)
        return leaf.rule.solver(given)

    def _output(self, solver: StepSolver, group: Group) -> Table:
        return solver.output(self._context.train(group), group.left_out[:1])


class _Branches:
    """A ``ColumnTransformer`` or ``FeatureUnion``. A group must agree in every branch."""

    def __init__(self, node: Branches, context: Context) -> None:
        self._step, self._context = node.step, context
        self._y = context.targets[node.is_inner].y
        self._branches = {name: Steps(nodes, context) for name, nodes in node.branches.items()}
        self._inputs = _StepMemo[dict[str, Table]](node.step, context)
        self._outputs = _StepMemo[Joined](node.step, context)

    def groups(self, group: Group, refit_reasons: list[Reason]) -> Iterator[Group]:
        source = group.table
        select = partial(branch_inputs, self._step, self._branches, source)
        for inputs in self._inputs.attempt(source, group, refit_reasons, select):
            for part, outputs in self._divided(group, list(inputs.items()), refit_reasons):
                join = partial(
                    Joined, self._step, source, outputs, partial(self._fit, source, part)
                )
                for joined in self._outputs.attempt(outputs, part, refit_reasons, join):
                    if len(served := np.flatnonzero(joined.serves(part.left_out))):
                        yield part._replace(table=joined.table).part(served, is_usual=True)

    def _divided(
        self, group: Group, inputs: list[tuple[str, Table]], refit_reasons: list[Reason]
    ) -> Iterator[tuple[Group, tuple[Table, ...]]]:
        """Let each of these branches divide the group. Yield each part with their outputs."""
        if not inputs:
            yield group, ()
            return
        name, table = inputs[0]
        for part in self._branches[name].groups(group._replace(table=table), refit_reasons):
            for final, outputs in self._divided(part, inputs[1:], refit_reasons):
                yield final, (part.table, *outputs)

    def _fit(self, source: Table, group: Group) -> Any:
        return source.fit(self._step, self._context.train(group), self._y)
