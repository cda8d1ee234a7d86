"""Takes the left-out rows out of the pooled scatter of all the rows.

That does not depend on the scales of the columns, so a scaler changes nothing.
"""

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Features, Problem
from dcv.shortcuts.linalg.blocks import lengths, per_block, row_blocks, times
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.discriminant.conventions import (
    answer_from,
    discounts_classes,
    keeps_class_axes,
    priors_of,
)

_ROUNDINGS = 4
_NEGLIGIBLE = 1e-10


class Downdated:
    """Works in coordinates in which the scatter of all the rows about their classes is 1."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._used = _used_columns(features)
        self._tol = problem.estimator.tol
        self._counts = np.ones(len(problem.codes)) if features.counts is None else features.counts
        identity, counts = np.eye(problem.n_classes), self._counts[:, None]
        sums = sum(
            (identity[problem.codes[r]] * counts[r]).T @ self._rows(r)
            for r in row_blocks(features.X)
        )
        self._means = sums / problem.class_totals[:, None]
        parts = (self._within(rows) * np.sqrt(counts[rows]) for rows in row_blocks(features.X))
        scatter = np.asarray(sum(part.T @ part for part in parts))
        self._spread = np.sqrt(np.diag(scatter))
        squares = features.weighted_moments(features.counts).squares[self._used]
        if not np.all(self._spread**2 > _NEGLIGIBLE * squares):
            raise NoShortcut("a column is constant within every class")
        values, vectors = np.linalg.eigh(scatter / np.outer(self._spread, self._spread))
        is_real = values > 8 * EPS * values[-1]
        axes = vectors / self._spread[:, None]
        self._whiten = axes[:, is_real] / np.sqrt(values[is_real])
        self._smallest = values[is_real][0]
        self._condition = float(np.sum(1 / values[is_real]))
        offsets = np.abs(features.moments.mean - features.origin)[self._used]
        # In the units of the columns' spread, the error in a refit's class means.
        self._offset = features.mean_eps * float(lengths(offsets / self._spread))
        self._check_empty(axes[:, ~is_real])

    def _rows(self, rows: IntArray | slice) -> Array:
        features = self._problem.features
        return features.moments.deviations(features.X[rows])[..., self._used]

    def _within(self, rows: IntArray | slice) -> Array:
        return np.asarray(self._rows(rows) - self._means[self._problem.codes[rows]])

    def _check_empty(self, axes: Array) -> None:
        """A refit drops axes without scatter. That is harmless only if no row has a part there."""
        if not axes.size:
            return
        features = self._problem.features
        parts = (self._counts[r] @ np.square(self._rows(r) @ axes) for r in row_blocks(features.X))
        residue = np.sqrt(np.sum(sum(parts)))
        noise = features.eps * np.sqrt(len(axes)) + self._offset * np.sqrt(self._counts.sum())
        if residue > _NEGLIGIBLE * np.sqrt(self._smallest) or 1000 * noise > self._tol:
            raise NoShortcut("the rank cut-off is in play")

    def block_size(self, n_left_out: int) -> int:
        return per_block((n_left_out + self._problem.n_classes) * self._whiten.shape[0])

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, n_train = self._problem, self._problem.n_trained(left_out)
        counts = problem.class_totals - problem.class_totals_of(left_out)
        rows, means, downdate = self._downdated(left_out, counts)
        priors = priors_of(problem, counts)
        centre = priors[:, None] @ means
        rows, means = rows - centre, means - centre
        divisor = n_train - problem.n_classes * discounts_classes()
        directions = divisor * downdate.solve(means)
        between = directions @ means.mT
        scores = rows @ directions.mT
        scores += (np.log(priors) - np.diagonal(between, axis1=1, axis2=2) / 2)[:, None]
        errors = self._errors(rows, means, directions, downdate.slack)
        errors[~self._keeps_the_ranks(left_out, between, priors, downdate.slack)] = np.nan
        return [answer_from(problem, scores, errors)] * len(problem.estimators)

    def _downdated(self, left_out: IntArray, counts: Array) -> tuple[Array, Array, Downdate]:
        """Return the left-out rows, each split's class means, and its scatter."""
        problem, codes = self._problem, self._problem.codes[left_out]
        within, means = times(self._within(left_out), self._whiten), self._means @ self._whiten
        members = np.eye(problem.n_classes)[codes]
        sums = members.mT @ within
        # The scatter loses the rows, and more as the means move; this folds both into the rows.
        lost = np.maximum(problem.class_totals - counts, 1)
        stretch = (np.sqrt(problem.class_totals / counts) - 1) / lost
        removed = within + members @ (stretch[..., None] * sums)
        return within + means[codes], means - sums / counts[..., None], Downdate(removed)

    def _errors(self, rows: Array, means: Array, directions: Array, slack: Array) -> Array:
        features, n = self._problem.features, self._problem.class_totals.sum()
        reach = (lengths(rows)[..., None] + lengths(means)[:, None]) / slack[:, None, None]
        in_columns = lengths(times(directions, self._whiten.T) * self._spread)[:, None]
        root = np.sqrt(self._condition)
        # A score is (x - m / 2)' w, with w = n inv(S) m. With s the columns' spread, rounding moves
        # S[j, k] by about eps s[j] s[k], and so the score by (x - m / 2)' inv(S) v, where v[j] is
        # about eps s[j] |s * w|. In whitened coordinates v has length eps root in_columns, and the
        # rest at most `reach`.
        of_scatter = _ROUNDINGS * features.eps * root * reach * in_columns
        # An error u in a class mean moves the score by u' w directly, and by n x' inv(S) u through
        # w. The first factor below is |u / s|.
        of_means = (self._offset + features.eps / np.sqrt(n)) * (in_columns + n * root * reach)
        return np.asarray(of_scatter + of_means)

    def _keeps_the_ranks(
        self, left_out: IntArray, between: Array, priors: Array, slack: Array
    ) -> Array:
        """Tell whether a refit's two cut-offs, within and between classes, are both far off."""
        n_train, n_classes = self._problem.n_trained(left_out), self._problem.n_classes
        keeps = (slack * self._smallest > 4 * self._tol**2) & (n_train > n_classes)
        rank = min(n_classes - 1, self._whiten.shape[1])
        keeps &= keeps_class_axes(self._problem, between, priors, rank)
        if (scaling := self._problem.features.scaling) is not None:
            keeps &= np.isfinite(scaling.ratios(left_out)).all(axis=1)
        return np.asarray(keeps)


def _used_columns(features: Features) -> Array:
    """A refit blows up the rounding error of a constant column's means, if they have any."""
    constants = (features.X[0] - features.origin)[features.is_constant]
    add_up_exactly = (constants % 1 == 0) & (np.abs(constants) * len(features.X) * features.eps < 1)
    if features.is_constant.all() or not add_up_exactly.all():
        raise NoShortcut("a column is constant")
    return ~features.is_constant
