"""Least squares, plain or with a ridge penalty, for regression and classification."""

from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Sums, Variation
from dcv.shortcuts.base.parameters import ParamSpec, at_least, class_weights, flag, free, one_of
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.models.linear.direct import Direct
from dcv.shortcuts.models.linear.path import PATHS as PATHS
from dcv.shortcuts.models.linear.solver import LeastSquares


def _solver(problem: Problem) -> Direct | LeastSquares:
    features = problem.features
    # Without an intercept each split's shift counts, and only centring has a closed form.
    is_shifted = (
        features.column_map and features.centring is None and not problem.estimator.fit_intercept
    )
    return Direct(problem) if features.is_combined or is_shifted else LeastSquares(problem)


def _cost(size: Size) -> Cost:
    n, p, m = size.rows, size.columns, size.left_out
    rank = min(n, p)
    passes = 16 if size.scaled else 6
    refit = CALL + (n - m) * p * (passes * ELEMENT + rank * FLOP) + rank**3 * FLOP
    setup = CALL + n * p * (6 * ELEMENT + (1 if n > p else 30) * rank * FLOP) + 60 * rank**3 * FLOP
    if size.combined:
        solve = p**2 * (8 * ELEMENT + (6 if hasattr(size.estimator, "alpha") else 60) * p * FLOP)
        return Cost(refit, setup, size.models * (solve + m * p**2 * 6 * FLOP + 2e-6))
    side = min(m, rank)
    each = m * rank * (ELEMENT + 2 * side * FLOP) + (m > 1) * (side**2 * 1e-7 + 20 * side**3 * FLOP)
    if size.scaled:
        each += 8 * size.outputs * p * (8 * ELEMENT + 4 * rank * FLOP)
    return Cost(refit, setup, m * p * (3 * ELEMENT + 2 * rank * FLOP) + size.models * each)


_COMMON: ParamSpec = {"fit_intercept": flag, "copy_X": flag, "positive": one_of(False)}
RIDGE: ParamSpec = {
    **_COMMON,
    "alpha": at_least(0),
    "solver": one_of("auto", "cholesky", "svd"),  # the others iterate, and stop short
    **free("max_iter tol random_state"),
}

FAMILY = Family(
    "downdated least squares",
    {
        LinearRegression: {**_COMMON, "tol": at_least(0), **free("n_jobs")},
        Ridge: RIDGE,
        RidgeClassifier: {**RIDGE, "class_weight": class_weights},
    },
    _solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    sparse_level="solver",  # scikit-learn iterates there
    predicts_new=True,
    ignores_empty_columns=True,
    varies="alpha",
    sums=Sums(),
)
