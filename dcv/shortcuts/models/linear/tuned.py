"""Ridge regression whose penalty is chosen by leave-one-out on each split's training rows.

With H the hat matrix of all the rows, M = I - H and e = My, leaving out the rows S turns M into its
Schur complement, M - M[:, S] inv(M[S, S]) M[S, :], and e into e - M[:, S] inv(M[S, S]) e[S]. The
residual of a further row j is then e[j] / M[j, j]. So one decomposition gives every inner score.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, LeaveOneOut

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer, margin_risk
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    check_parameters,
    flag,
    free,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.base.problem import Features, Problem
from dcv.shortcuts.linalg.blocks import all_finite, per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.models.linear import RIDGE
from dcv.shortcuts.models.linear.responses import answer_from, numeric_target

_ROUNDINGS = 8
_ABSOLUTE, _SQUARED = "neg_mean_absolute_error", "neg_mean_squared_error"


class _Hat(NamedTuple):
    """Holds M = rest * I + vectors @ diag(gains) @ vectors.T, for one split or each, by penalty."""

    vectors: Array
    gains: Array
    rest: int
    diagonal: Array
    noise: Array
    """For each penalty, the relative error in M, whether ours or a refit's."""


def _hat(features: Features, left_out: IntArray, alphas: Array, has_intercept: bool) -> _Hat:
    """Decompose all the rows, as the steps of each of these splits transform them."""
    column_map = features.shared
    factors, offsets = column_map.terms(left_out)
    rows = column_map.forward(factors, column_map.deviations(slice(None))[None])
    rows = rows if has_intercept else rows + offsets[:, None]
    is_sure = all_finite(rows)
    rows[~is_sure] = 0
    n_rows, is_tall = rows.shape[1], rows.shape[2] < rows.shape[1] - 1
    if is_tall:
        values, axes = np.linalg.eigh(rows.mT @ rows)
        ones = np.full((len(rows), n_rows, 1), has_intercept / np.sqrt(n_rows))
        vectors = np.concatenate([rows @ axes, ones], axis=2)
        gains = np.pad(-1 / (values[:, None] + alphas[:, None]), [(0, 0), (0, 0), (0, 1)])
        gains[..., -1] = -1
    else:  # the constant vector is made the last eigenvector, and then dropped
        kernel = rows @ rows.mT
        kernel += (
            has_intercept * (2 * np.trace(kernel, axis1=1, axis2=2)[:, None, None] + 1) / n_rows
        )
        values, vectors = (each[..., : n_rows - has_intercept] for each in np.linalg.eigh(kernel))
        gains = alphas[:, None] / (values[:, None] + alphas[:, None])
    largest = values[:, -1:] if is_tall else values.sum(axis=1, keepdims=True)
    # A refit centres the columns with an error in proportion to their means.
    shifted = np.sqrt(n_rows * (offsets**2).sum(axis=1, keepdims=True) * largest)
    condition = (largest + shifted + alphas) / (np.maximum(values[:, :1], 0) + alphas)
    noise = np.where(is_sure[:, None], _ROUNDINGS * features.eps * condition, np.nan)
    return _Hat(vectors, gains, int(is_tall), is_tall + gains @ (vectors**2).mT, noise)


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features, ridge = problem, problem.features, _as_ridge_cv(problem.estimator)
        if features.weights is not None or features.dtype is np.float32:
            raise NoShortcut("a penalty is tuned with sample weights, or in float32")
        if not ridge.fit_intercept:
            features.check_shifts()
        self._alphas, self._is_absolute = np.array(ridge.alphas, float), ridge.scoring == _ABSOLUTE
        self._settings = self._alphas, bool(ridge.fit_intercept)
        self._y = numeric_target(problem)
        self._centred = self._y - ridge.fit_intercept * self._y.mean(axis=0)
        self._centred_size = np.sqrt(np.mean(self._centred**2, axis=0))
        self._shared = (
            None if features.column_map else features.once(_hat, ALL_ROWS, *self._settings)
        )

    def block_size(self, n_left_out: int) -> int:
        n_rows, n_columns = self._problem.features.shared.base.shape
        width = len(self._alphas) * (n_left_out + self._y.shape[1])
        return per_block(n_rows * (width + n_columns * (self._shared is None)))

    def answer(self, left_out: IntArray) -> list[Answer]:
        """Work on arrays of shape (splits, penalties, outputs or left-out rows, rows)."""
        hat = self._shared or _hat(self._problem.features, left_out, *self._settings)
        splits, own = np.arange(len(left_out))[:, None], np.arange(left_out.shape[1])
        residuals = hat.rest * self._centred.T + _spread(hat, self._centred.T @ hat.vectors)
        columns = _spread(hat, np.take_along_axis(hat.vectors, left_out[..., None], axis=1))
        columns[splits, :, own, left_out] += hat.rest
        at = left_out[:, None, None]
        block = np.take_along_axis(columns, at, axis=3)
        inverse = 1 / block if len(own) == 1 else np.linalg.pinv(block, 0, hermitian=True)
        outer = np.take_along_axis(residuals, at, axis=3) @ inverse
        diagonal = hat.diagonal - np.einsum("saln,saln->san", _apply(inverse, columns), columns)
        diagonal[splits, :, left_out] = np.inf
        inner = (residuals - _apply(outer, columns)) / diagonal[:, :, None]
        # M is known to `noise` times its largest entries, and a residual is divided by its own.
        sizes = 1 if hat.rest else hat.diagonal.max(axis=2)
        noise = hat.noise * sizes * np.abs(inverse).sum(axis=3).max(axis=2)
        best, risk = self._choice(inner, noise * sizes / np.maximum(diagonal.min(axis=2), 0))
        chosen = outer[splits[:, 0], best].mT
        errors = noise[splits, best[:, None], None] * (self._centred_size + np.abs(chosen))
        answer = answer_from(self._problem, self._y[left_out] - chosen, errors)
        answer = replace(answer, risk=np.maximum(answer.risk, risk))
        return [self._with_choices(answer, best, len(own))] * len(self._problem.estimators)

    def _choice(self, inner: Array, noise: Array) -> tuple[IntArray, Array]:
        """Return each split's best penalty, and the risk that a refit would choose another."""
        losses = np.abs(inner) if self._is_absolute else np.square(inner, out=inner)
        losses = losses.mean(axis=(2, 3))
        losses = losses if self._is_absolute else np.sqrt(losses)
        rounding = self._problem.features.mean_eps * np.abs(self._y).max()
        errors = noise * (self._centred_size.max() + losses) + rounding
        best = losses.argmin(axis=1, keepdims=True)
        margins = losses - np.take_along_axis(losses, best, axis=1)
        np.put_along_axis(margins, best, np.inf, axis=1)
        return best[:, 0], margin_risk(margins, errors + np.take_along_axis(errors, best, axis=1))

    def _with_choices(self, answer: Answer, best: IntArray, n_left_out: int) -> Answer:
        if (grid := getattr(self._problem.estimator, "param_grid", None)) is None:
            return answer
        choices = [{"alpha": alpha} for alpha in grid["alpha"]]
        inner_fits = len(choices) * (len(self._y) - n_left_out)
        return replace(answer, chosen=[choices[at] for at in best], inner_fits=inner_fits)


def _spread(hat: _Hat, along: Array) -> Array:
    """Multiply (splits, vectors, axes) by each penalty's gains, and take them back to the rows."""
    scaled = along[:, None] * hat.gains[:, :, None]
    flat = scaled.reshape(len(hat.vectors), -1, scaled.shape[3]) @ hat.vectors.mT
    return np.asarray(flat.reshape(*scaled.shape[:3], -1))


def _apply(matrices: Array, columns: Array) -> Array:
    return np.asarray(matrices * columns if columns.shape[2] == 1 else matrices @ columns)


def _as_ridge_cv(estimator: Any) -> Any:
    """Return the ``RidgeCV`` that a covered search equals, which takes one fit to audit."""
    if not hasattr(estimator, "param_grid"):
        return estimator
    alphas, has_intercept = estimator.param_grid["alpha"], estimator.estimator.fit_intercept
    return RidgeCV(list(alphas), fit_intercept=has_intercept, scoring=estimator.scoring)


def _are_alphas(values: Any) -> bool:
    is_flat = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
    return is_flat and len(values) > 0 and all(map(positive, values))


def _is_grid_of_alphas(grid: Any) -> bool:
    return isinstance(grid, Mapping) and set(grid) == {"alpha"} and _are_alphas(grid["alpha"])


def _is_plain_ridge(estimator: Any) -> bool:
    if type(estimator) is Ridge:
        check_parameters(estimator, RIDGE)
    return type(estimator) is Ridge


def _cost(size: Size) -> Cost:
    n, rank, n_alphas = (
        size.rows,
        min(size.rows, size.columns),
        len(_as_ridge_cv(size.estimator).alphas),
    )
    decompose = n * size.columns * (8 * ELEMENT + 3 * rank * FLOP) + rank**2 * (
        1e-7 + 20 * rank * FLOP
    )
    scores = n_alphas * n * (size.left_out + size.outputs) * (5 * ELEMENT + 2 * rank * FLOP)
    refit = 2 * CALL + 2 * decompose + n_alphas * (CALL / 10 + n * rank * 2 * ELEMENT)
    if hasattr(size.estimator, "param_grid"):
        refit = n_alphas * n * (1.5 * CALL + n * size.columns * 6 * ELEMENT)
    split = scores + n_alphas * (size.left_out > 1) * size.left_out**2 * 2e-7
    audit = min(refit, 5 * CALL + 4 * decompose)
    return Cost(refit, CALL + decompose, split + (size.scaled or size.combined) * decompose, audit)


_BUILT_IN: ParamSpec = {
    "alphas": _are_alphas,
    "cv": unset,
    "fit_intercept": flag,
    **free("store_cv_results store_cv_values"),
}
_SEARCH: ParamSpec = {
    "estimator": _is_plain_ridge,
    "param_grid": _is_grid_of_alphas,
    "cv": lambda cv: type(cv) is LeaveOneOut,
    "scoring": one_of(_ABSOLUTE, _SQUARED),
    "refit": one_of(True),
    **free("error_score n_jobs pre_dispatch return_train_score verbose"),
}

FAMILY = Family(
    "nested leave-one-out from one decomposition",
    {
        RidgeCV: {
            **_BUILT_IN,
            "scoring": one_of(None, _ABSOLUTE, _SQUARED),
            "alpha_per_target": one_of(False),
            "gcv_mode": one_of(None, "auto"),
        },
        RidgeClassifierCV: {**_BUILT_IN, **dict.fromkeys(["class_weight", "scoring"], unset)},
        GridSearchCV: _SEARCH,
        "dcv.tuning.searches.GridSearchCV": {
            **_SEARCH,
            "race": one_of(False),
            **free("client progress shortcuts store timeout"),
        },
    },
    _Solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    reference=_as_ridge_cv,
    ignores_empty_columns=True,
)
