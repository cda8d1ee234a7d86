"""Forms each split's own covariance."""

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.blocks import all_finite, lengths, per_block
from dcv.shortcuts.linalg.moments import VANISHING
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.discriminant.conventions import (
    answer_from,
    discounts_classes,
    keeps_class_axes,
    priors_of,
)

_ROUNDINGS = 4
_NOISE = 100


class Direct:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._column_map = problem, problem.features.shared
        if problem.estimator.solver == "svd" and problem.estimator.shrinkage is not None:
            raise NoShortcut("the svd solver takes no shrinkage")
        if problem.estimator.solver != "svd":
            problem.features.check_shifts()
            if problem.features.dtype is np.float32:
                raise NoShortcut("this solver is covered only in float64")
        counts = problem.features.counts
        if counts is not None and problem.estimator.shrinkage == "auto":
            raise NoShortcut('shrinkage="auto" needs more than sums of the rows')
        self._members = [problem.codes == code for code in range(problem.n_classes)]
        nothing = np.zeros((len(problem.codes), 1))
        each = 1.0 if counts is None else counts
        self._classes = [Products(self._column_map, each * r, nothing, True) for r in self._members]
        is_wide = len(self._column_map.index) >= len(problem.codes) - problem.n_classes
        self._is_wide = is_wide and counts is None
        self._eps = _ROUNDINGS * problem.features.eps

    def block_size(self, n_left_out: int) -> int:
        takes_rows = self._is_wide or self._problem.estimator.shrinkage == "auto"
        most = self._classes[0].block_size(n_left_out, is_written_out=True)
        return min(most, per_block(takes_rows * self._column_map.base.size // 2))

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, first = self._problem, SplitProducts(self._classes[0], left_out)
        sums = [first, *(SplitProducts(each, left_out, first.terms) for each in self._classes[1:])]
        priors = priors_of(problem, problem.class_totals - problem.class_totals_of(left_out))
        score = self._by_axes if problem.estimator.solver == "svd" else self._by_solving
        scores, errors = score(sums, left_out, priors)
        errors[~np.all([each.is_sure for each in sums], axis=0)] = np.nan
        return [answer_from(problem, scores + np.log(priors)[:, None], errors)] * len(
            problem.estimators
        )

    def _by_solving(
        self, sums: list[SplitProducts], left_out: IntArray, priors: Array
    ) -> tuple[Array, Array]:
        parts = (self._covariance(code, each, left_out) for code, each in enumerate(sums))
        covariance = np.asarray(
            sum(priors[:, at, None, None] * part for at, part in enumerate(parts))
        )
        means, rows = np.hstack([each.mean for each in sums]), sums[0].rows + sums[0].mean
        is_sure = all_finite(covariance)
        covariance[~is_sure] = np.eye(covariance.shape[1])
        solved = np.linalg.solve(covariance, np.hstack([means, rows]).mT).mT
        directions, reaches = np.split(solved, [len(sums)], axis=1)
        scores = rows @ directions.mT - (means * directions).sum(axis=2)[:, None] / 2
        # The covariance S is off by about eps |S|, which moves a score by (x - m / 2)' inv(S) times
        # that times w. A class mean is off by `mean_eps` of its size, which reaches it directly.
        reach = lengths(reaches)[..., None] + lengths(directions)[:, None]
        before = sum(
            priors[:, at, None, None] * s.lengths**2 / s.total for at, s in enumerate(sums)
        )
        size = self._eps * lengths(np.asarray(before))[..., None] * lengths(directions)[:, None]
        size += self._problem.features.mean_eps * lengths(means)[:, None]
        return scores, np.where(is_sure[:, None, None], reach * size, np.nan)

    def _covariance(self, code: int, sums: SplitProducts, left_out: IntArray) -> Array:
        covariance, shrinkage = sums.gram() / sums.total, self._problem.estimator.shrinkage or 0
        target: Array = np.einsum("scc->sc", covariance).copy()[:, None]
        if shrinkage == "auto":  # it is worked out on standardised columns
            scales = _scales(target, sums.lengths**2 / sums.total)
            shrinkage = self._ledoit_wolf(
                code, sums, left_out, covariance / scales / scales.mT, scales
            )
            target = (target / scales**2).mean(axis=2, keepdims=True) * scales**2
        else:
            target = target.mean(axis=2, keepdims=True)
        return np.asarray(
            (1 - shrinkage) * covariance + shrinkage * target * np.eye(covariance.shape[1])
        )

    def _ledoit_wolf(
        self, code: int, sums: SplitProducts, left_out: IntArray, matrices: Array, scales: Array
    ) -> Array:
        """Divide the sampling variance of the entries by their distance from the target's."""
        members, total, width = (
            np.flatnonzero(self._members[code]),
            sums.total[:, 0, 0],
            scales.shape[2],
        )
        rows, removed = (
            each / scales for each in (sums.taken(self._column_map.base[members]), sums.rows)
        )
        fourth = (lengths(rows) ** 4).sum(axis=1)
        fourth -= (lengths(removed) ** 4 * self._members[code][left_out]).sum(axis=1)
        squares = np.einsum("sij,sij->s", matrices, matrices)
        distance = squares - np.einsum("sii->s", matrices) ** 2 / width
        shares = np.clip((fourth / total - squares) / total / distance, 0, 1)
        return np.asarray(shares if width > 1 else 0 * total)[:, None, None]

    def _by_axes(
        self, sums: list[SplitProducts], left_out: IntArray, priors: Array
    ) -> tuple[Array, Array]:
        problem, n_train = self._problem, self._problem.n_trained(left_out)
        divisor = n_train - problem.n_classes * discounts_classes()
        means = -np.hstack([each.rows[:, :1] for each in sums])  # from the first left-out row
        centre = priors[:, None] @ means
        before = np.asarray(sum(each.lengths**2 for each in sums)) / n_train
        variances = np.asarray(sum(each.variances() * each.total for each in sums)) / n_train
        is_empty = np.all([each.mean == 0 for each in sums], axis=0)  # other constants are blown up
        scales = _scales(variances, np.where(is_empty, before, before + 1e-300))
        vectors = (np.hstack([means, sums[0].rows - sums[0].rows[:, :1]]) - centre) / scales
        values, along = self._decomposed(sums, left_out, scales * np.sqrt(divisor), vectors)
        cut, noise = problem.estimator.tol**2, _NOISE * self._eps * values[:, -1:]
        inverse = np.where(values + noise < cut / 4, 0, np.nan)
        inverse = np.where(values > 4 * np.maximum(cut, noise), 1 / values, inverse)[:, None]
        along = np.where(inverse == 0, 0, along)
        products = along * inverse @ along[:, : len(sums)].mT
        between, scores = np.split(products, [len(sums)], axis=1)
        # Rounding moves the matrix by eps times its largest eigenvalue, and a class mean by
        # `mean_eps` of its size. Both are divided by the smallest eigenvalue that is kept.
        sizes, growth = lengths(vectors), inverse.max(axis=2, keepdims=True)
        offsets = lengths(sums[0].mean / scales)[..., None] * problem.features.plain_mean_eps
        moved = self._eps * values[:, -1:, None] * growth * sizes[:, None, : len(sums)] + offsets
        errors = (sizes[:, len(sums) :, None] + sizes[:, None, : len(sums)]) * growth * moved
        rank = np.minimum(np.count_nonzero(inverse[:, 0], axis=1), len(sums) - 1)
        errors[~keeps_class_axes(problem, between, priors, rank) | (n_train <= len(sums))] = np.nan
        return scores - np.einsum("scc->sc", between)[:, None] / 2, errors

    def _decomposed(
        self, sums: list[SplitProducts], left_out: IntArray, scales: Array, vectors: Array
    ) -> tuple[Array, Array]:
        """Return the eigenvalues of the scaled scatter, and the vectors along its axes."""
        if not self._is_wide:
            values, axes = _eigh(sum(each.gram() for each in sums) / scales / scales.mT)
            return values, vectors @ axes
        rows = np.empty((len(left_out), len(self._column_map.base), scales.shape[2]))
        for members, each in zip(self._members, sums, strict=True):
            rows[:, members] = each.taken(self._column_map.base[members]) / scales
        np.put_along_axis(rows, left_out[..., None], 0, axis=1)
        values, axes = _eigh(rows @ rows.mT)
        return values, vectors @ rows.mT @ axes / np.sqrt(np.abs(values))[:, None]


def _scales(variances: Array, before: Array) -> Array:
    """Give a column that was constant all along a scale of 1, and doubt one that became so."""
    return np.sqrt(np.where(variances > VANISHING * before, variances, np.where(before, np.nan, 1)))


def _eigh(matrices: Array) -> tuple[Array, Array]:
    is_finite = all_finite(matrices)
    matrices[~is_finite] = 0
    values, vectors = np.linalg.eigh(matrices)
    return np.where(is_finite[:, None], values, np.nan), vectors
