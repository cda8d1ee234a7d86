"""Forests: with one seed, a smaller forest is the first trees of a larger one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.utils import check_array

from dcv.shortcuts.base.family import Path, PathSolver, Responses
from dcv.shortcuts.base.parameters import count, free, one_of, unset


class Trees(PathSolver):
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        forest, wanted = self.largest.estimator, set(self.values)
        classes = getattr(forest, "classes_", None)
        X = check_array(X, dtype=np.float32, accept_sparse="csr", ensure_all_finite=False)
        # Added in the forest's own order, the sums have its very bits, so tied votes fall alike.
        total: Any = 0.0
        for size, tree in enumerate(forest.estimators_, start=1):
            total += (tree.predict if classes is None else tree.predict_proba)(X, check_input=False)
            if size not in wanted:
                continue
            mean = total / size
            if classes is None:
                yield {"predict": mean}
            else:
                yield {"predict": classes[mean.argmax(axis=1)], "predict_proba": mean}


_COVERED = {
    "n_estimators": count,
    "categorical_features": unset,
    "oob_score": one_of(False),
    "verbose": one_of(0),
    **free("""bootstrap ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes
        max_samples min_impurity_decrease min_samples_leaf min_samples_split
        min_weight_fraction_leaf monotonic_cst n_jobs random_state warm_start"""),
}
PATHS = [
    Path(
        "n_estimators",
        dict.fromkeys(
            [
                ExtraTreesClassifier,
                ExtraTreesRegressor,
                RandomForestClassifier,
                RandomForestRegressor,
            ],
            _COVERED,
        ),
        Trees,
    )
]
