"""The path of logistic regression over its penalty, for the level "solver".

Newton's method goes from the strongest penalty to the weakest, each time from the last optimum.
Candidates with one objective share its optimum, whatever their ``solver``, ``tol`` or ``max_iter``.

scikit-learn's solvers may take a hundred fits' time to converge on real rows, or never do. So the
audit has two parts. On a small, well-behaved table each solver converges, and must reach the
optimum found here. On the split itself, a real fit must not reach a lower objective.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from dcv.core.arrays import Array
from dcv.core.parts import own_params
from dcv.fitting.warning_log import WarningLog, catching, current_filters
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Grid,
    NoShortcut,
    Path,
    PathSolver,
    Responses,
    checked_numbers,
    checked_weights,
    is_single,
)
from dcv.shortcuts.models.logistic.newton import Newton
from dcv.shortcuts.models.logistic.objective import COVERED, MAX_COEFFICIENTS, Objective, Settings

_PRECISION = 1e-6
_TRIAL_TOLERANCE = 1e-3
_KNOWN = own_params(LogisticRegression())  # the penalty's spelling depends on the version
_KIND = tuple(name for name in ("l1_ratio", "penalty", "solver") if name in _KNOWN)
_PARAMETERS = (*(name for name in ("C", "alpha") if name in _KNOWN), *_KIND, "tol", "max_iter")


class _Optima(PathSolver):
    """Each optimum has shape (1 or n_classes, n_columns + 1), with the intercept last."""

    checks_rows = True

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        try:
            settings = Settings.of(estimator)
        except NoShortcut:
            return False
        if np.ndim(y) != 1 or (estimator.solver == "liblinear" and len(np.unique(y)) > 2):
            return False
        return settings.l1 + settings.l2 > 0  # without a penalty, the optimum need not exist

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        self._X, self._is_single = checked_numbers(grid.X), is_single(grid.X)
        try:
            check_classification_targets(grid.y)
        except (TypeError, ValueError):
            raise NoShortcut("y is not a set of labels") from None
        self._classes, self._codes = np.unique(grid.y, return_inverse=True)
        self._weights = self._row_weights()
        self._models = [copy(grid.estimator) for _ in grid.candidates]
        for model, setting in zip(self._models, grid.candidates, strict=True):
            vars(model).update(zip(_PARAMETERS, setting, strict=True))
        self._settings = [Settings.of(model) for model in self._models]
        self._optima: dict[int, Array] = {}

    def _row_weights(self) -> Array:
        given, by_class = checked_weights(self.grid.sample_weight), self.grid.estimator.class_weight
        weights = np.ones(len(self._codes)) if given is None else given
        if len(self._classes) < 2 or not np.bincount(self._codes, weights).all():
            raise NoShortcut("a class has no weight in training")
        if by_class is None:
            return weights
        # scikit-learn 1.6 balances the numbers of rows, and not their weights.
        takes_weights = "sample_weight" in signature(compute_class_weight).parameters
        options = {"sample_weight": given} if takes_weights else {}
        try:
            factors = compute_class_weight(
                by_class, classes=self._classes, y=self.grid.y, **options
            )
        except (TypeError, ValueError):
            factors = np.zeros(1)
        if not np.all((factors > 0) & (factors < np.inf)):
            raise NoShortcut("the class weights are not all above 0")
        return np.asarray(weights * factors[self._codes])

    def answers(self, requests: Any) -> Iterator[tuple[int, list[Responses]]]:
        rows = [(checked_numbers(X), methods) for X, methods in requests]
        if not (wanted := [at for at in range(len(self._models)) if self._pays(at)]):
            raise NoShortcut("Newton's method would be no quicker for so many coefficients")
        self._solve(wanted)
        for at in self._optima:
            yield at, [self._responses(at, X, methods) for X, methods in rows]

    def _pays(self, at: int) -> bool:
        """Tell whether a candidate is quicker by Newton's method than by its own solver."""
        (n, p), n_classes, solver = self._X.shape, len(self._classes), self._models[at].solver
        outputs, has_l1 = n_classes if n_classes > 2 else 1, self._settings[at].l1 > 0
        size = outputs * (1 + (p if has_l1 else min(n, p)))
        newton = (3 if has_l1 else 2) * size**2 * ((n + 3 * size) * FLOP + 20 * ELEMENT)
        cells = self.grid.X.nnz if sparse.issparse(self.grid.X) else n * p
        passes = {"sag": 1200, "saga": 1200, "liblinear": 65}.get(solver, 45)
        refit = 4 * CALL + passes * (cells / 2 + (cells / 8 + 20 * n) * outputs) * ELEMENT
        return bool(size <= MAX_COEFFICIENTS and newton < refit)

    def _solve(self, wanted: list[int]) -> None:
        """Find the optima of these candidates. One that does not converge is left out."""
        lines: dict[tuple[Any, ...], dict[Settings, list[int]]] = {}
        for at in wanted:
            own = self._settings[at]
            line = own.l1 > 0, round(own.l1 / (own.l1 + own.l2), 6), own.constant
            lines.setdefault(line, {}).setdefault(own, []).append(at)
        with np.errstate(all="ignore"):
            for members in lines.values():
                for settings, optimum in self._along(sorted(members, reverse=True)):
                    self._optima |= dict.fromkeys(members[settings], optimum)

    def _along(self, line: list[Settings]) -> Iterator[tuple[Settings, Array]]:
        """Yield the optimum of each objective. They have one mix of L1 and L2, and one constant."""
        first, (n_rows, n_columns) = line[0], self._X.shape
        mean = self._X.mean(axis=0, dtype=np.float64) * all(
            each.has_free_intercept for each in line
        )
        # Under an L2 penalty, the coefficients are a combination of the rows.
        is_reduced = n_columns > n_rows and not first.l1
        basis = np.linalg.qr((self._X - mean).T)[0] if is_reduced else None
        X = np.full((n_rows, 1 + (n_rows if is_reduced else n_columns)), float(first.constant))
        X[:, :-1] = self._X - mean if basis is None else (self._X - mean) @ basis
        objective = Objective(X, self._codes, self._weights, False, by_class=first.l1 > 0)
        newton = Newton(objective, _PRECISION)
        for settings in line:
            try:
                found = newton.minimise(*settings.by_column(X.shape[1]))
            except NoShortcut:
                newton = Newton(objective, _PRECISION)
                continue
            found = objective.contrasts @ found if len(found) > 1 else found
            coefs = found[:, :-1] if basis is None else found[:, :-1] @ basis.T
            intercepts = found[:, -1] * first.constant - coefs @ mean
            intercepts -= intercepts.mean() * (len(found) > 1)  # scikit-learn's add up to 0
            yield settings, np.column_stack([coefs, intercepts])

    def _responses(self, at: int, X: Array, methods: list[str]) -> Responses:
        scores = X @ self._optima[at][:, :-1].T + self._optima[at][:, -1]
        if self._is_single and self._models[at].solver != "liblinear":
            scores = scores.astype(np.float32)
        if is_binary := scores.shape[1] == 1:
            scores = scores[:, 0]
        codes = (scores > 0).astype(np.intp) if is_binary else scores.argmax(axis=1)
        responses = {"predict": self._classes[codes], "decision_function": scores}
        if "predict_proba" in methods and is_binary:
            second = expit(scores)
            responses["predict_proba"] = np.column_stack([1 - second, second])
        elif "predict_proba" in methods:
            responses["predict_proba"] = softmax(scores, axis=1)
        return responses

    def cost(self, at: int) -> float:
        return -(self._settings[at].l1 + self._settings[at].l2)

    def audit(self, at: int) -> str | None:
        kinds = {
            tuple(getattr(self._models[at], name) for name in _KIND): at for at in self._optima
        }
        with catching(current_filters()) as log:
            trials = map(self._trial, kinds.values())
            found = self._beaten(at) or next(filter(None, trials), None)
        # These are not fits that the user asked for. Their other warnings are of the parameters.
        others = WarningLog()
        others.add(replace(w, count=1) for w in log if w.category is not ConvergenceWarning)
        others.repeat()
        return found

    def _beaten(self, at: int) -> str | None:
        """Say so if a real fit on this split has a lower objective than the optimum."""
        model, settings = self.grid.fit(at).estimator, self._settings[at]
        objective = Objective(self._X, self._codes, self._weights, False, by_class=True)
        l1, l2 = settings.by_column(self._X.shape[1] + 1)

        def value(found: Array) -> float:
            loss, _ = objective.loss_and_gradient(found[:, :-1] @ self._X.T + found[:, -1:])
            own = np.column_stack([found[:, :-1], found[:, -1] / (settings.constant or 1)])
            return loss + float((l1 * np.abs(own) + l2 * own**2 / 2).sum())

        real = np.column_stack([model.coef_, np.broadcast_to(model.intercept_, len(model.coef_))])
        is_lower = value(real.astype(np.float64)) < value(self._optima[at]) * (1 - 1e-7)
        return "a refit reaches a lower objective" if is_lower else None

    def _trial(self, at: int) -> str | None:
        """Compare with a converged fit by this candidate's solver, on a table that suits any."""
        random, n_classes = np.random.default_rng(0), len(self._classes)
        codes = np.repeat(np.arange(n_classes), 25 + 10 * (np.arange(n_classes) % 2))
        X = random.normal(size=(len(codes), 4)) + random.normal(size=(n_classes, 4))[codes] / 2
        y, model = self._classes[codes], self.grid.fresh(at)
        weights = (
            None if self.grid.sample_weight is None else 0.5 + codes % 2 / 4 + (X[:, 0] > 0) / 4
        )
        strength = {"alpha": 2.0} if model.C == "deprecated" else {"C": 0.5}
        model.set_params(**strength, tol=1e-7, max_iter=2000, verbose=0, random_state=0)
        setting = tuple(getattr(model, name) for name in _PARAMETERS)
        small = replace(self.grid, candidates=[setting], X=X, y=y, sample_weight=weights)
        trial = _Optima(small)
        trial._solve([0])
        real = model.fit(X, y, sample_weight=weights).predict_proba(X)
        gap = np.abs(trial._responses(0, X, ["predict_proba"])["predict_proba"] - real).max()
        if gap <= _TRIAL_TOLERANCE:
            return None
        if np.max(model.n_iter_) >= model.max_iter:
            raise NoShortcut("no refit converges, so none can check it")
        return f"predict_proba is {gap:.2g} from that of {model.solver!r} on a small table"


PATHS = [Path(_PARAMETERS, {LogisticRegression: COVERED}, _Optima, level="solver")]
