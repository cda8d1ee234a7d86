"""Scores many permutations of a least-squares or ridge model by one fit on each split.

Such a model fits each column of y by itself, from one decomposition of X. So a block of
permutations is an ordinary round, whose target has a column for each. The true target is the first
column of every block, and the block counts only if that column scores as the real fits did.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from dcv.compat.cv_setup import CVSetup
from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray, Ragged, offsets_of
from dcv.core.dataset import Target
from dcv.core.model import Model, Params
from dcv.core.parts import own_params
from dcv.core.remote import RemoteRows
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from dcv.fitting.warning_log import catching
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.shortcuts.base import SINGLE_TOLERANCE, TOLERANCE, Family, NoShortcut
from dcv.shortcuts.parsing.flatten import sample_weights, steps_of, with_steps
from dcv.shortcuts.registry import find

_CELLS_PER_BLOCK = 2**22
_FEWEST_PER_BLOCK = 4
# The transformers of these packages ignore y, unless their tags say that they need it. The
# selectors are not among them: SelectKBest reads y, though its tags do not require one.
_BLIND_PACKAGES = tuple(
    f"sklearn.{name}"
    for name in (
        *("compose", "decomposition", "impute", "kernel_approximation"),
        *("pipeline", "preprocessing", "random_projection"),
    )
)


@dataclass(frozen=True, eq=False)
class PermutedColumns:
    """Serves a permutation test whose splits are the same for every target."""

    setup: CVSetup
    model: Model
    """A regressor that takes a column of numbers for each output of each permutation."""
    metric: Metric
    outputs: Array
    """The true target as such numbers, shape (n_samples, n_outputs)."""
    block_size: int

    @classmethod
    def of(cls, setup: CVSetup, count: int) -> Self | None:
        """Return None if ``count`` permutations are not covered, or would gain nothing."""
        model, splits, overall = setup.workload.models[0], setup.splits, setup.overall["score"]
        metric = overall.metric.for_estimator(model.estimator)
        is_plain = metric.standard and not metric.params and setup.has_plain_means
        if not is_plain or splits.is_leave_one_out or not _may_join_rounds(setup):
            return None
        try:
            regressor, outputs = _for_columns(model), _as_numbers(setup.workload.data.target)
        except (NoShortcut, TypeError, ValueError):  # a real fit reports what is wrong with y
            return None
        cells = max(len(outputs), len(splits.tests.values)) * outputs.shape[1]
        size = min(count, _CELLS_PER_BLOCK // cells)
        # With more splits than that, taking each split out of one fit on all the rows is quicker.
        if size < max(_FEWEST_PER_BLOCK, len(splits) / 2):
            return None
        return cls(setup, regressor, metric, outputs, size)

    def scores(self, orders: Iterator[IntArray], true: FloatArray) -> Iterator[float]:
        """Yield each permutation's mean score, or NaN if it needs a round of its own.

        ``true`` has each split's score from real fits on the true target.
        """
        values, is_trusted = self.setup.workload.data.target.values, True
        while block := list(islice(orders, self.block_size)):
            stacked = np.array([np.arange(len(values)), *block])
            by_split = self._audited(stacked, true) if is_trusted else None
            if by_split is None:
                is_trusted, by_split = False, np.full((len(stacked), 1), np.nan)
            means = by_split.mean(axis=1)
            # An unchanged target must tie exactly with the true one.
            means[(values[stacked] == values).reshape(len(stacked), -1).all(axis=1)] = true.mean()
            yield from means[1:]

    def _audited(self, orders: IntArray, true: FloatArray) -> FloatArray | None:
        """Return the scores, shape (n_orders, n_splits), unless the first differ from ``true``."""
        columns = self.outputs.take(orders.T, axis=0)
        if (values := self._predicted(columns)) is None:
            return None
        tolerance = SINGLE_TOLERANCE if values.dtype == np.float32 else TOLERANCE
        scores = self._scored(orders, values)
        allowed = tolerance * np.maximum(np.abs(true), np.median(np.abs(np.nan_to_num(scores))))
        if not np.all(np.abs(scores[0] - true) <= allowed):
            return None
        if self.setup.workload.data.target.has_classes:
            scores[_is_close_call(values, 10 * tolerance) | self._loses_a_class(columns)] = np.nan
        return scores

    def _predicted(self, columns: Array) -> Array | None:
        """Cross-validate ``columns``, shape (n_samples, n_orders, n_outputs).

        Returns shape (n_orders, n_test_rows, n_outputs), or None if a fit fails.
        """
        workload, target = self.setup.workload, columns.reshape(len(columns), -1)
        data = replace(workload.data, target=Target(target, "regression"))
        round = Round([self.model], self.setup.splits, Outputs(responses=True), "record")
        # The fits on the true target have checked the same rows.
        config = {**workload.sklearn_config, "assume_finite": True}
        workload = replace(workload, data=data, metrics=(), sklearn_config=config)
        with Run(workload, self.setup.call.options) as run:
            run.complete(round)
        if not (record := round.records[0]).done.all():
            return None
        return record.responses["predict"].reshape(-1, *columns.shape[1:]).swapaxes(0, 1)

    def _scored(self, orders: IntArray, values: Array) -> FloatArray:
        """Score all the test sets at once, each against the samples whose targets it took."""
        target, tests = self.setup.workload.data.target, self.setup.splits.tests
        sizes = np.tile(tests.sizes, len(orders))
        sources = Ragged(orders[:, tests.values].ravel(), offsets_of(sizes))
        values = values.reshape(len(sources.values), -1)
        flat = values[:, 0] if values.shape[1] == 1 else values
        responses = {"predict": flat}
        if target.has_classes:
            codes = (flat > 0).astype(np.intp) if flat.ndim == 1 else flat.argmax(axis=1)
            responses = {"predict": target.classes[codes], "decision_function": flat}
        with catching(self.setup.workload.warning_filters) as log:
            scores = Predictions(target, sources, responses).score(self.metric)
        log.repeat()
        return scores.values.reshape(len(orders), -1)

    def _loses_a_class(self, columns: Array) -> BoolArray:
        """Mark the orders that leave a training set, or a test set to rank, without some class."""
        is_member, lacks = columns > 0, np.zeros(columns.shape[1], bool)
        for train, test in self.setup.splits:
            for rows in (train, test) if self.metric.info.ranks_rows else (train,):
                own = is_member[rows]
                lacks |= np.isin(own.sum(axis=0), (0, len(rows))).any(axis=1)
        return lacks


def _may_join_rounds(setup: CVSetup) -> bool:
    """Tell whether the call can do without a round for each permutation, to save or to print."""
    options, is_remote = setup.call.options, isinstance(setup.workload.data.X, RemoteRows)
    wants_rounds = options.store is not None or setup.call.verbose > 1
    return options.shortcuts != "off" and not wants_rounds and not is_remote


def _for_columns(model: Model) -> Model:
    """Return the model with a last step for many columns of numbers, or raise ``NoShortcut``."""
    *before, last = steps_of(model.estimator)
    final, transformers = last.estimator, [step.estimator for step in before]
    if type(final) not in (LinearRegression, Ridge, RidgeClassifier):
        raise NoShortcut
    find(Family, final)  # whose parameters are those of a direct solver
    settings = own_params(final)
    if settings.pop("class_weight", None) or any(map(_may_read_y, transformers)):
        raise NoShortcut
    # The first step refuses sparse rows, for which scikit-learn would iterate on each column.
    kind = LinearRegression if type(final) is LinearRegression else Ridge
    regressor = kind(**settings | {"copy_X": False})  # each fit has its own copy
    final = Pipeline([("dense", FunctionTransformer(validate=True)), ("all", regressor)])
    per_row = dict(model.params.per_row)
    if sample_weights(model, last) is not None:
        per_row[f"{last.prefix}all__sample_weight"] = per_row.pop(f"{last.prefix}sample_weight")
    estimator = with_steps(model.estimator, iter([*transformers, final]))
    return Model(model.name, estimator, Params(per_row, model.params.fixed), ("predict",))


def _may_read_y(step: Any) -> bool:
    """Tell whether a step may read y, or any part of it that has a ``fit``."""
    if not (type(step) is VarianceThreshold or type(step).__module__.startswith(_BLIND_PACKAGES)):
        return True
    parts = (part for part in step.get_params().values() if hasattr(part, "fit"))
    return any(map(_may_read_y, parts)) or bool(get_tags(step).target_tags.required)


def _as_numbers(target: Target) -> Array:
    """Return y, or a column of -1 and 1 for each class. Two classes give one column."""
    if not target.has_classes:
        return target.values.astype(np.float64).reshape(len(target.values), -1)
    if not target.is_single_label or (n_classes := len(target.classes)) < 2:
        raise NoShortcut
    return np.where(target.codes[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


def _is_close_call(values: Array, margin: float) -> BoolArray:
    """Mark the orders in which rounding could change the label of some row."""
    ranked = np.sort(values, axis=2)
    leads = np.abs(ranked[..., 0]) if values.shape[2] == 1 else ranked[..., -1] - ranked[..., -2]
    return np.asarray(~(leads.min(axis=1) > margin))
