"""Array operations on a block of splits at once.

One split is too little work for a NumPy call, and all of them would not fit in memory. So solvers
take a block of splits that fits in the processor's cache, and their arrays have the splits on the
first axis. Vectors are rows: a block of them has shape (n_splits, n_vectors, length).
"""

from collections.abc import Iterator

import numpy as np

from dcv.core.arrays import Array

_BLOCK_FLOATS = 2**17


def per_block(floats_each: int) -> int:
    """Return how many items of this size to take at once, so that they stay in the cache."""
    return max(1, _BLOCK_FLOATS // max(1, floats_each))


def row_blocks(X: Array, least: int = 0) -> Iterator[slice]:
    """Yield slices that cover the rows of ``X``, so that a sum over them needs no full copy."""
    step = max(256, least, per_block(X.shape[1]))
    return (slice(start, start + step) for start in range(0, len(X), step))


def times(stack: Array, matrix: Array) -> Array:
    """Return ``stack @ matrix`` by one product, which is far quicker than one for each split."""
    product: Array = stack.reshape(-1, stack.shape[-1]) @ matrix
    return product.reshape(*stack.shape[:-1], *matrix.shape[1:])


def combine(coefficients: Array, vectors: Array) -> Array:
    """Return each split's ``coefficients @ vectors``. NumPy's is slow if there is one vector."""
    return np.asarray(coefficients * vectors if vectors.shape[1] == 1 else coefficients @ vectors)


def lengths(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis, without a squared copy."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def all_finite(matrices: Array) -> Array:
    """Tell whether each split's matrix is finite. NaN marks a split that has to be refitted."""
    return np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
