"""Derives the coefficients of every split's linear model, without fitting any of them.

Prediction intervals need each split's prediction for rows that come later, and leave-one-out has
too many models to keep. The linear solver already knows how each split's slopes differ from those
of the full fit. This serves only pipelines whose slopes all apply to the same columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.remote import on_driver
from dcv.core.rows import take_rows
from dcv.core.splits import Splits
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import NoShortcut, Problem, Variation
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.models import linear
from dcv.shortcuts.models.linear.solver import LeastSquares
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline
from dcv.shortcuts.run.leave_out import blocks
from dcv.shortcuts.run.solvers import Plan, Solvers, Tables
from dcv.shortcuts.steps import rowwise
from dcv.shortcuts.steps.target import TargetFunction

_ROWS_SAMPLED = 50
_TOLERANCES = {np.float64: 1e-7, np.float32: 1e-3}


@dataclass(frozen=True, eq=False)
class SplitCoefficients:
    """Split s predicts ``intercepts[:, s] + (steps(x) - centre) @ slopes[..., s].T``."""

    steps: Sequence[Any]
    """The fitted transformers that learn nothing. A scaler is part of the slopes."""
    centre: FloatArray
    """The mean of the transformed rows, shape (n_columns,)."""
    intercepts: FloatArray
    """Shape (n_outputs, n_splits)."""
    slopes: FloatArray
    """Shape (n_outputs, n_columns, n_splits)."""
    risks: FloatArray
    """Shape (n_splits,). A split whose risk is not below 1 must be refitted."""
    sample: Any
    """Rows from all over X, on which to compare the coefficients with real fits."""
    scale: Array
    """The typical size of each output, shape (n_outputs,)."""
    tolerance: float
    """How far a prediction may be from a real fit's, relative to ``scale`` or to its own size."""


def split_coefficients(workload: Workload, splits: Splits) -> SplitCoefficients | None:
    """Return the coefficients of the workload's first model, or None if no solver has them."""
    try:
        plan = Plan([ParsedPipeline.of(workload, 0)], "exact", len(splits), wants_new=False)
        if not _has_plain_slopes(plan.first):
            return None
        data = replace(workload.data, X=on_driver(workload.data.X, "prediction intervals"))
        with catching(), np.errstate(all="ignore"):
            function = TargetFunction(None, data.target)
            solvers = Solvers(plan, Tables(plan, data, function), function)
            [(_, problem, solver)] = solvers.solvers(ALL_ROWS, [])
            if not isinstance(solver, LeastSquares):
                return None
            centre, intercepts, slopes, risks = _solve(splits, problem, solver)
    except (NoShortcut, np.linalg.LinAlgError):
        return None
    steps, tolerance = _row_wise_steps(plan.first, data.X), _TOLERANCES[problem.features.dtype]
    sample = take_rows(data.X, np.linspace(0, data.n_samples - 1, _ROWS_SAMPLED, dtype=np.intp))
    return SplitCoefficients(
        steps, centre, intercepts, slopes, risks, sample, problem.scale, tolerance
    )


def _has_plain_slopes(parsed: ParsedPipeline) -> bool:
    """Tell whether the model is linear, behind row-wise steps and at most a last scaler."""
    kinds = [node.rule.makes if isinstance(node, Leaf) else None for node in parsed.nodes]
    first = parsed.nodes[: len(kinds) - kinds[-1:].count(Variation.SCALES)]
    is_fixed = all(isinstance(node, Leaf) and node.rule in rowwise.RULES for node in first)
    return is_fixed and parsed.family is linear.FAMILY and parsed.target_function is None


def _solve(
    splits: Splits, problem: Problem, solver: LeastSquares
) -> tuple[Array, Array, Array, Array]:
    """Return the ``centre``, ``intercepts``, ``slopes`` and ``risks`` of all the splits."""
    X = problem.features.X
    centre, n_outputs = problem.features.moments.mean, problem.numbers.shape[1]
    slopes = np.zeros((n_outputs, X.shape[1], len(splits)))
    intercepts, risks = np.zeros((n_outputs, len(splits))), np.full(len(splits), np.nan)
    for numbers, left_out in _small_blocks(splits, solver):
        at, (answer,) = splits.positions_of(numbers), solver.answer(left_out)
        block_slopes, first_rows = solver.slopes(left_out), X[left_out[:, 0]] - centre
        # A split's prediction for its first test row, and its slopes, give its intercept.
        first = answer.responses["predict"][:, 0].reshape(len(at), n_outputs)
        intercepts[:, at] = (first - np.einsum("soc,sc->so", block_slopes, first_rows)).T
        slopes[..., at], risks[at] = block_slopes.transpose(1, 2, 0), answer.risk
    return centre, intercepts, slopes, risks


def _small_blocks(splits: Splits, solver: LeastSquares) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield split numbers and their left-out rows, as many at once as the solver takes."""
    for block in blocks(splits):
        step = solver.block_size(block.left_out.shape[1])
        for at in range(0, len(block.numbers), step):
            yield block.numbers[at : at + step], block.left_out[at : at + step]


def _row_wise_steps(parsed: ParsedPipeline, X: Any) -> list[Any]:
    """Fit the steps that learn nothing. One row is enough to give them their columns."""
    steps, rows = [], take_rows(X, np.arange(1))
    for leaf in parsed.leaves:
        if leaf.rule in rowwise.RULES:
            steps.append(clone(leaf.step))
            rows = steps[-1].fit_transform(rows)
    return steps
