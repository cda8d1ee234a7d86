"""Reads from an estimator's parameters which objective it minimises."""

from typing import Any, NamedTuple

from sklearn.svm import LinearSVC

from dcv.shortcuts.base import NoShortcut, OnDoubles

L1_L2_SOLVERS = ("auto", "newton-cd", "newton-cd-gram", "saga")
"""These take any mix of the L1 and L2 penalties. Only saga exists before scikit-learn 1.10."""


class Settings(NamedTuple):
    """Describes the objective: the sum of the rows' losses + l1 |θ| + l2 ‖θ‖² / 2."""

    l1: float
    l2: float
    is_hinge: bool
    """Whether the loss is the squared hinge, and not the log loss."""
    constant: float
    """The intercept is the coefficient of a column with this value."""
    has_free_intercept: bool
    """Whether there is an intercept without a penalty. liblinear penalises its intercept."""

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        is_hinge = type(estimator) is LinearSVC
        is_liblinear = is_hinge or estimator.solver == "liblinear"
        penalty = getattr(estimator, "penalty", "deprecated")
        ratio = {"l1": 1, "l2": 0, None: 0}.get(penalty, getattr(estimator, "l1_ratio", 0) or 0)
        # From scikit-learn 1.10, alpha takes the place of C.
        strength = estimator.alpha if estimator.C == "deprecated" else 1 / estimator.C
        strength *= penalty is not None
        if is_liblinear:
            can_solve = ratio in (0, 1) and strength > 0
        else:
            can_solve = not ratio or estimator.solver in L1_L2_SOLVERS
        if not can_solve or (penalty == "elasticnet" and estimator.solver != "saga"):
            raise NoShortcut("the solver does not take this penalty")
        is_scaled = is_liblinear and estimator.intercept_scaling != "deprecated"
        constant = estimator.fit_intercept * (estimator.intercept_scaling if is_scaled else 1)
        is_free = estimator.fit_intercept and not is_liblinear
        return cls(strength * ratio, strength * (1 - ratio), is_hinge, constant, is_free)


def converged(estimator: Any) -> Any:
    """Return an estimator that minimises the same objective, as closely as scikit-learn can."""
    settings = Settings.of(estimator)
    if settings.is_hinge:
        return estimator.set_params(dual=False, tol=1e-10, max_iter=1000)
    if settings.l1:
        max_iter = 1000 if estimator.solver == "liblinear" else 10_000
        return estimator.set_params(tol=1e-8, max_iter=max_iter)
    estimator.set_params(solver="newton-cholesky", tol=1e-13, max_iter=1000)
    if settings.has_free_intercept or not settings.constant:
        return estimator
    # A constant column gives the intercept the penalty that it has under liblinear.
    return OnDoubles(estimator.set_params(fit_intercept=False), settings.constant)


def tolerance(estimator: Any) -> float:
    """Return the relative error within which the ``converged`` estimator finds the optimum."""
    settings = Settings.of(estimator)
    return 1e-4 if settings.l1 or settings.is_hinge else 1e-6
