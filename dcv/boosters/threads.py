"""Keeps a booster within the threads of its slot."""

from contextvars import ContextVar
from typing import Any

from dcv.core.parts import is_from

thread_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)
"""The number of threads that a fit may use, or None where it has the machine to itself."""

# Each library's names for the thread count. Left unset, or at most 0, it means every core.
_THREAD_PARAMETERS = {
    "lightgbm": ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads"),
    "xgboost": ("n_jobs", "nthread"),
    "catboost": ("thread_count",),
}
LIBRARIES = tuple(_THREAD_PARAMETERS)


def open_thread_counts(part: Any) -> dict[str, Any]:
    """Return a booster's thread parameters, with their values, that would take every core."""
    library = next((name for name in LIBRARIES if is_from(part, (name,))), None)
    if library is None or not hasattr(part, "get_params"):
        return {}
    params = part.get_params(deep=False)
    counts = {name: params[name] for name in _THREAD_PARAMETERS[library] if name in params}
    if library == "catboost":  # it lists only the parameters that were set
        counts.setdefault("thread_count", None)
    if all(int(count or 0) <= 0 for count in counts.values()):
        return counts
    # The user has set a count under one name, so the unset names stay unset.
    return {name: count for name, count in counts.items() if count is not None and int(count) <= 0}


def restore_thread_counts(fitted: Any, counts: dict[str, Any]) -> None:
    """Give a fitted booster back what ``open_thread_counts`` returned."""
    if is_from(fitted, ("catboost",)):  # it refuses set_params once it is fitted
        fitted._init_params.pop("thread_count", None)
    else:
        fitted.set_params(**counts)
