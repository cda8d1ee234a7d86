"""The dummy models, for the strategies that leave nothing to chance.

A split needs only the class totals, the mean or a quantile of y without its left-out rows: see
equation (12.1) of docs/internals/mathematics.md.
"""

from abc import ABC, abstractmethod

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    TOLERANCE,
    Answer,
    Cost,
    Family,
    NoShortcut,
    Problem,
    Size,
    Variation,
    free,
    number_risk,
    one_of,
    winners,
)
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.moments import EPS, Moments
from dcv.shortcuts.linalg.order_statistics import Ranks


class _Dummy(ABC):
    """Each split has one response, the same for all its rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._strategy = problem, problem.estimator.strategy

    def block_size(self, n_left_out: int) -> int:
        problem = self._problem
        width = problem.n_classes if problem.classifies else problem.numbers.shape[1]
        return per_block(n_left_out * width)

    def answer(self, left_out: IntArray) -> list[Answer]:
        one, n_rows = self._answer_one_row(left_out), left_out.shape[1]
        responses = {name: np.repeat(row, n_rows, axis=1) for name, row in one.responses.items()}
        return [Answer(responses, one.risk)] * len(self._problem.estimators)

    @abstractmethod
    def _answer_one_row(self, left_out: IntArray) -> Answer:
        """Return responses of shape (n_splits, 1, ...)."""


class _Classifier(_Dummy):
    def _answer_one_row(self, left_out: IntArray) -> Answer:
        problem = self._problem
        totals = (problem.class_totals - problem.class_totals_of(left_out))[:, None]
        classes, risk = problem.target.classes, np.zeros(len(left_out))
        if self._strategy == "constant":
            code = classes.tolist().index(np.asarray(problem.estimator.constant).item())
            labels = np.full((len(left_out), 1), classes[code])
        elif problem.features.weights is None:  # counts are exact, and the first class wins a tie
            labels = classes[totals.argmax(axis=2)]
        else:
            eps = np.finfo(np.float32).eps  # a refit adds them up in the precision of X
            labels, risk = winners(problem, totals, np.asarray(eps * problem.class_totals.sum()))
        proba = totals if self._strategy == "prior" else labels[..., None] == classes
        proba = proba / proba.sum(axis=2, keepdims=True)
        return Answer({"predict": labels, "predict_proba": proba}, risk)


class _Regressor(_Dummy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        y, weights = problem.numbers, problem.features.weights
        if problem.target.values.dtype.kind == "b":
            raise NoShortcut("y is boolean")
        if self._strategy == "mean":
            self._moments = Moments(y, weights)
        elif self._strategy != "constant":
            if weights is not None:
                raise NoShortcut("weighted quantiles are not covered")
            self._ranks = Ranks(y)

    def _answer_one_row(self, left_out: IntArray) -> Answer:
        problem, errors = self._problem, np.zeros(1)
        if self._strategy == "constant":
            shape = len(left_out), problem.numbers.shape[1]
            values = np.broadcast_to(np.ravel(problem.estimator.constant), shape)
        elif self._strategy == "mean":
            moments = self._moments
            values = moments.mean + moments.without(left_out)[0]
            # Deviations are rounded to eps times the standard deviation. That shows only where the
            # mean is far smaller.
            errors = 4 * EPS * np.sqrt(moments.squares / moments.total)
        else:
            values = self._quantile(left_out)
        is_single = problem.target.values.dtype == np.float32 and problem.features.weights is None
        if is_single and self._strategy != "constant":
            values = values.astype(np.float32)
        risk = number_risk(problem, values[:, None], errors, TOLERANCE)
        return Answer({"predict": problem.shaped(values[:, None], keeps_column=False)}, risk)

    def _quantile(self, left_out: IntArray) -> Array:
        quantile = 0.5 if self._strategy == "median" else self._problem.estimator.quantile
        [(low, high, share)] = self._ranks.around(left_out, quantile)
        return np.asarray(low + share * (high - low))


def _solver(problem: Problem) -> _Dummy:
    return _Classifier(problem) if problem.classifies else _Regressor(problem)


def _cost(size: Size) -> Cost:
    refit = CALL / 2 + size.rows * (size.columns + 10) * ELEMENT
    return Cost(refit, size.rows * 50 * ELEMENT, size.left_out * size.outputs * 30 * ELEMENT)


FAMILY = Family(
    "downdated target statistics",
    {
        DummyClassifier: {
            "strategy": one_of("prior", "most_frequent", "constant"),
            **free("constant random_state"),
        },
        DummyRegressor: {
            "strategy": one_of("mean", "median", "quantile", "constant"),
            **free("constant quantile"),
        },
    },
    _solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    reads_features=False,
)
