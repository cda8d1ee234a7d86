"""Gradient boosting: a shorter run is the first stages of a longer one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from dcv.shortcuts.family import Path, PathSolver, Responses
from dcv.shortcuts.parameters import count, free, one_of, unset


class Stages(PathSolver):
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        model, wanted = self.largest.estimator, set(self.values)
        methods = [method for method in methods if hasattr(model, f"staged_{method}")]
        stages = {method: getattr(model, f"staged_{method}")(X) for method in methods}
        for size in range(1, self.values[-1] + 1):
            responses = {method: next(stages[method]) for method in methods}
            if size in wanted:
                yield {method: self._shaped(r, method) for method, r in responses.items()}

    def _shaped(self, response: Any, method: str) -> Any:
        """Staged responses keep an axis of length one, and may drop that of a single row."""
        if method == "predict":
            # A single label comes as a scalar, which has lost the type of the array of classes.
            dtype = getattr(self.largest.estimator, "classes_", response).dtype
            return np.array(response, dtype, ndmin=1)
        return response[:, 0] if response.shape[1] == 1 else response


_COVERED = {
    "n_estimators": count,
    "init": one_of(None, "zero"),
    "n_iter_no_change": unset,
    "verbose": one_of(0),
    **free("""alpha ccp_alpha criterion learning_rate loss max_depth max_features max_leaf_nodes
        min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf
        random_state subsample tol validation_fraction warm_start"""),
}
PATH = Path(
    "n_estimators",
    dict.fromkeys([GradientBoostingClassifier, GradientBoostingRegressor], _COVERED),
    Stages,
)
