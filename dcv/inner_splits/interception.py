"""Takes over the fits of one estimator, and those of its clones, without changing its class.

scikit-learn hands groups to the estimators inside a wrapper only under metadata routing, which
changes how every other argument is passed, and which other libraries' wrappers lack. So the data
travels on the estimators instead. An instance attribute hides each method that fits, and another
hides ``__sklearn_clone__``, so that the wrapper's clones are intercepted too.

A wrapper that builds a new estimator without ``clone`` escapes this.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from dcv.inner_splits.row_data import WrapperFit

_FITS = "fit", "fit_transform", "fit_predict", "fit_resample"
_CLONE = "__sklearn_clone__"

Handler = Callable[[Any, str, WrapperFit, Any, Any, dict[str, Any]], Any]
"""It takes the part, the name of the method called, the wrapper's fit, X, y and other arguments."""


def intercept(part: Any, outer: WrapperFit, handler: Handler) -> None:
    """Have ``handler`` make the fits of this part, and those of its clones."""
    for method in (*_FITS, _CLONE):
        if method == _CLONE or hasattr(part, method):
            vars(part)[method] = _Intercepted(part, method, outer, handler)
    if outer.intercepted is not None:
        outer.intercepted.append(part)


def restore(part: Any) -> None:
    """Give a part its own methods back, if they were intercepted."""
    for method in (*_FITS, _CLONE):
        if isinstance(getattr(part, "__dict__", {}).get(method), _Intercepted):
            del vars(part)[method]


@contextmanager
def temporary_attributes(part: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    """Change parameters for the length of a fit, so that the model can be fitted on other rows."""
    original = {name: getattr(part, name) for name in changes}
    vars(part).update(changes)
    try:
        yield
    finally:
        vars(part).update(original)


@dataclass(eq=False)
class _Intercepted:
    """Stands in for one method of one estimator. Unlike a closure, it can be pickled."""

    part: Any
    method: str
    outer: WrapperFit
    handler: Handler

    @property
    def __wrapped__(self) -> Any:
        """The real method, in whose signature wrappers look for ``sample_weight``."""
        return getattr(self._restored_copy(), self.method)

    def __call__(self, X: Any = None, y: Any = None, *positional: Any, **params: Any) -> Any:
        if self.method == _CLONE:
            cloned = clone(self._restored_copy())
            intercept(cloned, self.outer, self.handler)
            return cloned
        if positional:
            names = list(inspect.signature(self.__wrapped__).parameters)[2:]
            params |= dict(zip(names, positional, strict=False))
        restore(self.part)  # so that the handler reaches the real method
        try:
            return self.handler(self.part, self.method, self.outer, X, y, params)
        finally:
            if self.outer.intercepted is not None:  # a wrapper may fit the same object again
                intercept(self.part, self.outer, self.handler)

    def _restored_copy(self) -> Any:
        """Return a shallow copy of the part, with its own methods."""
        copy = object.__new__(type(self.part))
        vars(copy).update(vars(self.part))
        restore(copy)
        return copy
