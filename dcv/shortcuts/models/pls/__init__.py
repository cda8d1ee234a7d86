"""Partial least squares for one target, by Dayal and MacGregor's improved kernel algorithm.

That algorithm needs only X'y and products with X'X, which ``SplitProducts`` gives for each split
without a pass over the rows: equation (8.1) of docs/internals/mathematics.md, whose symbols these
are. It gives the model of every smaller number of components on the way.

No bound on the rounding error of the recurrence is tight enough to use. So it runs a second time
with magnified errors put in, and the difference estimates the error: equation (8.2).

``path`` answers a grid over the number of components on one split.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    TOLERANCE,
    Answer,
    Cost,
    Family,
    NoShortcut,
    Problem,
    Size,
    Variation,
    at_least,
    count,
    flag,
    number_risk,
)
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.moments import EPS, VANISHING
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.pls.path import PATHS as PATHS

_MAGNIFICATION = 1000
_SAFETY_FACTOR = 16


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features, column_map = problem, problem.features, problem.features.shared
        self._n_components = max(estimator.n_components for estimator in problem.estimators)
        if problem.numbers.shape[1] > 1:
            raise NoShortcut("PLS iterates to a tolerance for several outputs")
        if features.dtype is np.float32 and features.column_map:
            raise NoShortcut("PLS follows a step that works in float32")
        if self._n_components > min(column_map.n_columns, len(column_map.base) - 2):
            raise NoShortcut("PLS has more components than the rows allow")
        self._products = Products(column_map, None, problem.numbers, is_centred=True)
        normal = np.random.default_rng(0).normal(
            size=(self._n_components + 1, column_map.n_columns)
        )
        self._noise = _MAGNIFICATION * EPS * features.amplification * normal

    def block_size(self, n_left_out: int) -> int:
        most = per_block(self._n_components * self._products.column_map.n_columns // 2)
        return min(most, self._products.block_size(n_left_out))

    def answer(self, left_out: IntArray) -> list[Answer]:
        sums = SplitProducts(self._products, left_out)
        scales = _scales(sums) if self._problem.estimator.scale else np.ones(1)
        runs = (_kernel_pls(sums, scales, noise) for noise in (0 * self._noise, self._noise))
        pairs = list(zip(*runs, strict=True))
        return [self._answer(sums, *pairs[e.n_components - 1]) for e in self._problem.estimators]

    def _answer(self, sums: SplitProducts, coefficients: Array, perturbed: Array) -> Answer:
        problem = self._problem
        of_means = EPS * np.sqrt(sums.total) / 4 * sums.intercept_size(coefficients)

        def compare(values: Array, others: Array) -> Answer:
            errors = _SAFETY_FACTOR / _MAGNIFICATION * np.abs(others - values) + of_means
            risk = number_risk(problem, values, errors, TOLERANCE)
            return Answer({"predict": problem.shaped(values, keeps_column=True)}, risk)

        answer = compare(sums.predict(coefficients), sums.predict(perturbed))
        if problem.features.new is None:
            return answer
        return answer.with_new(compare(sums.predict_new(coefficients), sums.predict_new(perturbed)))


def _scales(sums: SplitProducts) -> Array:
    """Return what ``scale=True`` divides each column by, up to a factor that all of them share.

    A refit divides a column of zeros by 1. It may divide another constant by its rounding error,
    so that gives NaN.
    """
    variances, before = sums.variances(), sums.lengths**2 / sums.total
    is_zero = (before == 0) & (sums.mean == 0)
    is_clear = variances > np.maximum(VANISHING * before, (1e4 * EPS * sums.mean) ** 2)
    return np.sqrt(np.where(is_clear, variances, np.where(is_zero, 1, np.nan)))


def _kernel_pls(sums: SplitProducts, scales: Array, noise: Array) -> Iterator[Array]:
    """Yield the coefficients, (n_splits, 1, n_columns), after each component.

    ``noise``, (n_components + 1, n_columns), has a relative error for each product with X'X, and
    lastly one for X'y.
    """
    n_components = len(noise) - 1
    # A refit's centring errs at the size of a column's mean.
    sizes = (sums.lengths + np.abs(sums.mean) * np.sqrt(sums.total) / 8) / scales
    Xy = sums.cross / scales + noise[-1] * sizes * sums.y_length
    R, P = np.empty((2, len(Xy), n_components, Xy.shape[2]))  # rotations and loadings, as rows
    b = np.zeros_like(Xy)
    for a in range(n_components):
        w = Xy / lengths(Xy)[..., None]
        r = w - (w @ P[:, :a].mT) @ R[:, :a]
        XXr = sums.times(r / scales) / scales
        XXr += noise[a] * sizes * lengths(r * sums.lengths / scales)[..., None]
        tt = XXr @ r.mT  # the squared norm of the scores t = X r
        q = Xy @ r.mT / tt
        Xy = Xy - q * XXr
        R[:, a], P[:, a] = r[:, 0], (XXr / tt)[:, 0]
        b = b + q * r
        yield b / scales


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
