"""Reads from a fitted model how much each column matters, by the rules of scikit-learn's RFE."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sklearn.pipeline import Pipeline

from dcv.boosters.early_stopping import EarlyStopping
from dcv.boosters.labels import EncodedLabels
from dcv.core.arrays import Array
from dcv.core.rows import dense


@dataclass(frozen=True)
class SquaredImportances:
    """The ``extract`` of an elimination. ``getter`` is the selector's ``importance_getter``."""

    getter: str | Callable[[Any], Any]

    def __call__(self, fitted: Any, X: Any, y: Any) -> dict[str, Array]:
        """Return "importances", shape (n_columns,): the squares, summed over any outputs."""
        squares = (
            dense(self._read(fitted.estimator if isinstance(fitted, EncodedLabels) else fitted))
            ** 2
        )
        squares = squares if squares.ndim == 1 else squares.sum(axis=0).ravel()
        if len(squares) != X.shape[1]:
            raise ValueError(
                f"importance_getter gave {len(squares)} values for {X.shape[1]} columns. If a step "
                "of the estimator adds or removes columns, put that step before the selector."
            )
        return {"importances": squares}

    def reads_coefficients(self, estimator: Any) -> bool:
        """Tell whether it would read the ``coef_`` of this linear model, or of its last step."""
        if not isinstance(estimator, Pipeline):
            return self.getter in ("auto", "coef_")
        return self.getter == f"named_steps.{estimator.steps[-1][0]}.coef_"

    def _read(self, fitted: Any) -> Any:
        if callable(self.getter):
            return self.getter(fitted)
        if self.getter != "auto":
            return attrgetter(self.getter)(fitted)
        fitted = fitted.estimator_ if isinstance(fitted, EarlyStopping) else fitted
        for name in "coef_", "feature_importances_":
            if (found := getattr(fitted, name, None)) is not None:  # a forest computes them
                return found
        raise ValueError(
            f"when `importance_getter=='auto'`, the underlying estimator {type(fitted).__name__} "
            "should have `coef_` or `feature_importances_` attribute. For a pipeline, name the "
            "attribute, as in importance_getter='named_steps.ridge.coef_'."
        )
