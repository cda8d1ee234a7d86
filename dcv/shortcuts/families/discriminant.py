"""Linear discriminant analysis: the pooled scatter, less the left-out rows.

It does not depend on the scales of the columns, so a scaler changes nothing.
"""

from functools import cache

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.answers import Answer, allowance, from_log_odds
from dcv.shortcuts.costs import CALL, ELEMENT, FLOP, Cost, Size, per_block
from dcv.shortcuts.downdate import Downdate, lengths, times
from dcv.shortcuts.family import Family, Variation
from dcv.shortcuts.moments import EPS, chunks
from dcv.shortcuts.parameters import NoShortcut, at_least, free, one_of, unset
from dcv.shortcuts.problem import Features, Problem

_ROUNDINGS = 4
_NEGLIGIBLE = 1e-10


class _Solver:
    """Works in coordinates in which the scatter of all the rows about their classes is 1."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._used = _used_columns(features)
        self._tol, self._priors = problem.estimator.tol, _given_priors(problem)
        identity = np.eye(problem.n_classes)
        sums = sum(identity[problem.codes[r]].T @ self._rows(r) for r in chunks(features.X))
        self._means = sums / problem.class_totals[:, None]
        scatter = np.asarray(sum(part.T @ part for part in map(self._within, chunks(features.X))))
        self._spread = np.sqrt(np.diag(scatter))
        if not np.all(self._spread**2 > _NEGLIGIBLE * features.moments.squares[self._used]):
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
        residue = np.sqrt(sum(np.square(self._rows(r) @ axes).sum() for r in chunks(features.X)))
        noise = features.eps * np.sqrt(len(axes)) + self._offset * np.sqrt(len(features.X))
        if residue > _NEGLIGIBLE * np.sqrt(self._smallest) or 1000 * noise > self._tol:
            raise NoShortcut("the rank cut-off is in play")

    def block_size(self, n_left_out: int) -> int:
        return per_block((n_left_out + self._problem.n_classes) * self._whiten.shape[0])

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, n_train = self._problem, len(self._problem.codes) - left_out.shape[1]
        counts = problem.class_totals - problem.class_totals_of(left_out)
        rows, means, downdate = self._downdated(left_out, counts)
        priors = counts / n_train if self._priors is None else self._priors[None]
        centre = priors[:, None] @ means
        rows, means = rows - centre, means - centre
        divisor = n_train - problem.n_classes * _discounts_classes()
        directions = divisor * downdate.solve(means)
        between = directions @ means.mT
        scores = rows @ directions.mT
        scores += (np.log(priors) - np.diagonal(between, axis1=1, axis2=2) / 2)[:, None]
        errors = self._errors(rows, means, directions, downdate.slack)
        errors[~self._keeps_the_ranks(left_out, between, priors, downdate.slack)] = np.nan
        if problem.n_classes == 2:
            scores, errors = scores[..., 1:] - scores[..., :1], errors.sum(axis=2, keepdims=True)
        answer = from_log_odds(problem, scores, errors, allowance(problem))
        return [answer] * len(problem.estimators)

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
        features, n = self._problem.features, len(self._problem.codes)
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
        n_train, n_classes = len(self._problem.codes) - left_out.shape[1], self._problem.n_classes
        keeps = (slack * self._smallest > 4 * self._tol**2) & (n_train > n_classes)
        rank = min(n_classes - 1, self._whiten.shape[1])
        if rank > 1:
            weighted = between * np.sqrt(priors[:, None] * priors[..., None])
            values = np.linalg.eigvalsh(np.nan_to_num(weighted, posinf=0, neginf=0))
            keeps &= values[:, -rank] > 4 * self._tol**2 * values[:, -1]
        if (scaling := self._problem.features.scaling) is not None:
            keeps &= np.isfinite(scaling.ratios(left_out)).all(axis=1)
        return np.asarray(keeps)


@cache
def _discounts_classes() -> bool:
    """Tell whether scikit-learn divides the scatter by the rows less the classes, as 1.6 does."""
    fitted = LinearDiscriminantAnalysis().fit([[0.0], [2.0], [10.0], [12.0]], [0, 0, 1, 1])
    return bool(np.isclose(fitted.coef_.item(), 5))  # or else 10


def _used_columns(features: Features) -> Array:
    """A refit blows up the rounding error of a constant column's means, if they have any."""
    constants = (features.X[0] - features.origin)[features.is_constant]
    add_up_exactly = (constants % 1 == 0) & (np.abs(constants) * len(features.X) * features.eps < 1)
    if features.is_constant.all() or not add_up_exactly.all():
        raise NoShortcut("a column is constant")
    return ~features.is_constant


def _given_priors(problem: Problem) -> Array | None:
    if problem.estimator.priors is None:
        return None
    priors = np.asarray(problem.estimator.priors, np.float64)
    if priors.shape != (problem.n_classes,) or abs(priors.sum() - 1) > 1e-12:
        raise NoShortcut("the priors do not add up to 1")
    return priors


def _cost(size: Size) -> Cost:
    n, p, m, k = size.rows, size.columns, size.left_out, size.outputs
    side = min(m, p)
    refit = 1.5 * CALL + (n - m) * p * (30 * ELEMENT + 15 * min(n, p) * FLOP)
    setup = CALL + n * p * (10 * ELEMENT + p * FLOP) + 10 * p**3 * FLOP
    split = (m + k) * p * (15 * ELEMENT + 4 * p * FLOP) + (side**2 + k**2) * 1e-7
    return Cost(refit, setup, split + 20 * side**3 * FLOP)


FAMILY = Family(
    "downdated class scatter",
    {
        LinearDiscriminantAnalysis: {
            "solver": one_of("svd"),
            "tol": at_least(0),
            **dict.fromkeys(["shrinkage", "covariance_estimator"], unset),
            **free("priors n_components store_covariance"),
        }
    },
    _Solver,
    _cost,
    absorbs=Variation.SCALES,
)
