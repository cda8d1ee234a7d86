"""Finds the parts of a model: the estimators and splitters nested in it, at any depth."""

from collections.abc import Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

Path = tuple[str | int, ...]


def walk(value: Any, path: Path = (), around: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each estimator and splitter in ``value`` with its path. Steps go by position."""
    if isinstance(value, type | FrozenEstimator) or id(value) in around:  # a part may hold itself
        return
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        yield path, value
    for key, child in _children(value):
        if not isinstance(child, str | int | float | None):
            yield from walk(child, (*path, key), (*around, id(value)))


def follow(value: Any, path: Path) -> Any:
    for key in path:
        is_container = issubclass(type(value), list | tuple | dict)
        value = value[key] if is_container else getattr(value, str(key))
    return value


def holders(value: Any, path: Path) -> list[Any]:
    """Return the estimators that contain the part at ``path``, outermost first."""
    around = (follow(value, path[:depth]) for depth in range(len(path)))
    return [holder for holder in around if hasattr(holder, "get_params")]


def is_from(estimator: Any, libraries: tuple[str, ...]) -> bool:
    return any(base.__module__.partition(".")[0] in libraries for base in type(estimator).__mro__)


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Pipeline):
        yield "steps", value.steps
    elif hasattr(value, "get_params"):
        params = value.get_params(deep=False)
        yield from ((name, child) for name, child in params.items() if hasattr(value, name))
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
