"""Partial least squares for one target, by the kernel algorithm of Dayal and MacGregor.

That algorithm needs only X'y and products with X'X, which each split has from ``products``.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import TOLERANCE, Answer, number_risk
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import NoShortcut, at_least, count, flag
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.moments import EPS, VANISHING
from dcv.shortcuts.linalg.products import Products, SplitProducts

# No bound on the rounding error of this recurrence is tight enough to use. So it runs a second
# time with errors put in on purpose, this many times larger, and the two results are compared.
_MAGNIFIED = 1000
_ROUNDINGS = 16


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._column_map = problem, problem.features.shared
        self._most = max(estimator.n_components for estimator in problem.estimators)
        if problem.numbers.shape[1] > 1:
            raise NoShortcut("PLS iterates to a tolerance for several outputs")
        if problem.features.dtype is np.float32 and problem.features.column_map:
            raise NoShortcut("PLS follows a step that works in float32")
        if self._most > min(len(self._column_map.index), len(self._column_map.base) - 2):
            raise NoShortcut("PLS has more components than the rows allow")
        self._products = Products(self._column_map, None, problem.numbers, is_centred=True)
        self._eps = EPS * problem.features.amplification
        shape = self._most + 1, len(self._column_map.index)
        self._noise = _MAGNIFIED * self._eps * np.random.default_rng(0).normal(size=shape)

    def block_size(self, n_left_out: int) -> int:
        most = per_block(self._most * len(self._column_map.index) // 2)
        return min(most, self._products.block_size(n_left_out))

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums = SplitProducts(self._products, left_out)
        scales = self._scales(sums) if self._problem.estimator.scale else np.ones(1)
        runs = (self._coefficients(sums, scales, noise) for noise in (0 * self._noise, self._noise))
        pairs = list(zip(*runs, strict=True))
        return [self._answer(sums, *pairs[e.n_components - 1]) for e in self._problem.estimators]

    def _scales(self, sums: SplitProducts) -> Array:
        """A refit divides a column of zeros by 1, and another constant by its rounding error."""
        variances, before = sums.variances(), sums.lengths**2 / sums.total
        is_empty = (before == 0) & (sums.mean == 0)
        is_clear = variances > np.maximum(VANISHING * before, (1e4 * EPS * sums.mean) ** 2)
        return np.sqrt(np.where(is_clear, variances, np.where(is_empty, 1, np.nan)))

    def _coefficients(self, sums: SplitProducts, scales: Array, noise: Array) -> Iterator[Array]:
        """Yield the coefficients, as (splits, 1, columns), after each component."""
        # A refit's centring errs at the size of a column's mean.
        sizes = (sums.lengths + np.abs(sums.mean) * np.sqrt(sums.total) / 8) / scales
        cross = sums.cross / scales + noise[-1] * sizes * sums.y_length
        rotations, loadings = np.empty((2, len(cross), self._most, cross.shape[2]))
        coefficients = np.zeros_like(cross)
        for at in range(self._most):
            weights = cross / lengths(cross)[..., None]
            rotation = weights - (weights @ loadings[:, :at].mT) @ rotations[:, :at]
            product = sums.times(rotation / scales) / scales
            product += noise[at] * sizes * lengths(rotation * sums.lengths / scales)[..., None]
            square = product @ rotation.mT
            amount = cross @ rotation.mT / square
            cross = cross - amount * product
            rotations[:, at], loadings[:, at] = rotation[:, 0], (product / square)[:, 0]
            coefficients = coefficients + amount * rotation
            yield coefficients / scales

    def _answer(self, sums: SplitProducts, coefficients: Array, disturbed: Array) -> Answer:
        problem = self._problem
        offsets = np.abs(sums.mean) @ np.abs(coefficients).mT + np.abs(sums.intercept)

        def answer(values: Array, others: Array) -> Answer:
            errors = _ROUNDINGS / _MAGNIFIED * np.abs(others - values)
            errors += EPS * np.sqrt(sums.total) / 4 * offsets
            risk = number_risk(problem, values, errors, TOLERANCE)
            return Answer({"predict": problem.shaped(values, keeps_column=True)}, risk)

        both = coefficients, disturbed
        tested = answer(*(sums.rows @ each.mT + sums.intercept for each in both))
        if problem.features.new is None:
            return tested
        return tested.with_new(answer(*map(sums.predict_new, both)))


def _cost(size: Size) -> Cost:
    n, p, k = size.rows, size.columns, size.estimator.n_components + size.models - 1
    product = 2 * p * min(p, 2 * n) * FLOP + p * (30 + 2 * k + 2 * size.left_out) * ELEMENT
    refit = CALL + k * (CALL / 8 + n * p * 4 * ELEMENT)
    return Cost(refit, CALL + n * p * (6 * ELEMENT + min(n, p) * FLOP), 2 * k * product)


FAMILY = Family(
    "downdated PLS kernels",
    {
        PLSRegression: {
            **dict.fromkeys(["n_components", "max_iter"], count),
            **dict.fromkeys(["scale", "copy"], flag),
            "tol": at_least(0),
        }
    },
    _Solver,
    _cost,
    varies="n_components",
    accepts=Variation.LINEAR_MAPS,
    predicts_new=True,
)
