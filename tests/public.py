"""Everything that a user can ask ``help()`` about, found from ``dcv.__all__``."""

import inspect
import typing

import dcv

# What `pooled` and `whole` return is only passed on, and has nothing to ask about.
_MARKERS = ("Pooled", "Whole")


def public_objects():
    """Return each public function, class, method and property by its name."""
    found = {}
    for name in dcv.__all__:
        _add(f"dcv.{name}", getattr(dcv, name), found)
    for value in list(found.values()):
        for kind in _returned_classes(value):
            if kind not in found.values():
                _add(f"{kind.__module__}.{kind.__name__}", kind, found)
    return found


def _add(name, value, found):
    found[name] = value
    if inspect.ismodule(value):
        for member in value.__all__:
            _add(f"{name}.{member}", getattr(value, member), found)
    elif inspect.isclass(value):
        found |= {f"{name}.{member}": getattr(value, member) for member in _own_members(value)}


def _own_members(kind):
    """List the public methods and properties whose docstrings are not scikit-learn's."""
    return [name for name in dir(kind) if not name.startswith("_") and _is_own(kind, name)]


def _is_own(kind, name):
    member = getattr(kind, name)
    function = member.fget if isinstance(member, property) else member
    if not (inspect.isfunction(function) and _is_dcvs(function)):
        return False
    # An override without a docstring shows that of the method that it overrides.
    return bool(member.__doc__) or not any(hasattr(b, name) for b in kind.mro() if not _is_dcvs(b))


def _returned_classes(value):
    function = value.fget if isinstance(value, property) else value
    if not inspect.isfunction(function):
        return []
    returned = typing.get_type_hints(function).get("return")
    kinds = typing.get_args(returned) or [returned]
    return [k for k in kinds if inspect.isclass(k) and _is_dcvs(k) and k.__name__ not in _MARKERS]


def _is_dcvs(value):
    return value.__module__.startswith("dcv.")
