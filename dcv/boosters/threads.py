"""Keeps a booster within the threads of its slot."""

from contextvars import ContextVar
from typing import Any

from dcv.core.parts import is_from

thread_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)
"""This is how many threads a fit may use, or None where it has the machine to itself."""

# For these libraries, no seed already means one fixed seed, and no thread count means every core.
# Each has its names for the thread count, the usual one first.
_THREAD_PARAMETERS = {
    "lightgbm": ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads"),
    "xgboost": ("n_jobs", "nthread"),
    "catboost": ("thread_count",),
}
LIBRARIES = tuple(_THREAD_PARAMETERS)


def open_thread_counts(part: Any) -> dict[str, Any]:
    """Return a booster's thread parameters, with their values, that would take every core."""
    for library, names in _THREAD_PARAMETERS.items():
        if is_from(part, (library,)) and hasattr(part, "get_params"):
            params = part.get_params(deep=False)
            own = {name: params[name] for name in names if name in params}
            if library == "catboost":  # it lists only the parameters that were set
                own.setdefault("thread_count", None)
            if all(int(count or 0) <= 0 for count in own.values()):
                return own
            return {
                name: count for name, count in own.items() if count is not None and int(count) <= 0
            }
    return {}
