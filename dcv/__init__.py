"""Parallel and distributed cross-validation and stacking for scikit-learn, on Dask.

Start with ``evaluate``. The names in ``__all__`` are the public interface; modules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcv.core.errors import ClusterError as ClusterError
    from dcv.core.model import whole as whole
    from dcv.evaluation.candidates import grid as grid
    from dcv.evaluation.evaluate import evaluate as evaluate
    from dcv.results.combining import combine as combine
    from dcv.results.result import Result as Result

# Imported on first use, which keeps `import dcv` and `dcv --help` instant.
_HOMES = {
    "ClusterError": "core.errors",
    "Result": "results.result",
    "combine": "results.combining",
    "evaluate": "evaluation.evaluate",
    "grid": "evaluation.candidates",
    "whole": "core.model",
}

__version__ = "0.1.0"
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dcv' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"dcv.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
