"""Gets every split's linear model from the shortcut's algebra, so that none has to be kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.outcome import Origin
from dcv.core.remote import on_driver
from dcv.core.rows import dense, own_copy, take_rows
from dcv.core.splits import Splits
from dcv.engine.run import Round, Run
from dcv.final.intervals import FittedModels
from dcv.fitting.job import Outputs
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents, RunInputs
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.models import linear
from dcv.shortcuts.models.linear.solver import LeastSquares
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline
from dcv.shortcuts.run.leave_out import blocks
from dcv.shortcuts.run.solvers import Plan, Solvers, Tables
from dcv.shortcuts.steps import rowwise
from dcv.shortcuts.steps.target import TargetFunction

_ROWS_AUDITED = 50
_TOLERANCES = {np.float64: 1e-7, np.float32: 1e-3}


@dataclass(frozen=True, eq=False)
class LinearModels:
    """Predicts as each split's model would, from its intercept and its slopes."""

    steps: Sequence[Any]
    """These are the fitted transformers that learn nothing. A scaler is part of the slopes."""
    centre: FloatArray
    intercepts: FloatArray
    """These are the predictions at ``centre``, as (outputs, splits)."""
    slopes: FloatArray
    """These have the shape (outputs, columns, splits)."""
    refitted: FittedModels
    positions: IntArray
    """These are the splits for which ``refitted`` has a real fit, which then counts."""

    def predict_each(self, X: Any) -> Array:
        real = self.refitted.predict_each(X)  # first, so that X is checked in scikit-learn's words
        each = self.derived(X)
        each[..., self.positions] = real
        return each

    def derived(self, X: Any) -> Array:
        for step in self.steps:
            X = step.transform(own_copy(X))
        each: Array = (dense(X).astype(np.float64) - self.centre) @ self.slopes
        each += self.intercepts[:, None]
        return each


def linear_models(contents: ResultContents, part: RunInputs) -> LinearModels | None:
    """Return the splits' models of the one model in ``part``, if the linear shortcut has them.

    Splits of which the shortcut is unsure are refitted. So are a few others, to audit it.
    """
    splits, record = contents.splits, contents.records[part.workload.models[0].name]
    is_many = splits.is_leave_one_out or Origin.SHORTCUT in record.origins
    if part.options.shortcuts == "off" or not (is_many and record.done.all()):
        return None
    try:
        plan = Plan.of(part.workload, [0], "exact", fewest=len(splits), wants_new=False)
    except NoShortcut:
        return None
    if not _has_plain_slopes(plan.first):
        return None
    data = replace(part.workload.data, X=on_driver(part.workload.data.X, "prediction intervals"))
    try:
        with catching(), np.errstate(all="ignore"):
            function = TargetFunction(None, contents.target)
            tables = Tables(plan, data, function)
            solvers = Solvers(plan, tables, function, seed=0, share=(0, 1))
            [(_, problem, solver)] = solvers.solvers(ALL_ROWS, [])
            if not isinstance(solver, LeastSquares):
                return None
            centre, intercepts, slopes, risks = _solve(contents, problem, solver)
    except (NoShortcut, np.linalg.LinAlgError):
        return None
    sure = np.flatnonzero(risks < 1)
    if 2 * len(sure) < len(splits):
        return None
    audited = np.unique(sure[[0, int(risks[sure].argmax()), -1]])
    positions = np.union1d(audited, np.flatnonzero(~(risks < 1)))
    steps = _row_wise_steps(plan.first, data.X)
    refitted = _refitted(contents, part, positions)
    models = LinearModels(steps, centre, intercepts, slopes, refitted, positions)
    return models if _passes_audit(models, audited, data.X, problem) else None


def _has_plain_slopes(parsed: ParsedPipeline) -> bool:
    """Tell whether all the splits' slopes apply to the same columns, and need no function."""
    kinds = [node.rule.makes if isinstance(node, Leaf) else None for node in parsed.nodes]
    first = parsed.nodes[: len(kinds) - kinds[-1:].count(Variation.SCALES)]
    is_fixed = all(isinstance(node, Leaf) and node.rule in rowwise.RULES for node in first)
    return is_fixed and parsed.family is linear.FAMILY and parsed.target_function is None


def _solve(
    contents: ResultContents, problem: Problem, solver: LeastSquares
) -> tuple[Array, Array, Array, Array]:
    X, splits = problem.features.X, contents.splits
    centre, n_outputs = problem.features.moments.mean, problem.numbers.shape[1]
    slopes = np.zeros((n_outputs, X.shape[1], len(splits)))
    intercepts, risks = np.zeros((n_outputs, len(splits))), np.full(len(splits), np.nan)
    for numbers, left_out in _small_blocks(splits, solver):
        at, (answer,) = splits.positions_of(numbers), solver.answer(left_out)
        own, anchors = solver.slopes(left_out), X[left_out[:, 0]] - centre
        # A split's prediction for its first test row, and its slopes, give its intercept.
        first = answer.responses["predict"][:, 0].reshape(len(at), n_outputs)
        intercepts[:, at] = (first - np.einsum("soc,sc->so", own, anchors)).T
        slopes[..., at], risks[at] = own.transpose(1, 2, 0), answer.risk
    return centre, intercepts, slopes, risks


def _small_blocks(splits: Splits, solver: LeastSquares) -> Iterator[tuple[IntArray, IntArray]]:
    for block in blocks(splits):
        step = solver.block_size(block.left_out.shape[1])
        for at in range(0, len(block.numbers), step):
            yield block.numbers[at : at + step], block.left_out[at : at + step]


def _row_wise_steps(parsed: ParsedPipeline, X: Any) -> list[Any]:
    steps, rows = [], take_rows(X, np.arange(1))
    for leaf in parsed.leaves:
        if leaf.rule in rowwise.RULES:
            steps.append(clone(leaf.step))
            rows = steps[-1].fit_transform(rows)
    return steps


def _refitted(contents: ResultContents, part: RunInputs, positions: IntArray) -> FittedModels:
    splits = contents.splits.take(positions)
    round = Round(part.workload.models, splits, Outputs(fitted=True), runs_on_driver=True)
    with Run(part.for_further_fits(), part.options) as run:
        run.complete(round)
    return FittedModels([round.records[0].fitted[number] for number in splits.numbers.tolist()])


def _passes_audit(models: LinearModels, audited: IntArray, X: Any, problem: Problem) -> bool:
    """Compare with real fits on rows from all over the data, and not just on their test rows."""
    rows = take_rows(X, np.linspace(0, len(problem.numbers) - 1, _ROWS_AUDITED, dtype=np.intp))
    real = models.refitted.predict_each(rows)[..., np.searchsorted(models.positions, audited)]
    allowed = _TOLERANCES[problem.features.dtype] * np.maximum(
        np.abs(real), problem.scale[:, None, None]
    )
    return bool(np.all(np.abs(models.derived(rows)[..., audited] - real) <= allowed))
