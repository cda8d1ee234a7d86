"""Reads pickles without changing the classes that are in use already.

cloudpickle sends a class of a script or a notebook by value, with an id and a copy of the globals
that its methods use. A process that has a class with that id overwrites its methods. So:

- the user's own class would ignore every later change to a global, once it had come back;
- two submitted runs on one worker would both use the globals of whichever came last.
"""

import io
import pickle
import sys
from functools import partial
from typing import Any

from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID


def unpickle(content: bytes, run: str = "") -> Any:
    """Do as ``pickle.loads`` does, but leave the classes that were defined here as they are.

    Given the id of a ``run``, other classes become that run's own, wherever they travel next.
    """
    return _Unpickler(content, run).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, run: str) -> None:
        super().__init__(io.BytesIO(content))
        self._run = run

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda cls, state: cls if _is_defined_here(cls) else found(cls, state)
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            return partial(_find_or_make_class, found, self._run)
        return found


def _find_or_make_class(make: Any, run: str, *arguments: Any) -> Any:
    *definition, id, extra = arguments
    first_id, _, owner = (id or "").partition("/")
    known = _DYNAMIC_CLASS_TRACKER_BY_ID.get(first_id)
    if known is not None and _is_defined_here(known):
        return known
    return make(*definition, f"{id}/{run}" if id and run and not owner else id, extra)


def _is_defined_here(cls: type) -> bool:
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    has_live_method = any(getattr(each, "__globals__", 0) is scope for each in vars(cls).values())
    return has_live_method or scope.get(cls.__name__) is cls
