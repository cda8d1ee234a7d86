"""Finds the parts of a model: the estimators and splitters nested in it, at any depth."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

Location = tuple[str | int, ...]
"""The attribute names, keys and positions that lead from a model to one of its parts."""

_LEAVES = str, int, float, type(None)
_PARAMETER_NAMES: WeakKeyDictionary[type, tuple[str, ...]] = WeakKeyDictionary()


def walk(
    value: Any, location: Location = (), parents: tuple[int, ...] = ()
) -> Iterator[tuple[Location, Any]]:
    """Yield each estimator and splitter in ``value`` with its location, outermost first.

    A pipeline's steps go by position, so that their names change no seed. Frozen estimators are
    left out. ``parents`` has the ids of the objects on the way, since a part may hold itself.
    """
    if isinstance(value, type | FrozenEstimator) or id(value) in parents:
        return
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        yield location, value
    for key, child in _children(value):
        if not isinstance(child, _LEAVES):
            yield from walk(child, (*location, key), (*parents, id(value)))


def follow(value: Any, location: Location) -> Any:
    """Return the part at ``location``."""
    for key in location:
        is_container = issubclass(type(value), list | tuple | dict)
        value = value[key] if is_container else getattr(value, str(key))
    return value


def holders(value: Any, location: Location) -> list[Any]:
    """Return the estimators that contain the part at ``location``, outermost first."""
    around = (follow(value, location[:depth]) for depth in range(len(location)))
    return [holder for holder in around if hasattr(holder, "get_params")]


def is_from(estimator: Any, libraries: tuple[str, ...]) -> bool:
    """Tell whether an estimator's class, or a base of it, is from one of these packages."""
    return any(base.__module__.partition(".")[0] in libraries for base in type(estimator).__mro__)


def own_params(estimator: Any) -> dict[str, Any]:
    """Return ``get_params(deep=False)``, without inspecting a signature for each call."""
    kind = type(estimator)
    if getattr(kind, "get_params", None) is not BaseEstimator.get_params:
        return dict(estimator.get_params(deep=False))
    if kind not in _PARAMETER_NAMES:
        _PARAMETER_NAMES[kind] = tuple(estimator.get_params(deep=False))
    return {name: getattr(estimator, name) for name in _PARAMETER_NAMES[kind]}


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Pipeline):
        yield "steps", value.steps
    elif hasattr(value, "get_params"):
        params = own_params(value)
        yield from ((name, child) for name, child in params.items() if hasattr(value, name))
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
