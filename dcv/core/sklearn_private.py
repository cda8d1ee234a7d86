"""Every use of a private name of scikit-learn.

Any release may change these names. So no other module uses one, and each function here has a test
that fails if its name changes.
"""

from typing import Any, NamedTuple

from sklearn.utils import _safe_indexing


def safe_indexing(data: Any, key: Any, axis: int = 0) -> Any:
    """Select rows or columns from any container that scikit-learn accepts."""
    return _safe_indexing(data, key, axis=axis)


class ScorerParts(NamedTuple):
    """The arguments of the ``make_scorer`` call that made a scorer."""

    function: Any
    kwargs: dict[str, Any]
    greater_is_better: bool
    response_method: Any


def scorer_parts(scorer: Any) -> ScorerParts:
    """Take a scorer apart. For one that ``make_scorer`` did not make, ``function`` is None."""
    return ScorerParts(
        getattr(scorer, "_score_func", None),
        getattr(scorer, "_kwargs", {}),
        getattr(scorer, "_sign", 1) > 0,
        getattr(scorer, "_response_method", None),
    )


def transform_output_of(transformer: Any) -> Any:
    """Return what was passed as ``set_output(transform=...)``, or None."""
    return getattr(transformer, "_sklearn_output_config", {}).get("transform")


def callbacks_of(estimator: Any) -> Any:
    """Return what was passed to ``set_callbacks``, or an empty tuple."""
    return getattr(estimator, "_skl_callbacks", ())


def root_callback_context(estimator: Any, max_subtasks: int) -> Any:
    """Set up an estimator's callbacks for a fit, and return the context of that fit."""
    return estimator._init_callback_context(max_subtasks=max_subtasks)
