"""The side of a search that answers as its best estimator does."""

import copy
from collections.abc import Callable
from typing import Any

from sklearn.pipeline import FeatureUnion
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted


def check_refits(search: Any, wanted: str) -> None:
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} instance was initialized with `refit=False`. {wanted} "
            "is available only after refitting on the best parameters, which are in `best_params_`."
        )


def _best_has(name: str) -> Callable[[Any], bool]:
    """Raises AttributeError with the reason, which ``available_if`` shows as the cause."""

    def check(search: Any) -> bool:
        check_refits(search, name)
        getattr(getattr(search, "best_estimator_", search.estimator), name)
        return True

    return check


def _delegated(name: str) -> Any:
    def method(self: Any, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"Call ``{name}`` of ``best_estimator_``."
    return available_if(_best_has(name))(method)


class ActsAsBestEstimator:
    estimator: Any
    best_estimator_: Any

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")
    score_samples = _delegated("score_samples")
    transform = _delegated("transform")
    inverse_transform = _delegated("inverse_transform")

    @property
    def classes_(self) -> Any:
        """The labels that ``best_estimator_`` was fitted on."""
        check_refits(self, "classes_")
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> Any:
        """The number of features that ``best_estimator_`` was fitted on."""
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that ``best_estimator_`` was fitted on."""
        return self.best_estimator_.feature_names_in_

    def _sk_visual_block_(self) -> Any:
        """In a notebook, draw the best estimator once there is one."""
        role = "best_estimator_" if hasattr(self, "best_estimator_") else "estimator"
        shown = getattr(self, role)
        return FeatureUnion([(f"{role}: {type(shown).__name__}", shown)])._sk_visual_block_()

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)  # type: ignore[misc]
        for name in ("estimator_type", "classifier_tags", "regressor_tags"):
            setattr(tags, name, copy.deepcopy(getattr(inner, name)))
        tags.input_tags.pairwise = inner.input_tags.pairwise
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.target_tags.multi_output = inner.target_tags.multi_output
        return tags
