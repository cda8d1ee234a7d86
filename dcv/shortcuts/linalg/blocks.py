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
    return np.asarray(coefficients * vectors if vectors.shape[-2] == 1 else coefficients @ vectors)


def lengths(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis, without a squared copy."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def all_finite(matrices: Array) -> Array:
    """Tell whether each split's matrix is finite. NaN marks a split that has to be refitted."""
    return np.asarray(np.isfinite(matrices).all(axis=(1, 2)))


def diagonals(matrices: Array) -> Array:
    """Return each split's diagonal, shape (n_splits, size). Writing to it changes the matrices."""
    return np.asarray(np.einsum("sii->si", matrices))


def pseudoinverse_values(values: Array, cutoff: Array | float, noise: Array) -> Array:
    """Invert the eigenvalues that are clearly above a refit's cut-off, and above their noise.

    Those clearly below it give 0. The others give NaN, since a refit may keep them or not.
    """
    is_kept, is_cut = values > 4 * np.maximum(cutoff, noise), values + noise < cutoff / 4
    return np.where(is_kept, 1 / values, np.where(is_cut, 0, np.nan))


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Return each symmetric matrix's eigenvalues, in ascending order, and eigenvectors as columns.

    A matrix that is not finite would make LAPACK fail for the whole block. It is overwritten, and
    its eigenvalues are NaN.
    """
    is_finite = all_finite(matrices)
    matrices[~is_finite] = 0
    values, vectors = np.linalg.eigh(matrices)
    return np.where(is_finite[:, None], values, np.nan), vectors
