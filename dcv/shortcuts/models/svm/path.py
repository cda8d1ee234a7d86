"""The path of support vector machines over C, the kernel and its parameters.

libsvm computes the kernel anew for every fit. Here it runs on a matrix that the candidates share,
and that has the very numbers it would compute, so it takes the same steps to the same model.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils import check_array, gen_batches

from dcv.fitting.memory import spare_bytes
from dcv.shortcuts.base import (
    Grid,
    ParamSpec,
    Path,
    PathSolver,
    Responses,
    at_least,
    count,
    either,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.models.svm.matrices import (
    KernelFunction,
    TrainingKernels,
    matches_libsvm,
    query_kernels,
)

# The time to make a matrix, over that of libsvm for as many entries of narrow rows.
_PRODUCTS_COST = 0.7
_FUNCTION_COSTS = {"linear": 0.1, "poly": 0.25, "rbf": 0.25, "sigmoid": 1.0}
_DOUBLING_WIDTH = 100  # so many columns double libsvm's time for an entry


class SharedKernels(PathSolver):
    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        is_small = TrainingKernels.n_bytes(len(y)) <= spare_bytes()
        return is_small and PathSolver.covers(estimator, X, y)

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self._machines: dict[KernelFunction, dict[int, Any]] = {}
        real_at = len(grid.candidates) // 2
        real = grid.fit(real_at).estimator  # it checks the input, and shows what a fit costs
        # libsvm drops the rows without weight, and then reads the wrong columns of a matrix.
        if grid.sample_weight is not None and not np.all(np.asarray(grid.sample_weight) > 0):
            return
        self._X = _checked(grid.X)
        scale = _scale_gamma(self._X)
        if not _put_in_order(self._X):
            return
        by_function: dict[KernelFunction, dict[int, Any]] = {}
        unfitted, names = clone(real), _parameters(type(real))
        for at, setting in enumerate(grid.candidates):
            if at != real_at:
                machine = copy(unfitted)
                vars(machine).update(zip(names, setting, strict=True))
                by_function.setdefault(self._function(machine, scale), {})[at] = machine
        if functions := self._worth_sharing(by_function, len(real.support_)):
            kernels = TrainingKernels(self._X)
            for function in functions:
                self._fit(function, by_function[function], kernels.matrix(function))

    def _function(self, machine: Any, scale: float) -> KernelFunction:
        if (kernel := machine.kernel) == "linear":
            return KernelFunction(kernel)
        gamma = {"scale": scale, "auto": 1 / self._X.shape[1]}.get(machine.gamma, machine.gamma)
        coef0, degree = machine.coef0 * (kernel != "rbf"), machine.degree * (kernel == "poly")
        return KernelFunction(kernel, float(gamma), float(coef0), int(degree))

    def _worth_sharing(
        self, by_function: dict[KernelFunction, dict[int, Any]], n_support: int
    ) -> list[KernelFunction]:
        """Choose the matrices that save time: libsvm needs only the support vectors' rows."""
        n_rows, gains = self._X.shape[0], {}
        width = None if sparse.issparse(self._X) else self._X.shape[1]
        entry_cost = 1 + self._X.size / n_rows / _DOUBLING_WIDTH
        for function, machines in by_function.items():
            cost = _FUNCTION_COSTS[function.kernel] / entry_cost
            gain = len(machines) * n_support / n_rows - cost
            if gain > 0 and matches_libsvm(function.kernel, bool(function.coef0), width):
                gains[function] = gain
        return list(gains) if sum(gains.values()) > _PRODUCTS_COST else []

    def _fit(self, function: KernelFunction, machines: dict[int, Any], matrix: Any) -> None:
        for at, machine in machines.items():
            machine.kernel = "precomputed"
            # A candidate that fails, as with an infeasible nu, is left to its own fit.
            with suppress(ValueError), _unchecked():
                machine.fit(matrix, self.grid.y, self.grid.sample_weight)
                self._machines.setdefault(function, {})[at] = machine

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        parts: list[dict[str, list[Any]]] = [{} for _ in self.grid.candidates]
        for machines, matrix in self._query_kernels(X) if self._machines else ():
            with _unchecked():
                for at, machine in machines.items():
                    for method in methods:
                        parts[at].setdefault(method, []).append(getattr(machine, method)(matrix))
        for own in parts:
            yield {method: np.concatenate(blocks) for method, blocks in own.items()}

    def _query_kernels(self, X: Any) -> Iterator[tuple[dict[int, Any], Any]]:
        """Yield machines with their kernel, for blocks of rows that keep within the memory."""
        X = _checked(sparse.csr_matrix(X) if sparse.issparse(self._X) else X)
        functions = sorted(self._machines, key=lambda function: function.kernel == "rbf")
        if _put_in_order(X):
            for block in gen_batches(X.shape[0], max(self._X.shape[0] // 3, 256)):
                matrices = query_kernels(X[block], self._X, functions)
                yield from zip(map(self._machines.__getitem__, functions), matrices, strict=True)


def _checked(X: Any) -> Any:
    return check_array(X, accept_sparse="csr", dtype=np.float64, order="C")


def _unchecked() -> Any:
    return config_context(assume_finite=True, skip_parameter_validation=True)


def _scale_gamma(X: Any) -> float:
    """Return what ``gamma="scale"`` stands for, rounded as in a fit."""
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    return float(1 / (X.shape[1] * variance)) if variance else 1.0


def _put_in_order(X: Any) -> bool:
    """Sort a sparse matrix's entries as libsvm gets them. Return False if it has one twice."""
    if not sparse.issparse(X):
        return True
    X.sort_indices()
    return bool(X.has_canonical_format)


def _parameters(kind: type) -> tuple[str, ...]:
    return (*_OWN[kind], "coef0", "degree", "gamma", "kernel")


# The path's fits skip the validation of parameters, so those that vary must be valid.
_COVERED: ParamSpec = {
    "C": positive,
    "nu": lambda nu: positive(nu) and nu <= 1,
    "epsilon": at_least(0),
    "gamma": either(at_least(0), one_of("scale", "auto")),
    "kernel": one_of(*_FUNCTION_COSTS),
    "degree": count,
    "coef0": at_least(-1e300),
    "random_state": either(unset, lambda seed: isinstance(seed, Integral)),
    "verbose": one_of(False),
    **free("break_ties cache_size class_weight decision_function_shape"),
    **free("max_iter probability shrinking tol"),
}
_OWN = {SVC: ("C",), SVR: ("C", "epsilon"), NuSVC: ("nu",), NuSVR: ("C", "nu")}
PATHS = [Path(_parameters(kind), {kind: _COVERED}, SharedKernels) for kind in _OWN]
