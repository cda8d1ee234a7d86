"""The path of PCA over ``n_components``.

An exact solver finds every component, and the parameter only says how many to keep. The randomized
solver's components depend on their number, so it is not covered.
"""

import copy
from collections.abc import Iterator
from typing import Any

from scipy import sparse
from sklearn.decomposition import PCA

from dcv.shortcuts.base import FromLargest, Path, Responses, count, free, one_of


class PrincipalComponents(FromLargest):
    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        if sparse.issparse(X) or len(getattr(X, "shape", ())) != 2:
            return False
        return (
            estimator.n_components <= min(X.shape) and exact_solver(estimator, X.shape) is not None
        )

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        # Each candidate repeats the arithmetic of its own fit: a later step, such as a tree, could
        # make much of a difference in the last bit.
        [method], largest = methods, self.largest
        is_slice = method == "fit_transform" and exact_solver(largest.estimator, X.shape) == "full"
        for size in self.values:
            if is_slice:
                yield {method: getattr(largest.output, "iloc", largest.output)[:, :size]}
            else:
                yield {method: _truncated(largest.estimator, size).transform(X)}


def exact_solver(pca: Any, shape: tuple[int, int]) -> str | None:
    """Name the solver by the documented rule for ``"auto"``, or give None if it is randomized."""
    rows, columns = shape
    if pca.svd_solver != "auto":
        return str(pca.svd_solver)
    if columns <= 1000 and rows >= 10 * columns:
        return "covariance_eigh"
    return "full" if max(shape) <= 500 or pca.n_components >= 0.8 * min(shape) else None


def _truncated(pca: Any, size: int) -> Any:
    smaller = copy.copy(pca)
    smaller.n_components = smaller.n_components_ = size
    smaller.components_ = pca.components_[:size].copy(order="K")
    smaller.explained_variance_ = pca.explained_variance_[:size]
    return smaller


_COVERED = {
    "n_components": count,
    "svd_solver": one_of("auto", "full", "covariance_eigh"),
    **free("copy iterated_power n_oversamples power_iteration_normalizer random_state tol whiten"),
}
PATHS = [Path(("n_components",), {PCA: _COVERED}, PrincipalComponents, transforms=True)]
