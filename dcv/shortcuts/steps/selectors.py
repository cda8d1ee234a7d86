"""The steps that keep some of the columns. A split's state is the mask of those that it keeps.

Each column's score on a split comes from sums less those of the left-out rows, with a bound on the
rounding error of both that score and scikit-learn's: equations (3.7) to (3.9). A split is refitted
unless the bounds settle the choice.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import (
    SelectKBest,
    SelectPercentile,
    VarianceThreshold,
    chi2,
    f_classif,
    f_regression,
)

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    NoShortcut,
    StepInput,
    StepRule,
    StepSolver,
    Table,
    Variation,
    at_least,
    count,
    either,
    one_of,
)
from dcv.shortcuts.linalg.blocks import row_blocks
from dcv.shortcuts.linalg.column_maps import Scatter
from dcv.shortcuts.linalg.moments import Moments
from dcv.shortcuts.linalg.order_statistics import Ranks


class _Columns(NamedTuple):
    """The input columns on the training rows. All but ``factors`` are (n_splits, n_columns)."""

    factors: Array
    shifts: Array
    """The means less the map's offsets."""
    means: Array
    variances: Array
    full_variances: Array
    """Bounds on the variances over all the rows, at whose size the downdates are rounded."""


class _Selector(StepSolver):
    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        table = given.table
        self._inputs = table.as_column_map
        self._scatter, self._n_rows = Scatter(self._inputs), len(self._inputs.base)
        is_float32 = table.is_float32 or self._inputs.base.dtype == np.float32
        eps = float(np.finfo(np.float32 if is_float32 else np.float64).eps)
        self._noise = 16 * eps * (table.amplification + np.sqrt(self._n_rows))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        table = self.given.table
        if table.column_map is None:
            return super().output(train, left_out)
        return table.mapped(table.column_map.take(self.states(left_out)[0] == 1), table.centring)

    def _columns(self, left_out: IntArray) -> _Columns:
        factors, offsets = self._inputs.terms(left_out)
        shifts, variances = self._scatter.mean_and_variance(factors, left_out)
        full_std = (np.abs(factors) * self._inputs.moments.std[self._inputs.index]).sum(axis=2)
        return _Columns(factors, shifts, offsets + shifts, variances, full_std**2)


class _ByVariance(_Selector):
    def states(self, left_out: IntArray) -> Array:
        threshold, noise = self.given.step.threshold, self._noise
        _, _, means, variances, full = self._columns(left_out)
        errors = noise * (full + np.abs(means) * np.sqrt(full)) + (noise * means) ** 2
        kept = np.where(np.abs(variances - threshold) > errors, variances > threshold, np.nan)
        if threshold == 0 and not self._inputs.is_diagonal:
            kept[full == 0] = 0
        elif threshold == 0 and np.isnan(kept).any():  # scikit-learn then drops a range of 0
            low, high = self._ranks.quantiles(left_out, 0, 1)
            kept[low == high] = 0
        return np.where(np.any(kept == 1, axis=1, keepdims=True), kept, np.nan)  # or a refit raises

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._inputs.base)


class _ByScore(_Selector):
    """Scores columns by their products with Y: the centred target, or the classes' indicators."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        inputs, y, self._function = self._inputs, given.target.values, given.step.score_func
        if y.ndim != 1:
            raise NoShortcut("columns are selected for several outputs")
        if self._function is f_regression:
            self._y_moments = Moments(y.astype(np.float64)[:, None])
            self._Y = self._y_moments.deviations(y[:, None])
        else:
            classes, codes = np.unique(y, return_inverse=True)
            if len(classes) > min(len(y) // 2, 100):
                raise NoShortcut(f"{self._function.__name__} is given a target of many values")
            self._Y = np.eye(len(classes))[codes]
        if self._function is chi2 and (given.table.column_map or inputs.base.min() < 0):
            raise NoShortcut("chi2 is given negative numbers, or follows a scaler or an imputer")
        self._totals = self._Y.sum(axis=0)
        self._cross = sum(self._Y[r].T @ inputs.deviations(r) for r in row_blocks(inputs.base))
        self._n_nonzero = np.count_nonzero(inputs.base, axis=0)
        self._n_kept = _n_kept(given.step, inputs.n_columns)

    def states(self, left_out: IntArray) -> Array:
        if self._n_kept == self._inputs.n_columns:
            return np.ones((len(left_out), self._n_kept))
        scores, errors = self._scores(left_out)
        # A column of zeros scores NaN or 0, which ranks last. Other constants score noise.
        is_zero = self._is_zero(left_out)
        scores, errors = np.where(is_zero, 0, scores), np.where(is_zero, 0, errors)
        kept = scores >= np.partition(scores, -self._n_kept, axis=1)[:, [-self._n_kept]]
        worst_kept = np.where(kept, scores - errors, np.inf).min(axis=1)
        best_dropped = np.where(kept, -np.inf, scores + errors).max(axis=1)
        is_clear = (worst_kept > best_dropped) & (kept.sum(axis=1) == self._n_kept)
        return np.where(is_clear[:, None], kept, np.nan)

    def _is_zero(self, left_out: IntArray) -> Array:
        """Tell which columns are surely zero on all the training rows."""
        inputs = self._inputs
        if self.given.table.column_map is None:
            return np.asarray(self._n_nonzero == np.count_nonzero(inputs.base[left_out], axis=1))
        has_no_terms = (self._n_nonzero == 0)[inputs.index].all(axis=1)
        return np.asarray(has_no_terms & (inputs.full.offsets == 0))

    def _scores(self, left_out: IntArray) -> tuple[Array, Array]:
        """Return numbers in the order of scikit-learn's scores, and bounds on their errors."""
        inputs, Y, n_train = self._inputs, self._Y[left_out], self._n_rows - left_out.shape[1]
        factors, shifts, means, variances, full_variances = self._columns(left_out)
        totals = (self._totals - Y.sum(axis=1))[..., None]
        cross = inputs.forward(factors, self._cross - Y.mT @ inputs.deviations(left_out))
        squares = (cross - totals * shifts[:, None]) ** 2
        if self._function is chi2:
            scores = (squares / totals).sum(axis=1) / means
            noise = self._noise * np.sqrt(
                n_train * (full_variances + inputs.moments.mean**2) / means
            )
            return scores, noise * (np.sqrt(scores) + noise)
        # F grows with the share of a column's variance that the target explains. scikit-learn
        # takes that variance from sums of squares about zero, and so loses the digits of the mean.
        cancellation = (means**2 + full_variances) / variances
        if self._function is f_regression:
            y, y_variances = self._y_moments, self._y_moments.without(left_out)[1]
            totals = n_train * y_variances[:, None]
            cancellation *= (y.std**2 + np.abs(y.mean) * np.sqrt(y_variances)) / y_variances
        scores = (squares / totals).sum(axis=1) / (n_train * variances)
        errors = np.where(cancellation > 0, self._noise * cancellation, np.nan)
        # A share of 1 makes scikit-learn divide by rounding noise, of either sign.
        return scores, np.where(scores + errors < 1, errors, np.nan)


def _n_kept(step: Any, n_columns: int) -> int:
    """Ask the selector how many columns it keeps if no scores are equal."""
    counts = set()
    for offset in (0, 1e9):  # a percentile that falls on a score may be rounded to either side
        probe = clone(step)
        probe.scores_ = offset + np.arange(n_columns, dtype=np.float64)
        counts.add(int(probe.get_support().sum()))
    if len(counts) > 1 or 0 in counts:
        raise NoShortcut("the number of selected columns is 0, or depends on rounding")
    return counts.pop()


def _is_covered(function: Any) -> bool:
    return any(function is each for each in (chi2, f_classif, f_regression))


def _width(step: Any, n_columns: int) -> int:
    return min(n_columns, step.k) if count(getattr(step, "k", 0)) else n_columns


RULES = [
    StepRule(
        {VarianceThreshold: {"threshold": at_least(0)}}, _ByVariance, takes=Variation.LINEAR_MAPS
    ),
    StepRule(
        {
            SelectKBest: {"score_func": _is_covered, "k": either(count, one_of("all"))},
            SelectPercentile: {"score_func": _is_covered, "percentile": at_least(0)},
        },
        _ByScore,
        takes=Variation.LINEAR_MAPS,
        reads_target=True,
        width=_width,
    ),
]
