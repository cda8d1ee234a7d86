"""Answers every split and every penalty from one eigendecomposition of the kernel."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import TOLERANCE, Answer, number_risk
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Features, Problem
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.dual import DualFits, DualRidge
from dcv.shortcuts.linalg.moments import EPS, Moments

ROUNDINGS = 4


class ClosedForm:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._roots = problem, np.sqrt(problem.weights)
        if not np.all(self._roots > 0):
            raise NoShortcut("a weight is zero")
        values, vectors, noise = problem.features.once(_decompose, problem.estimator, self._roots)
        # What becomes of a column of ones shows what becomes of a split's mean of y.
        self._is_centred = getattr(problem.estimator, "normalize_y", False)
        self._moments, y = Moments(problem.numbers), problem.numbers
        y = np.column_stack([self._moments.deviations(y), self._roots]) if self._is_centred else y
        projected = (y * self._roots[:, None]).T @ vectors
        self._ridges = []
        for estimator in problem.estimators:
            penalised = values + estimator.alpha
            # Unless this is clearly positive, a refit may warn and turn to another method.
            is_definite = penalised[0] > len(values) * EPS * penalised[-1]
            doubt = np.asarray(noise + estimator.alpha if is_definite else np.nan)
            self._ridges.append(DualRidge(np.abs(penalised), vectors, projected, doubt))

    def block_size(self, n_left_out: int) -> int:
        return per_block(max(n_left_out, self._problem.numbers.shape[1]) * len(self._roots))

    def answer(self, left_out: IntArray) -> list[Answer]:
        return [self._answer(DualFits(ridge, left_out), left_out) for ridge in self._ridges]

    def _answer(self, fits: DualFits, left_out: IntArray) -> Answer:
        problem, roots = self._problem, self._roots[left_out][..., None]
        residuals, errors = fits.errors / roots, ROUNDINGS * EPS * fits.sensitivity / roots
        if self._is_centred:
            shifts = self._moments.without(left_out)[0][:, None]
            residuals = residuals[..., :-1] - shifts * residuals[..., -1:]
            errors = errors[..., :-1] + np.abs(shifts) * errors[..., -1:]
        return answer_from(problem, problem.numbers[left_out] - residuals, errors)


def answer_from(problem: Problem, values: Array, errors: Array) -> Answer:
    shaped = problem.shaped(values, keeps_column=type(problem.estimator) is KernelRidge)
    return Answer({"predict": shaped}, number_risk(problem, values, errors, TOLERANCE))


def _decompose(
    features: Features, estimator: KernelRidge, roots: Array
) -> tuple[Array, Array, float]:
    """Return the weighted kernel's eigenvalues and vectors, and the size of its rounding errors."""
    X = features.column_map.columns() if features.column_map else features.X
    if features.dtype is np.float32:
        raise NoShortcut("a kernel in float32 is too coarse to reproduce")
    kernel = _kernel(X, estimator)
    largest = np.abs(kernel).max()
    if not linalg.issymmetric(kernel, atol=16 * EPS * largest * cancellation_of(X, estimator)):
        raise NoShortcut("the kernel is not symmetric")
    values, vectors = linalg.eigh(kernel * roots * roots[:, None], overwrite_a=True, driver="evd")
    # Two errors reach the kernel. Factorising it costs eps times its norm, of which about
    # 1 / sqrt(n) falls along any one direction. And each entry is rounded, with unrelated signs.
    of_entries = largest * roots.max() ** 2 * cancellation_of(X, estimator)
    return values, np.ascontiguousarray(vectors), values[-1] / np.sqrt(len(X)) + of_entries


def _kernel(X: Array, estimator: Any) -> Array:
    if type(estimator) is KernelRidge:
        parameters = {name: getattr(estimator, name) for name in ("gamma", "degree", "coef0")}
        return np.asarray(
            pairwise_kernels(X, metric=estimator.kernel, filter_params=True, **parameters)
        )
    return np.asarray(estimator.kernel(X.astype(np.float64)))


def cancellation_of(X: Array, estimator: KernelRidge) -> float:
    """Squared distances are computed from squared lengths, which can be far larger."""
    if type(estimator) is not KernelRidge or estimator.kernel != "rbf":
        return 1.0
    # An error of eps |x|² in the squared distance is a relative error of gamma times that in
    # exp(-gamma distance²).
    gamma = 1 / X.shape[1] if estimator.gamma is None else estimator.gamma
    return float(1 + gamma * lengths(X.astype(np.float64)).max() ** 2)
