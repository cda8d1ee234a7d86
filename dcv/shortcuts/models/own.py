"""Takes the shortcut that an estimator brings along, as its method ``__dcv_shortcut__``.

A method travels to the workers with its class, which an entry in a registry would not. It takes
X and y, and returns None or a function from the left-out rows, shape (n_splits, n_left_out), to a
dict of responses whose shapes begin the same.
"""

import numpy as np
from sklearn.base import clone

from dcv.core.arrays import IntArray
from dcv.core.rows import own_copy
from dcv.shortcuts.base import CALL, ELEMENT, Answer, Cost, Family, NoShortcut, Problem, Size, worst
from dcv.shortcuts.linalg.blocks import per_block

METHOD = "__dcv_shortcut__"


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        if features.weights is not None:
            raise NoShortcut("sample weights for an estimator's own shortcut are not covered")
        prepare = getattr(clone(problem.estimator), METHOD)
        self._respond = prepare(own_copy(features.matrix), own_copy(problem.target.y))
        if self._respond is None:
            raise NoShortcut(f"its {METHOD} returned None for these parameters or rows")

    def block_size(self, n_left_out: int) -> int:
        return per_block(n_left_out * np.shape(self._problem.features.matrix)[1])

    def answer(self, left_out: IntArray) -> list[Answer]:
        given = self._respond(left_out.copy())
        responses = {name: np.array(rows) for name, rows in given.items()}
        risk = np.zeros(len(left_out))  # its errors are unknown, so only the audit checks them
        for name, rows in responses.items():
            if rows.shape[:2] != left_out.shape:
                raise ValueError(
                    f"{name} has shape {rows.shape}; it must begin with {left_out.shape}."
                )
            if rows.dtype.kind == "f":
                risk += worst(~np.isfinite(rows))
        return [Answer(responses, risk)] * len(self._problem.estimators)


def _cost(size: Size) -> Cost:
    """Nothing is known of either cost, so the shortcut is trusted to pay."""
    refit = CALL + size.rows * size.columns * 20 * ELEMENT
    return Cost(refit, refit / 2, refit / 100)


FAMILY = Family(
    "the estimator's own shortcut", {}, _Solver, _cost, sparse_level="exact", balances=True
)
