"""Refuses the tables and the estimators with which a selector cannot work."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.utils.validation import validate_data

from dcv.core.model import Model
from dcv.core.parts import own_params, walk

# The parameters by which scikit-learn and the boosters single out columns.
_OF_COLUMNS = (
    "cat_features",
    "categorical_feature",
    "categorical_features",
    "interaction_constraints",
    "interaction_cst",
    "monotone_constraints",
    "monotonic_cst",
)
_FOR_ANY_COLUMNS = "auto", "from_dtype", "no_interactions", "pairwise", "()"


def validated(selector: Any, *data: Any, **checks: Any) -> Any:
    """Return ``validate_data`` of X, or of X and y, and give a remedy if X has text."""
    try:
        return validate_data(selector, *data, accept_sparse="csr", ensure_min_features=2, **checks)
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(
            f"{type(selector).__name__} takes only numbers, and {error}. Encode the text first, as "
            'in make_pipeline(encoder, selector, model). dcv.importance with method="drop" '
            "measures columns before they are encoded."
        ) from error


def check_takes_any_columns(model: Model) -> None:
    """Refuse a model that singles out columns: on a subset it would silently get other ones."""
    model.check_has_features()
    if culprit := next(_pickers(model), None):
        raise ValueError(
            f"The selector's estimator picks columns through {culprit}, but a subset has no names "
            "and its positions shift. Encode and scale before the selector, as in "
            "make_pipeline(encoder, selector, model), and give it an estimator that treats all "
            "columns alike."
        )


def _pickers(model: Model) -> Iterator[str]:
    yield from _naming_columns({**model.params.fixed, **model.params.per_row})
    for _, part in walk(model.estimator):
        if isinstance(part, ColumnTransformer):
            if not all(callable(columns) for _, _, columns in part.transformers):
                yield "a ColumnTransformer"
        elif hasattr(part, "get_params"):
            yield from _naming_columns(own_params(part))


def _naming_columns(params: Mapping[str, Any]) -> Iterator[str]:
    for name, value in params.items():
        is_general = isinstance(value, str) and value in _FOR_ANY_COLUMNS
        is_given = isinstance(value, Sized) and len(value) > 0 and not is_general
        if is_given and name.rpartition("__")[2] in _OF_COLUMNS:
            yield name
