"""Answers many subsets of the columns for feature selection, in the caller's process.

A step of a selection takes a few small matrix products per split, which is less than sending a task
would. So this shortcut has no jobs: the selector asks it first, and submits to the run the subsets
that it leaves unknown. Real fits check its first answer at once, and its last in ``audit``.

Any method may raise ``NoShortcut``, which voids all the answers so far.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.dataset import Target
from dcv.core.notes import Code
from dcv.core.options import ShortcutLevel
from dcv.core.splits import Splits
from dcv.fitting.fold import Fold
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState, Workload
from dcv.scoring.metric import Metric
from dcv.shortcuts.base import TOLERANCE, NoShortcut, checked_numbers, checked_weights
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.base.subsets import SplitRows, SubsetFits, SubsetSolver
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline
from dcv.shortcuts.run.audit import fit_reference
from dcv.shortcuts.run.subset_scores import Estimates, SubsetScorer

# What these make of a column does not depend on which other columns there are.
_SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
_SMALLEST_RANGE = 1e-5  # of a column, over its size. A scaler magnifies the rounding in its mean
_CELLS_KEPT = 2**25
_CELLS_AT_ONCE = 2**20


class _Sample(NamedTuple):
    """One subset's values on the test rows of the split at ``position``."""

    position: int
    columns: IntArray
    values: FloatArray


class SubsetShortcut:
    """Answers for the workload's first model on these splits, by its family's ``subsets``."""

    def __init__(
        self, workload: Workload, splits: Splits, metric: Metric, level: ShortcutLevel
    ) -> None:
        parsed = self._parsed = ParsedPipeline.of(workload, 0)
        if parsed.family.subsets is None or not allows(level, parsed.family.level):
            raise NoShortcut("no solver for subsets is allowed")
        if splits.is_rebalanced and parsed.model.params:
            raise NoShortcut("each split rescales the weights")
        self._make_solver, self._state = parsed.family.subsets, WorkerState(workload)
        self._splits, self._target = splits, workload.data.target
        self._scalers = _scalers(parsed)
        self._X = _checked_X(workload.data.X, is_scaled=bool(self._scalers))
        self._y, self._scale = _checked_target(self._target)
        self._scorer = SubsetScorer(metric, parsed.estimator, self._target, self._scale)
        self._is_pooled = metric.is_pooled
        self._solvers: dict[int, SubsetSolver] = {}
        self._to_pool: dict[int, dict[int, SubsetFits]] = {}  # by number of columns, and split
        self._last: _Sample | None = None

    def changing(
        self, columns: IntArray, changed: IntArray, is_adding: bool, averaged: BoolArray
    ) -> Estimates:
        """Score ``columns`` with, or else without, each one of ``changed``.

        Each score is pooled if the metric is, or else the mean over the splits in ``averaged``.
        """
        positions: list[int] = np.flatnonzero(averaged).tolist()
        pools = [positions] if self._is_pooled else [[position] for position in positions]
        found = Estimates.unknown(len(changed), len(pools))
        with _quietly():
            for at, pool in enumerate(pools):
                rows = np.concatenate([self._splits.test(position) for position in pool])
                step = max(1, _CELLS_AT_ONCE // (len(rows) * len(self._scale)))
                for block in (slice(start, start + step) for start in range(0, len(changed), step)):
                    fits = [self._changing(p, columns, changed[block], is_adding) for p in pool]
                    estimates = self._scorer.estimates(rows, _joined(fits))
                    found.scores[block, at], found.errors[block, at] = estimates
            return Estimates(found.scores.mean(axis=1), found.errors.mean(axis=1))

    def eliminating(
        self, position: int, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], Estimates]:
        """On one split, fit ``columns`` and drop those with the smallest coefficients, repeatedly.

        Each step drops as many as ``counts`` says. It stops before a step whose choice is unsure,
        and returns each step's dropped columns, and its score before they were dropped. If the
        metric is pooled, those scores are unknown, and ``pooled`` gives that of all the splits.
        """
        rows, found = self._splits.test(position), Estimates.unknown(len(counts))
        dropped: list[IntArray] = []
        with _quietly():
            solver = self._solver(position)
            while len(dropped) < len(counts):
                steps, fits = solver.eliminating(columns, counts[len(dropped) :])
                if not steps:
                    break
                before_last = np.setdiff1d(columns, np.concatenate([columns[:0], *steps[:-1]]))
                if len(rows):
                    if fits.errors[-1] <= TOLERANCE:
                        self._note(_Sample(position, before_last, fits.values[-1]))
                    at = slice(len(dropped), len(dropped) + len(steps))
                    if self._is_pooled:
                        self._keep(position, len(columns), steps, fits)
                    else:
                        found.scores[at], found.errors[at] = self._scorer.estimates(rows, fits)
                dropped += steps
                columns = np.setdiff1d(before_last, steps[-1])
        return dropped, Estimates(*(each[: len(dropped)] for each in found))

    def pooled(self, n_columns: int) -> Estimates:
        """Score together every split's elimination at this many columns. The shape is (1,)."""
        if len(fits := self._to_pool.get(n_columns, {})) < len(self._splits):
            return Estimates.unknown(1)
        with _quietly():
            joined = _joined([fits[position] for position in sorted(fits)])
            return self._scorer.estimates(self._splits.tests.values, joined)

    def audit(self) -> None:
        """Check the last answer against a real fit."""
        if self._last is not None:
            with _quietly():
                self._check(self._last)

    def _solver(self, position: int) -> SubsetSolver:
        """Return a split's solver. The first few are kept, and the others made anew each time."""
        if position in self._solvers:
            return self._solvers[position]
        solver = self._make_solver(self._rows(position))
        n_rows, n_columns = self._X.shape
        if len(self._solvers) * (n_rows + n_columns) * n_columns < _CELLS_KEPT:
            self._solvers[position] = solver
        return solver

    def _keep(self, position: int, n_columns: int, steps: list[IntArray], fits: SubsetFits) -> None:
        """Keep the fits of some steps, of which the first had ``n_columns``, for ``pooled``."""
        for at, dropped in enumerate(steps):
            one = SubsetFits(fits.values[at : at + 1], fits.errors[at : at + 1])
            self._to_pool.setdefault(n_columns, {})[position] = one
            n_columns -= len(dropped)

    def _changing(
        self, position: int, columns: IntArray, changed: IntArray, is_adding: bool
    ) -> SubsetFits:
        solver = self._solver(position)
        fits = (solver.adding if is_adding else solver.dropping)(columns, changed)
        if len(known := np.flatnonzero(fits.errors <= TOLERANCE)):
            riskiest = known[fits.errors[known].argmax()]
            subset = np.setxor1d(columns, changed[[riskiest]], assume_unique=True)
            self._note(_Sample(position, subset, fits.values[riskiest]))
        return fits

    def _rows(self, position: int) -> SplitRows:
        train, estimator = self._splits.train(position), self._parsed.estimator
        X, y, X_test = self._X[train], self._y[train], self._X[self._splits.test(position)]
        n_classes = len(self._target.classes) if self._target.has_classes else 0
        if n_classes and len(np.unique(y)) < n_classes:
            raise NoShortcut("a training set lacks a class")
        with _refusing():
            for leaf in self._scalers:
                weights = _weights_of(leaf.weights, train)
                scaler, params = (
                    clone(leaf.step),
                    {} if weights is None else {"sample_weight": weights},
                )
                X = np.asarray(scaler.fit_transform(X, **params))
                X_test = np.asarray(scaler.transform(X_test)) if len(X_test) else X_test
            weights = self._row_weights(train)
        return SplitRows(estimator, X, y, weights, X_test, n_classes, self._scale)

    def _row_weights(self, train: IntArray) -> FloatArray:
        given = _weights_of(self._parsed.weights, train)
        weights = np.ones(len(train)) if given is None else given
        if not (by_class := getattr(self._parsed.estimator, "class_weight", None)):
            return weights
        if by_class == "balanced" and given is not None:  # estimators and versions differ on it
            raise NoShortcut("balanced class weights come with sample weights")
        return np.asarray(weights * compute_sample_weight(by_class, self._target.values[train]))

    def _note(self, sample: _Sample) -> None:
        """Keep an answer for ``audit``. The first is checked now, before more work rests on it."""
        if self._last is None:
            self._check(sample)
        self._last = sample

    def _check(self, sample: _Sample) -> None:
        family, splits, target = self._parsed.family, self._splits, self._target
        train, test = splits.train(sample.position), splits.test(sample.position)
        fold = Fold(0, train, test, self._state.data, target, columns=sample.columns)
        converges = family.level == "solver"
        with _refusing():
            fitted = fit_reference(self._state, 0, fold, converges=converges)
            method = fitted.decision_function if target.has_classes else fitted.predict
            real = np.asarray(method(fold.X(self._parsed.model, test))).reshape(len(test), -1)
        tolerance = family.tolerance(self._parsed.estimator) if converges else TOLERANCE
        if found := mismatch(sample.values, real, tolerance, self._scale):
            raise NoShortcut(f"a subset's response {found}", Code.FAILED_AUDIT)


def _joined(by_split: Sequence[SubsetFits]) -> SubsetFits:
    """Join the test rows of several splits."""
    if len(by_split) == 1:
        return by_split[0]
    values, errors = zip(*by_split, strict=True)
    return SubsetFits(np.concatenate(values, axis=1), np.max(errors, axis=0))


def _scalers(parsed: ParsedPipeline) -> list[Leaf]:
    scalers = [n for n in parsed.nodes if isinstance(n, Leaf) and type(n.step) in _SCALERS]
    if len(scalers) < len(parsed.nodes) or parsed.target_function:
        raise NoShortcut("the model has other steps than scalers")
    return scalers


def _checked_X(X: Any, is_scaled: bool) -> FloatArray:
    # scikit-learn iterates on sparse rows, and in float32 its own rounding would show.
    if sparse.issparse(X) or X.dtype == np.float32:
        raise NoShortcut("X is sparse or in single precision")
    values = checked_numbers(X).astype(np.float64, copy=False)
    if is_scaled:
        low, high = values.min(axis=0), values.max(axis=0)
        if np.any((low < high) & (high - low < _SMALLEST_RANGE * np.abs(high))):
            raise NoShortcut("a column is nearly constant")
    return values


def _checked_target(target: Target) -> tuple[Array, FloatArray]:
    """Return the ``y`` and the ``scale`` of ``SplitRows``, for all the rows."""
    with _refusing():
        if target.has_classes:
            n_classes = len(target.classes)
            if n_classes < 2 or type_of_target(target.values) not in ("binary", "multiclass"):
                raise NoShortcut("y is not one label of two or more classes")
            return target.codes, np.ones(1 if n_classes == 2 else n_classes)
        y = target.values.reshape(len(target.values), -1)
        if y.dtype.kind not in "biuf" or not np.all((scale := y.std(axis=0, dtype=float)) > 0):
            raise NoShortcut("y is not finite numbers that vary")
        return y.astype(np.float64), scale


def _weights_of(weights: Any, rows: IntArray) -> FloatArray | None:
    return checked_weights(None if weights is None else np.asarray(weights)[rows])


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the warnings of arithmetic on subsets that will be refitted, and of the audit's fits."""
    with catching(), np.errstate(all="ignore"):
        yield


@contextmanager
def _refusing() -> Iterator[None]:
    """Leave an error in the user's model or data to the real fits, which will report it."""
    try:
        yield
    except NoShortcut:
        raise
    except Exception as error:
        raise NoShortcut(f"it raised {type(error).__name__}") from error
