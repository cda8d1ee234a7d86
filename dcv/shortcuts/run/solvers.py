"""Builds a family's solver for each group of splits on which a model's steps fit alike.

There are two caches, as the rounds of a permutation test differ only in y. ``Tables`` has the rows
as they leave the steps, and can serve all those rounds; ``Solvers`` belongs to one target.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.notes import Code, Reason
from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base import (
    SINGLE_TOLERANCE,
    TOLERANCE,
    Answer,
    Features,
    NoShortcut,
    Problem,
    Solver,
    Table,
    checked_weights,
)
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.linalg.moments import remaining
from dcv.shortcuts.parsing.pipeline import ParsedPipeline
from dcv.shortcuts.run.messages import Accuracy
from dcv.shortcuts.run.step_groups import AttemptMemo, Context, Group, Steps, attempt, by_state
from dcv.shortcuts.steps.target import TargetFunction

# By Hoeffding's bound, two means of T draws from a range R differ by more than R sqrt(this / T)
# with a chance below one in a billion.
_HOEFFDING = 22
# Tables are kept for later pieces: at least a few, and more while they are small.
_FEWEST_KEPT, _MOST_KEPT, _CELLS_KEPT = 3, 64, 2**23


@dataclass(frozen=True, eq=False)
class Plan:
    """Parsed models that share a solver, and the settings of their ``Shortcut``."""

    pipelines: Sequence[ParsedPipeline]
    level: ShortcutLevel
    fewest: int
    wants_new: bool

    @property
    def first(self) -> ParsedPipeline:
        return self.pipelines[0]

    @property
    def reads_target(self) -> bool:
        return any(leaf.rule.reads_target for leaf in self.first.leaves)


class Tables:
    """Passes the rows through the steps, once for each state that enough splits have."""

    def __init__(self, plan: Plan, data: Dataset, function: TargetFunction) -> None:
        cells = int(np.prod(getattr(data.X, "shape", data.n_samples)))
        self.n_kept = int(np.clip(_CELLS_KEPT // max(cells, 1), _FEWEST_KEPT, _MOST_KEPT))
        targets = function.outer, function.inner
        context = Context(data.n_samples, targets, plan.fewest, self.n_kept)
        own = plan.first.model.own_columns
        self._source = Table.of(own(data.X), own(data.X_new) if plan.wants_new else None)
        self._steps, self._weights = Steps(plan.first.nodes, context), plan.first.weights
        self._is_condensed = data.counts is not None
        self._features: AttemptMemo[Features] = AttemptMemo(self.n_kept)

    def groups(self, left_out: IntArray, refit_reasons: list[Reason]) -> Iterator[Group]:
        return self._steps.groups(
            Group(np.arange(len(left_out)), left_out, self._source), refit_reasons
        )

    def features(self, table: Table) -> Features:
        def build() -> Features:
            features = table.features(checked_weights(self._weights))
            return replace(features, is_condensed=self._is_condensed)

        return self._features.get(table, build)


class Solvers:
    """Answers splits on one target, by the solver of each one's table and class weights."""

    def __init__(
        self, plan: Plan, tables: Tables, function: TargetFunction, **settings: Any
    ) -> None:
        """``settings`` are the ``seed`` and the ``share`` of each ``Problem``."""
        self._plan, self._tables, self._function = plan, tables, function
        self._settings = settings
        self._solvers: AttemptMemo[tuple[Problem, Solver]] = AttemptMemo(tables.n_kept)

    def answers(
        self, left_out: IntArray, refit_reasons: list[Reason]
    ) -> Iterator[tuple[IntArray, Sequence[Answer], Accuracy]]:
        """Yield blocks of positions in ``left_out``, with each model's answer on those splits.

        Splits that no solver takes are skipped, and the cause is added to ``refit_reasons``.
        """
        for group, problem, solver in self.solvers(left_out, refit_reasons):
            accuracy = self._accuracy(problem, self._level(group.table))
            step = solver.block_size(left_out.shape[1])
            for start in range(0, len(group.positions), step):
                block = group.left_out[start : start + step]
                class_risk = np.where(_keeps_every_class(problem, block), 0, np.nan)
                answers = [self._function.undone(one, problem) for one in solver.answer(block)]
                answers = [replace(answer, risk=answer.risk + class_risk) for answer in answers]
                yield group.positions[start : start + step], answers, accuracy

    def solvers(
        self, left_out: IntArray, refit_reasons: list[Reason]
    ) -> Iterator[tuple[Group, Problem, Solver]]:
        """Yield each group of these splits that shares a solver, with its problem and solver."""
        for whole in self._tables.groups(left_out, refit_reasons):
            for counts, group in self._by_class_counts(whole):
                key = group.table, counts
                build = partial(self._solvers.get, key, partial(self._solver, group, counts))
                yield from ((group, *built) for built in attempt(group, refit_reasons, build))

    def _by_class_counts(self, group: Group) -> Iterator[tuple[bytes | None, Group]]:
        """Divide a group so that its splits have the same balanced class weights, if need be."""
        first, target = self._plan.first, self._function.inner
        if first.family.balances or getattr(first.estimator, "class_weight", "") != "balanced":
            yield None, group
            return
        if first.weights is not None or not target.is_single_label:
            raise NoShortcut("balanced class weights meet sample weights or several outputs")
        for counts, part in by_state(group, lambda out: _class_counts(target, out)):
            if len(part.positions) >= self._plan.fewest:
                yield counts, part._replace(is_usual=group.is_usual)

    def _solver(self, group: Group, counts: bytes | None) -> tuple[Problem, Solver]:
        family, target = self._plan.first.family, self._function.inner
        if not allows(self._plan.level, level := self._level(group.table)):
            raise NoShortcut(level, Code.NEEDS_LEVEL)
        estimators = [parsed.estimator for parsed in self._plan.pipelines]
        if counts is not None:
            left = np.bincount(target.codes) - _class_counts(target, group.left_out[:1])[0]
            weights = left.mean() / np.maximum(left, 1)
            by_class = dict(zip(target.classes.tolist(), weights.tolist(), strict=True))
            estimators = [clone(each).set_params(class_weight=by_class) for each in estimators]
        problem = Problem(self._tables.features(group.table), target, estimators, **self._settings)
        return problem, family.solver(problem)

    def _level(self, table: Table) -> ShortcutLevel:
        first = self._plan.first
        if level := first.family.level_for(table.width, table.is_sparse):
            return level
        raise NoShortcut(f"{type(first.estimator).__name__} is given sparse rows")

    def _accuracy(self, problem: Problem, level: ShortcutLevel) -> Accuracy:
        """Return what the audit is to demand of the answers to this problem."""
        family, features = self._plan.first.family, problem.features
        if level == "all":
            y = self._function.outer.values
            span = np.ones(1) if problem.classifies else np.ptp(y * 1.0, axis=0)
            tolerance = (_HOEFFDING / problem.estimator.n_estimators) ** 0.5
            return Accuracy(span, tolerance, level, problem.classifies)
        y_is_single = not problem.classifies and problem.target.values.dtype == np.float32
        is_single = y_is_single or (family.reads_features and features.dtype is np.float32)
        tolerance = family.tolerance(problem.estimator) if level == "solver" else TOLERANCE
        scale = problem.scale if self._plan.first.target_function is None else self._function.scale
        tolerance = max(tolerance, SINGLE_TOLERANCE * is_single)
        return Accuracy(scale, tolerance, level, problem.classifies)


def _class_counts(target: Target, left_out: IntArray) -> Array:
    """Count the left-out rows of each class, shape (n_splits, n_classes)."""
    return np.asarray((target.codes[left_out, None] == np.arange(len(target.classes))).sum(axis=1))


def _keeps_every_class(problem: Problem, left_out: IntArray) -> Array | bool:
    """Tell for each split whether every class has weight among its training rows."""
    if not (problem.classifies and problem.target.is_single_label):
        return True
    totals = remaining(problem.class_totals, problem.class_totals_of(left_out))
    return np.asarray(np.isfinite(totals).all(axis=1))
