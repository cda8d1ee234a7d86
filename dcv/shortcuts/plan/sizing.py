"""Estimates what a whole pipeline costs, by refits and by its shortcut.

A family states the cost of its estimator alone, for a given ``Size``. This module works out that
size from the data and the steps, without running them, and adds the cost of the steps.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from dcv.core.dataset import Dataset
from dcv.core.model import task_of
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows
from dcv.core.rows import count_rows, dense, take_rows
from dcv.fitting.job import RoundPart
from dcv.shortcuts.base import CALL, ELEMENT, FLOP, Cost, Size, Variation
from dcv.shortcuts.parsing.pipeline import Branches, Leaf, Node, ParsedPipeline

_ROWS_SAMPLED = 1000


def estimate(
    parsed: ParsedPipeline, n_models: int, data: Dataset, round: RoundPart, has_gaps: bool
) -> tuple[Size, Cost]:
    """Return the size of the job that the steps leave to the family, and the cost of it all."""
    size = _input_size(parsed, n_models, data, round)
    steps, columns = _cost_of_steps(parsed.nodes, size)
    is_scaled, is_combined = _variation(parsed, has_gaps)
    size = replace(size, columns=columns, scaled=is_scaled, combined=is_combined)
    own = parsed.family.cost(size)
    predicting_new = size.new * size.outputs * (2 * columns * FLOP + 20 * ELEMENT)
    return size, Cost(
        refit=own.refit + steps.refit + predicting_new + size.new * columns * 2 * ELEMENT,
        setup=own.setup + steps.setup,
        split=own.split + steps.split + n_models * predicting_new,
        audit=own.audit and own.audit + steps.refit,
    )


def _input_size(parsed: ParsedPipeline, n_models: int, data: Dataset, round: RoundPart) -> Size:
    shape, target = list(getattr(data.X, "shape", ())), data.target
    width = shape[1] if len(shape) == 2 else 1
    has_classes = target.is_single_label and task_of(parsed.estimator) == "classification"
    return Size(
        rows=data.n_samples,
        columns=width if parsed.model.columns is None else len(parsed.model.columns),
        outputs=len(target.classes) if has_classes else target.values[0:1].size,
        left_out=max(1.0, data.n_samples - float(np.mean(round.splits.train_sizes))),
        models=n_models,
        density=data.X.nnz / max(data.n_samples * width, 1) if sparse.issparse(data.X) else 1,
        new=(count_rows(data.X_new) or 0) if round.outputs.new else 0,
        estimator=parsed.estimator,
    )


def _variation(parsed: ParsedPipeline, has_gaps: bool) -> tuple[bool, bool]:
    """Tell whether each split will scale the columns in its own way, and whether combine them."""
    rules = [leaf.rule for leaf in parsed.leaves if 0 < leaf.rule.makes <= leaf.accepted]
    is_scaled = any(rule.makes is Variation.SCALES for rule in rules)
    # PCA always combines columns, a polynomial only scaled ones, and an imputer only at gaps.
    is_combined = any(
        not rule.has_few_states or (is_scaled if rule.takes else has_gaps)
        for rule in rules
        if rule.makes is Variation.LINEAR_MAPS
    )
    return is_scaled, is_combined


def finds_gaps(data: Dataset) -> bool:
    """Look for a missing value in a sample of the rows, which is enough for an estimate."""
    if sparse.issparse(data.X) or isinstance(data.X, RemoteRows) or not hasattr(data.X, "shape"):
        return False
    rows = take_rows(data.X, np.arange(0, data.n_samples, 1 + data.n_samples // _ROWS_SAMPLED))
    return bool(np.any(pd.isna(dense(rows))))


def _cost_of_steps(nodes: Sequence[Node], size: Size) -> tuple[Cost, int]:
    """Estimate what some steps cost, and how many columns they make."""
    refit = split = 0.0
    for node in nodes:
        if isinstance(node, Leaf):
            refit += CALL / 4 + size.rows * size.columns * node.rule.passes * ELEMENT
            split += node.rule.seconds(size) + size.left_out * size.columns * 10 * ELEMENT
            columns = node.rule.width(node.step, size.columns)
        else:
            parts = [
                _cost_of_steps(branch, _branch_size(node, name, size))
                for name, branch in node.branches.items()
            ]
            refit += 2 * CALL + sum(cost.refit for cost, _ in parts)
            split += sum(cost.split for cost, _ in parts)
            columns = sum(width for _, width in parts)
        size = replace(size, columns=max(min(columns, 2**31), 1))
    return Cost(refit, refit, split), size.columns


def _branch_size(node: Branches, name: str, size: Size) -> Size:
    """Guess a branch's input: the columns that it lists, an even share, or in a union all."""
    keys = [entry[-1] for entry in getattr(node.step, "transformers", ()) if entry[0] == name]
    if keys and isinstance(keys[0], list):
        return replace(size, columns=min(len(keys[0]), size.columns))
    return replace(size, columns=size.columns // len(node.branches)) if keys else size
