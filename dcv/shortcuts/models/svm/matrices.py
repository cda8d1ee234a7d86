"""Computes kernel matrices that equal libsvm's to the last bit.

libsvm stops within ``tol`` of the optimum, at a point that the least change of the kernel can move.
A matrix product rounds differently from its dot products, so every operation here is the one that
libsvm makes, in the same order. ``kernels`` has the quicker, rounded matrices.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import inv_boxcox
from sklearn.svm import SVR
from sklearn.utils import gen_batches

from dcv.core.arrays import Array
from dcv.shortcuts.base import per_block

_BLOCK_ROWS = 64
_FILLED_SHARE = 0.02  # from here on, distances between sparse rows are quicker to take as dense


class KernelFunction(NamedTuple):
    """A kernel with its parameters. Those that it ignores are 0."""

    kernel: str
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0

    def __call__(self, values: Array) -> Array:
        """Return the kernel of these squared distances if it is "rbf", or else dot products."""
        if self.kernel == "linear":
            return values
        if self.kernel == "rbf":
            # This is the C library's exp. On some processors NumPy has its own, as it has for tanh.
            return np.asarray(inv_boxcox(-self.gamma * values, 0.0))
        values = self.gamma * values + self.coef0
        if self.kernel == "sigmoid":
            return np.fromiter(map(math.tanh, values.ravel().data), float).reshape(values.shape)
        power = np.ones_like(values)
        for bit in reversed(f"{self.degree:b}"):
            power, values = power * values if bit == "1" else power, values * values
        return power


class TrainingKernels:
    """Makes one kernel matrix of the training rows after another, in the same memory."""

    def __init__(self, X: Any) -> None:
        self._blocks = list(gen_batches(X.shape[0], _BLOCK_ROWS))
        self._lower = [products(X[block], X[: block.stop]) for block in self._blocks]
        corners = zip(self._blocks, self._lower, strict=True)
        self._squares = np.concatenate([part[:, block].diagonal() for block, part in corners])
        self._matrix = np.empty((X.shape[0], X.shape[0]))

    @staticmethod
    def n_bytes(n_rows: int) -> int:
        """Return the memory for one matrix, half a matrix of dot products, and some blocks."""
        return 8 * n_rows * (3 * n_rows // 2 + 8 * _BLOCK_ROWS)

    def matrix(self, function: KernelFunction) -> Array:
        for block, values in zip(self._blocks, self._lower, strict=True):
            before = slice(block.stop)
            if function.kernel == "rbf":
                values = self._squares[block, None] + self._squares[before] - 2 * values
            self._matrix[block, before] = part = function(values)
            self._matrix[before, block] = part.T
        return self._matrix


def query_kernels(queries: Any, X: Any, functions: list[KernelFunction]) -> Iterator[Array]:
    """Yield each function's matrix for ``predict``, shape (n_queries, n_rows)."""
    measure, values = None, np.empty(0)
    for function in functions:
        wanted = squared_distances if function.kernel == "rbf" else products
        if wanted is not measure:
            measure, values = wanted, wanted(queries, X)
        matrix = np.empty_like(values)
        for block in gen_batches(len(values), _BLOCK_ROWS):
            matrix[block] = function(values[block])
        yield matrix


def products(A: Any, B: Any) -> Array:
    """Return the dot product of each row of ``A`` with each of ``B``."""
    if sparse.issparse(A):
        return np.ascontiguousarray((B @ A.T).toarray().T)
    found = np.empty((len(A), len(B)))
    for block in gen_batches(len(B), per_block(4 * B.shape[1])):
        np.vecdot(A[:, None], B[block], out=found[:, block])
    return found


def squared_distances(A: Any, B: Any) -> Array:
    """Return the same for squared distances, which ``predict`` takes from differences."""
    found = np.empty((A.shape[0], B.shape[0]))
    if sparse.issparse(A) and B.nnz >= _FILLED_SHARE * math.prod(B.shape):
        # libsvm adds up sparse rows one column after another, as this does. Zeros change nothing.
        size = per_block(B.shape[1])
        for rows, block in product(gen_batches(A.shape[0], size), gen_batches(B.shape[0], size)):
            found[rows, block] = cdist(A[rows].toarray(), B[block].toarray(), "sqeuclidean")
        return found
    if sparse.issparse(A):
        ones = np.ones(B.shape[1])
        for rows in gen_batches(A.shape[0], per_block(B.nnz + B.shape[0])):
            left, right = np.indices(found[rows].shape).reshape(2, -1)
            gaps = A[rows][left] - B[right]
            gaps.data *= gaps.data
            found[rows] = (gaps @ ones).reshape(-1, B.shape[0])
        return found
    for block in gen_batches(len(B), per_block(4 * B.shape[1])):
        for rows in gen_batches(len(A), per_block(4 * B[block].size)):
            gaps = A[rows, None] - B[block]
            np.vecdot(gaps, gaps, out=found[rows, block])
    return found


@cache
def matches_libsvm(kernel: str, has_offset: bool, n_columns: int | None) -> bool:
    """Tell whether this installation gives libsvm's very numbers, on a few random rows.

    It may not, if NumPy and SciPy have different BLAS, or a compiler has fused two operations.
    BLAS has its own way for each ``n_columns``, which is None for sparse rows.
    """
    X: Any = np.random.default_rng(0).normal(size=(12, n_columns or 30))
    y, function = X[:, 0], KernelFunction(kernel, 0.7 / X.shape[1], 0.3 * has_offset, 3)
    if n_columns:
        return _predicts_alike(function, X, y)
    mostly_empty = np.pad(X, [(0, 0), (0, round(X.shape[1] / _FILLED_SHARE))])
    return all(_predicts_alike(function, sparse.csr_matrix(rows), y) for rows in (X, mostly_empty))


def _predicts_alike(function: KernelFunction, X: Any, y: Array) -> bool:
    real = SVR(**function._asdict()).fit(X, y)
    derived = SVR(kernel="precomputed").fit(TrainingKernels(X).matrix(function), y)
    return np.array_equal(derived.predict(*query_kernels(X, X, [function])), real.predict(X))
