"""Kernel ridge regression, and so the mean of a Gaussian process with a fixed kernel.

One eigendecomposition of the kernel of all the rows gives its penalised inverse for every penalty,
and a split's residuals follow from a small block of that: section 4 of
docs/internals/mathematics.md. All the splits must have the same kernel, so no step may come first
that differs on each, as a ``StandardScaler`` does.
"""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, pairwise_kernels

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    TOLERANCE,
    Answer,
    Cost,
    Family,
    Features,
    NoShortcut,
    Problem,
    Size,
    at_least,
    flag,
    free,
    number_risk,
    one_of,
    unset,
)
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.downdate import KernelDowndate, KernelInverse
from dcv.shortcuts.linalg.moments import EPS, Moments

_SAFETY_FACTOR = 4


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, roots = problem, np.sqrt(problem.weights)
        if not np.all(roots > 0):
            raise NoShortcut("a weight is zero")
        values, vectors, noise = problem.features.once(_decompose, problem.estimator, roots)
        self._root_weights, y = roots, problem.numbers
        self._y_moments = Moments(y) if getattr(problem.estimator, "normalize_y", False) else None
        if self._y_moments:  # a target of ones shows what a shift of the mean does: equation (4.4)
            y = np.column_stack([self._y_moments.deviations(y), np.ones(len(y))])
        rotated_y = (y * roots[:, None]).T @ vectors
        self._inverses = []
        for estimator in problem.estimators:
            penalised = values + estimator.alpha
            # Unless this is clearly positive, a refit may warn and turn to another method.
            is_definite = penalised[0] > len(values) * EPS * penalised[-1]
            own_noise = noise + estimator.alpha if is_definite else np.nan
            self._inverses.append(KernelInverse(np.abs(penalised), vectors, rotated_y, own_noise))

    def block_size(self, n_left_out: int) -> int:
        n_rows, n_outputs = self._problem.numbers.shape
        return per_block(max(n_left_out, n_outputs) * n_rows)

    def answer(self, left_out: IntArray) -> list[Answer]:
        return [self._answer(KernelDowndate(full, left_out), left_out) for full in self._inverses]

    def _answer(self, split: KernelDowndate, left_out: IntArray) -> Answer:
        problem, roots = self._problem, self._root_weights[left_out][..., None]
        residuals = split.residuals / roots
        errors = _SAFETY_FACTOR * EPS * split.sensitivity / roots
        if self._y_moments:
            shifts = self._y_moments.without(left_out)[0][:, None]
            residuals = residuals[..., :-1] - shifts * residuals[..., -1:]
            errors = errors[..., :-1] + np.abs(shifts) * errors[..., -1:]
        values = problem.numbers[left_out] - residuals
        shaped = problem.shaped(values, keeps_column=type(problem.estimator) is KernelRidge)
        return Answer({"predict": shaped}, number_risk(problem, values, errors, TOLERANCE))


def _decompose(features: Features, estimator: Any, roots: Array) -> tuple[Array, Array, float]:
    """Return the weighted kernel's eigenvalues and vectors, and its error in units of eps."""
    X = features.X
    if features.dtype is np.float32:
        raise NoShortcut("a kernel in float32 is too coarse to reproduce")
    kernel = _kernel(X, estimator)
    entry_error = np.abs(kernel).max() * _cancellation(X, estimator)
    if not linalg.issymmetric(kernel, atol=16 * EPS * entry_error):
        raise NoShortcut("the kernel is not symmetric")
    values, vectors = linalg.eigh(kernel * roots * roots[:, None], overwrite_a=True, driver="evd")
    # Two errors reach the kernel. Factorising it costs eps times its norm, of which about
    # 1 / sqrt(n) falls along any one direction. And each entry is rounded, with unrelated signs.
    noise = values[-1] / np.sqrt(len(X)) + entry_error * roots.max() ** 2
    return values, np.ascontiguousarray(vectors), noise


def _kernel(X: Array, estimator: Any) -> Array:
    if type(estimator) is not KernelRidge:
        return np.asarray(estimator.kernel(X.astype(np.float64)))
    settings = {name: getattr(estimator, name) for name in ("gamma", "degree", "coef0")}
    return np.asarray(pairwise_kernels(X, metric=estimator.kernel, filter_params=True, **settings))


def _cancellation(X: Array, estimator: Any) -> float:
    """Return the relative error of an entry of the kernel, in units of eps."""
    if type(estimator) is not KernelRidge or estimator.kernel != "rbf":
        return 1.0
    # Squared distances are computed from squared norms, so they err by eps |x|². That is a
    # relative error of gamma times as much in exp(-gamma distance²).
    gamma = 1 / X.shape[1] if estimator.gamma is None else estimator.gamma
    return float(1 + gamma * lengths(X.astype(np.float64)).max() ** 2)


def _is_built_in(kernel: Any) -> bool:
    """Tell whether a Gaussian process's kernel is made only of scikit-learn's own."""
    if not isinstance(kernel, kernels.Kernel):
        return False
    parts = [kernel, *kernel.get_params().values()]
    return all(type(part).__module__ == kernels.__name__ for part in parts if callable(part))


def _cost(size: Size) -> Cost:
    n, m, estimator = size.rows, size.left_out, size.estimator
    if getattr(estimator, "optimizer", None) is not None and estimator.kernel.n_dims:
        raise NoShortcut("the kernel's parameters are fitted on each split")
    per_entry = 8 * ELEMENT + 2 * size.columns * FLOP
    refit = CALL + (n - m) ** 2 * per_entry + (n - m) ** 3 * FLOP / 2
    setup = CALL + n**2 * (per_entry + 30 * ELEMENT) + 5 * n**3 * FLOP
    return Cost(refit, setup, size.models * m * (n * 8 * ELEMENT + 4 * m * (n + m) * FLOP))


FAMILY = Family(
    "downdated kernel inverse",
    {
        KernelRidge: {
            "alpha": at_least(0),
            "kernel": one_of(*PAIRWISE_KERNEL_FUNCTIONS, "precomputed"),
            **free("gamma degree coef0 kernel_params"),
        },
        GaussianProcessRegressor: {
            "alpha": at_least(0),
            "kernel": _is_built_in,
            "normalize_y": flag,
            "n_targets": unset,
            **free("copy_X_train n_jobs n_restarts_optimizer optimizer random_state"),
        },
    },
    _Solver,
    _cost,
    varies="alpha",
)
