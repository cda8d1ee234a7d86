"""The path over ``max_iter``: a fit that converged is that of every limit which it stayed under."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import LinearSVC

from dcv.shortcuts.base import FromLargest, Path, Responses, count, free, one_of


class Converged(FromLargest):
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        model = self.largest.estimator
        responses = {method: getattr(model, method)(X) for method in methods}
        for limit in self.values:
            yield responses if limit > np.max(model.n_iter_) else {}


_COMMON = {"max_iter": count, "verbose": one_of(0), **free("random_state tol warm_start")}
_LINEAR = {
    **_COMMON,
    # Its n_iter_ leaves out the steps of the solver that "newton-cholesky" may fall back on.
    "solver": one_of("lbfgs", "liblinear", "newton-cg", "sag", "saga"),
    **free("""alpha C class_weight dual fit_intercept intercept_scaling l1_ratio loss multi_class
        n_jobs penalty"""),
}
_NETWORK = {
    **_COMMON,
    **free("""activation alpha batch_size beta_1 beta_2 early_stopping epsilon hidden_layer_sizes
        learning_rate learning_rate_init loss max_fun momentum n_iter_no_change nesterovs_momentum
        power_t shuffle solver validation_fraction"""),
}
PATHS = [
    Path(
        ("max_iter",),
        {
            **dict.fromkeys([LinearSVC, LogisticRegression], _LINEAR),
            **dict.fromkeys([MLPClassifier, MLPRegressor], _NETWORK),
        },
        Converged,
    )
]
