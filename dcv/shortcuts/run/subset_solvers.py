"""Makes each split's ``SubsetSolver``, and audits their answers, in the caller's process.

All the subsets of a step take a few small matrix products per split, which is less than sending a
task would. So this shortcut has no jobs. A real fit checks its first answer at once, and another
its last in ``audit``.

Any method may raise ``NoShortcut``, which voids all the answers so far. Call them ``quietly``.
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

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.dataset import Target
from dcv.core.notes import Code
from dcv.core.options import ShortcutLevel
from dcv.core.remote import RemoteRows
from dcv.core.splits import Splits
from dcv.fitting.fold import Fold
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState, Workload
from dcv.shortcuts.base import TOLERANCE, NoShortcut, checked_numbers, checked_weights, is_single
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.base.subsets import SplitRows, SubsetFits, SubsetSolver
from dcv.shortcuts.parsing.pipeline import Leaf, ParsedPipeline
from dcv.shortcuts.run.audit import fit_reference

# What these make of a column does not depend on which other columns there are.
_SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
_SMALLEST_RANGE = 1e-5  # of a column, over its size. A scaler magnifies the rounding in its mean
_CELLS_KEPT = 2**25


class _Sample(NamedTuple):
    """One subset's values on the test rows of the split at ``position``."""

    position: int
    columns: IntArray
    values: FloatArray


class SubsetSolvers:
    """Answers for the workload's first model on these splits, by its family's ``subsets``."""

    def __init__(self, workload: Workload, splits: Splits, level: ShortcutLevel) -> None:
        parsed = self._parsed = ParsedPipeline.of(workload, 0)
        if parsed.family.subsets is None or not allows(level, parsed.family.level):
            raise NoShortcut("no solver for subsets is allowed")
        if splits.is_rebalanced and parsed.model.params:
            raise NoShortcut("each split rescales the weights")
        self._make_solver, self._state = parsed.family.subsets, WorkerState(workload)
        self._splits, self._target = splits, workload.data.target
        self._scalers = _scalers(parsed)
        self._X = _checked_X(workload.data.X, is_scaled=bool(self._scalers))
        self._y, self.scale = _checked_target(self._target)
        self._solvers: dict[int, SubsetSolver] = {}
        self._last: _Sample | None = None

    def changing(
        self, position: int, columns: IntArray, changed: IntArray, is_adding: bool
    ) -> SubsetFits:
        """On one split, fit ``columns`` with, or else without, each one of ``changed``."""
        solver = self._solver(position)
        fits = (solver.adding if is_adding else solver.dropping)(columns, changed)
        if len(known := np.flatnonzero(fits.errors <= TOLERANCE)):
            riskiest = known[fits.errors[known].argmax()]
            subset = np.setxor1d(columns, changed[[riskiest]], assume_unique=True)
            self._note(_Sample(position, subset, fits.values[riskiest]))
        return fits

    def eliminating(
        self, position: int, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], SubsetFits]:
        """Return ``SubsetSolver.eliminating`` of one split."""
        steps, fits = self._solver(position).eliminating(columns, counts)
        if fits.values.size and fits.errors[-1] <= TOLERANCE:
            last = np.setdiff1d(columns, np.concatenate([columns[:0], *steps[:-1]]))
            self._note(_Sample(position, last, fits.values[-1]))
        return steps, fits

    def audit(self) -> None:
        """Check the last answer against a real fit."""
        if self._last is not None:
            self._check(self._last)

    def _solver(self, position: int) -> SubsetSolver:
        """Return a split's solver. The first few are kept, and the one that was last used."""
        if position not in self._solvers:
            if len(self._solvers) * self._X.size > _CELLS_KEPT:
                self._solvers.popitem()
            self._solvers[position] = self._make_solver(self._rows(position))
        return self._solvers[position]

    def _rows(self, position: int) -> SplitRows:
        train, estimator = self._splits.train(position), self._parsed.estimator
        X, y, X_test = self._X[train], self._y[train], self._X[self._splits.test(position)]
        n_classes = len(self._target.classes) if self._target.has_classes else 0
        if n_classes and len(np.unique(y)) < n_classes:
            raise NoShortcut("a training set lacks a class")
        with _refusing():
            for leaf in self._scalers:
                weights = _weights_of(leaf.weights, train)
                scaler = clone(leaf.step)
                params = {} if weights is None else {"sample_weight": weights}
                X = np.asarray(scaler.fit_transform(X, **params))
                X_test = np.asarray(scaler.transform(X_test)) if len(X_test) else X_test
            weights = self._row_weights(train)
        return SplitRows(estimator, X, y, weights, X_test, n_classes, self.scale)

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
        if found := mismatch(sample.values, real, tolerance, self.scale):
            raise NoShortcut(f"a subset's response {found}", Code.FAILED_AUDIT)


def _scalers(parsed: ParsedPipeline) -> list[Leaf]:
    scalers = [n for n in parsed.nodes if isinstance(n, Leaf) and type(n.step) in _SCALERS]
    if len(scalers) < len(parsed.nodes) or parsed.target_function:
        raise NoShortcut("the model has other steps than scalers")
    return scalers


def _checked_X(X: Any, is_scaled: bool) -> FloatArray:
    # scikit-learn iterates on sparse rows, and in float32 its own rounding would show.
    if sparse.issparse(X) or isinstance(X, RemoteRows) or is_single(X):
        raise NoShortcut("X is sparse, on a cluster, or in single precision")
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
def quietly() -> Iterator[None]:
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
