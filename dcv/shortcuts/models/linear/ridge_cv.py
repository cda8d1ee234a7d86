"""Ridge regression whose penalty is chosen by leave-one-out on each split's training rows.

That is ``RidgeCV``, or a grid search that equals it. With H the hat matrix of all the rows,
M = I - H gives the residuals e = My, and row j's leave-one-out residual is e[j] / M[j, j]. Leaving
out a split's rows turns M into a Schur complement: equation (6.2). So one decomposition gives every
inner score of every split. Behind a scaler each split needs its own, and the gain is small.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, LeaveOneOut

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Answer,
    Cost,
    Family,
    Features,
    NoShortcut,
    ParamSpec,
    Problem,
    Size,
    Variation,
    check_parameters,
    flag,
    free,
    margin_risk,
    one_of,
    positive,
    unset,
)
from dcv.shortcuts.linalg.blocks import all_finite, combine, per_block
from dcv.shortcuts.linalg.column_maps import ALL_ROWS
from dcv.shortcuts.models.linear import RIDGE
from dcv.shortcuts.models.linear.responses import answer_from, numeric_target

_SAFETY_FACTOR = 8
_ABSOLUTE, _SQUARED = "neg_mean_absolute_error", "neg_mean_squared_error"


class _ResidualMaker:
    """M = I - H for each penalty, on all the rows as each of some splits' steps transform them.

    It is held as ``identity * I + vectors @ diag(spectrum) @ vectors.T``: equation (6.1).

    Attributes
    ----------
    identity : 0 or 1
    vectors : (n_splits, n_rows, rank)
    spectrum : (n_splits, n_alphas, rank)
    diagonal : (n_splits, n_alphas, n_rows)
    noise : (n_splits, n_alphas)
        Relative rounding error of M, whether ours or a refit's: equation (6.3).
    """

    def __init__(
        self, features: Features, left_out: IntArray, alphas: Array, has_intercept: bool
    ) -> None:
        column_map = features.shared
        factors, offsets = column_map.terms(left_out)
        X = column_map.forward(factors, column_map.deviations(slice(None))[None])
        X = X if has_intercept else X + offsets[:, None]
        is_valid = all_finite(X)
        X[~is_valid] = 0
        is_tall = X.shape[2] < X.shape[1] - 1
        decompose = _from_gram if is_tall else _from_kernel
        values, self.vectors, self.spectrum = decompose(X, alphas[:, None], has_intercept)
        self.identity = int(is_tall)
        self.diagonal: Array = self.identity + self.spectrum @ (self.vectors**2).mT

        largest = values[:, -1:] if is_tall else values.sum(axis=1, keepdims=True)
        # A refit centres the columns with an error in proportion to their means.
        of_means = np.sqrt(X.shape[1] * (offsets**2).sum(axis=1, keepdims=True) * largest)
        condition = (largest + of_means + alphas) / (np.maximum(values[:, :1], 0) + alphas)
        self.noise = np.where(is_valid[:, None], _SAFETY_FACTOR * features.eps * condition, np.nan)

    def times(self, y: Array) -> Array:
        """Return ``M y`` for (n_outputs, n_rows), as (n_splits, n_alphas, n_outputs, n_rows)."""
        return np.asarray(self.identity * y + self._expand(y @ self.vectors))

    def rows(self, left_out: IntArray) -> Array:
        """Return each split's rows of M, (n_splits, n_alphas, n_left_out, n_rows)."""
        rows = self._expand(np.take_along_axis(self.vectors, left_out[..., None], axis=1))
        splits, own = np.arange(len(left_out))[:, None], np.arange(left_out.shape[1])
        rows[splits, :, own, left_out] += self.identity
        return rows

    def _expand(self, coordinates: Array) -> Array:
        """Multiply (n_splits, n_vectors, rank) by each spectrum, and then by ``vectors.T``."""
        scaled = coordinates[:, None] * self.spectrum[:, :, None]
        flat = scaled.reshape(len(self.vectors), -1, scaled.shape[3]) @ self.vectors.mT
        return np.asarray(flat.reshape(*scaled.shape[:3], -1))


def _from_gram(X: Array, alphas: Array, has_intercept: bool) -> tuple[Array, Array, Array]:
    """Return the eigenvalues of X'X, and the vectors and spectrum of -H. The last is the mean's."""
    values, V = np.linalg.eigh(X.mT @ X)
    constant = np.full((*X.shape[:2], 1), has_intercept / np.sqrt(X.shape[1]))
    spectrum = np.pad(-1 / (values[:, None] + alphas), [(0, 0), (0, 0), (0, 1)], constant_values=-1)
    return values, np.concatenate([X @ V, constant], axis=2), spectrum


def _from_kernel(X: Array, alphas: Array, has_intercept: bool) -> tuple[Array, Array, Array]:
    """Return the eigenvalues of XX', and the vectors and spectrum of M."""
    kernel, n_rows = X @ X.mT, X.shape[1]
    if has_intercept:  # give the constant vector the largest eigenvalue, so as to drop it
        kernel += (2 * np.trace(kernel, axis1=1, axis2=2)[:, None, None] + 1) / n_rows
    values, vectors = (each[..., : n_rows - has_intercept] for each in np.linalg.eigh(kernel))
    return values, vectors, alphas / (values[:, None] + alphas)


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
        self._centred_y = self._y - ridge.fit_intercept * self._y.mean(axis=0)
        self._y_size = np.sqrt(np.mean(self._centred_y**2, axis=0))
        self._shared: _ResidualMaker | None = None
        if features.column_map is None:
            self._shared = features.once(_ResidualMaker, ALL_ROWS, *self._settings)

    def block_size(self, n_left_out: int) -> int:
        n_rows, n_columns = self._problem.features.shared.base.shape
        width = len(self._alphas) * (n_left_out + self._y.shape[1])
        return per_block(n_rows * (width + n_columns * (self._shared is None)))

    def answer(self, left_out: IntArray) -> list[Answer]:
        # Arrays have shape (n_splits, n_alphas, n_outputs or n_left_out, n_rows or n_left_out).
        problem, splits, S = self._problem, np.arange(len(left_out)), left_out[:, None, None]
        M = self._shared or _ResidualMaker(problem.features, left_out, *self._settings)
        residuals, M_S = M.times(self._centred_y.T), M.rows(left_out)
        M_SS = np.take_along_axis(M_S, S, axis=3)
        inverse = 1 / M_SS if left_out.shape[1] == 1 else np.linalg.pinv(M_SS, 0, hermitian=True)
        outer = np.take_along_axis(residuals, S, axis=3) @ inverse
        diagonal = M.diagonal - np.einsum("saln,saln->san", combine(inverse, M_S), M_S)
        diagonal[splits[:, None], :, left_out] = np.inf  # these rows have no inner residual
        inner = (residuals - combine(outer, M_S)) / diagonal[:, :, None]

        # M is known to `noise` times its largest entries, and a residual is divided by its own.
        size = 1 if M.identity else M.diagonal.max(axis=2)
        noise = M.noise * size * np.abs(inverse).sum(axis=3).max(axis=2)
        best, risk = self._choose(inner, noise * size / np.maximum(diagonal.min(axis=2), 0))
        chosen = outer[splits, best].mT
        errors = noise[splits, best, None, None] * (self._y_size + np.abs(chosen))
        answer = answer_from(problem, self._y[left_out] - chosen, errors)
        answer = replace(answer, risk=np.maximum(answer.risk, risk))
        return [self._with_choices(answer, best, left_out.shape[1])] * len(problem.estimators)

    def _choose(self, inner: Array, noise: Array) -> tuple[IntArray, Array]:
        """Return each split's best penalty, and the risk that a refit would choose another."""
        if self._is_absolute:
            losses = np.abs(inner).mean(axis=(2, 3))
        else:  # the root has the same minimum, and the units of the errors
            losses = np.sqrt(np.square(inner, out=inner).mean(axis=(2, 3)))
        of_mean = self._problem.features.mean_eps * np.abs(self._y).max()
        errors = noise * (self._y_size.max() + losses) + of_mean
        best = losses.argmin(axis=1, keepdims=True)
        margins = losses - np.take_along_axis(losses, best, axis=1)
        np.put_along_axis(margins, best, np.inf, axis=1)
        return best[:, 0], margin_risk(margins, errors + np.take_along_axis(errors, best, axis=1))

    def _with_choices(self, answer: Answer, best: IntArray, n_left_out: int) -> Answer:
        """For a search, add each split's best parameters and the number of fits that it saves."""
        if (grid := getattr(self._problem.estimator, "param_grid", None)) is None:
            return answer
        choices = [{"alpha": alpha} for alpha in grid["alpha"]]
        inner_fits = len(choices) * (len(self._y) - n_left_out)
        return replace(answer, chosen=[choices[at] for at in best], inner_fits=inner_fits)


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
        check_parameters(estimator, RIDGE)  # its refusal names the parameter
    return type(estimator) is Ridge


def _cost(size: Size) -> Cost:
    n, p, m = size.rows, size.columns, size.left_out
    rank, n_alphas = min(n, p), len(_as_ridge_cv(size.estimator).alphas)
    decompose = n * p * (8 * ELEMENT + 3 * rank * FLOP) + rank**2 * (1e-7 + 20 * rank * FLOP)
    refit = 2 * CALL + 2 * decompose + n_alphas * (CALL / 10 + n * rank * 2 * ELEMENT)
    if hasattr(size.estimator, "param_grid"):
        refit = n_alphas * n * (1.5 * CALL + n * p * 6 * ELEMENT)
    per_alpha = n * (m + size.outputs) * (5 * ELEMENT + 2 * rank * FLOP) + (m > 1) * m**2 * 2e-7
    split = n_alphas * per_alpha + (size.scaled or size.combined) * decompose
    return Cost(refit, CALL + decompose, split, audit=min(refit, 5 * CALL + 4 * decompose))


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
