"""The path of forests over ``n_estimators``.

With one seed, a smaller forest consists of the first trees of a larger one, so its responses are
running means over the trees of one fit.
"""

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

from dcv.shortcuts.base import (
    FromLargest,
    Path,
    Responses,
    count,
    free,
    one_of,
    unset,
)


class Trees(FromLargest):
    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        forest, wanted = self.largest.estimator, set(self.values)
        classes = getattr(forest, "classes_", None)
        X = check_array(X, dtype=np.float32, accept_sparse="csr", ensure_all_finite=False)
        # Adding in the forest's own order rounds as it does, so that tied votes fall alike.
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
        ("n_estimators",),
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
