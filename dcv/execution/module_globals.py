"""Give dcv's own processes the caller's values of the globals in the user's modules.

Pickle sends an importable class or function by name, and a worker imports the module afresh. It
would miss ``mymod.CUT = 5``, and give another number than a fit in the caller. So the driver
follows the user's code from the workload, and pickles each global and class attribute that the
code refers to. At the start of a run, a worker replaces those of its own that pickle differently.
A cache that fits fill is one of them: it starts each run as the caller has it.

A worker keeps its own value where the caller's cannot be pickled, and its own random generators.
Installed packages are not followed. A user's cluster gets no globals, since its processes may serve
other callers, and on another machine a path or a device should differ.
"""

import hashlib
import io
import pickle
import random
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from pkgutil import resolve_name as import_object
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from dcv.execution.bytecode import references

# Even in a checkout of their own, these are not the user's code.
_LIBRARIES = ("dcv", "numpy", "pandas", "scipy", "sklearn")
# Copies of an unseeded generator would give every worker the same numbers.
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_ABSENT = object()
_originals: dict[tuple[Any, str], Any] = {}
"""In a worker, the value that each replaced attribute had, by owner and name."""


def users_file(module: Any) -> str | None:
    """Return a module's file, unless it is the script, or from Python or an installed package."""
    attributes = getattr(module, "__dict__", {})
    file = attributes.get("__file__")
    is_users = isinstance(file, str) and attributes.get("__name__") != "__main__"
    return file if is_users and not _is_installed(file) else None


@cache
def _is_installed(file: str) -> bool:
    is_standard = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in (*_LIBRARIES, *sys.builtin_module_names):
        return True
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (package, module))
    return package != "__main__" and any(isinstance(f, str) and _is_installed(f) for f in files)


class CodeRecorder(cloudpickle.Pickler):
    """A pickler that lists the functions, classes and modules that it meets."""

    def __init__(self, file: io.BytesIO, **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self.code: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
        if is_wrapper or isinstance(value, FunctionType | type | ModuleType):
            self.code.append(value)
        return super().reducer_override(value)


class _DigestPickler(cloudpickle.Pickler):
    """Pickles for comparison only. A function stands for its definition, without its globals.

    Otherwise a decorated method would differ whenever one of its globals did, and be replaced by a
    copy that no longer shares them with the rest of its module.
    """

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, FunctionType):
            return super().reducer_override(value)
        code = value.__code__
        definition = f"{value.__globals__.get('__name__')}:{code.co_qualname}:{code.co_firstlineno}"
        return str, (definition,), (value.__defaults__, value.__kwdefaults__, value.__closure__)


def _digest(value: Any) -> bytes | None:
    digest = hashlib.sha256()
    try:
        _DigestPickler(SimpleNamespace(write=digest.update), protocol=5).dump(value)
    except Exception:
        return None
    return digest.digest()


@dataclass(frozen=True)
class Namespace:
    """The caller's values for some attributes of one module or class."""

    path: str
    """``module:`` or ``module:Class``."""
    names: frozenset[str]
    """All the attributes that it has in the caller, so that one which was deleted can go."""
    values: dict[str, tuple[bytes | None, bytes]] = field(default_factory=dict)
    """(digest, pickle) of each attribute that is sent."""


class GlobalsCollector:
    """Follows the user's code through a run's payloads, and pickles each global once."""

    def __init__(self) -> None:
        self._visited: dict[int, Any] = {}  # holding an object keeps its id from being reused
        self._taken: set[tuple[str, str]] = set()
        self._modules: list[ModuleType] = []  # those that the code holds as objects
        self._words: set[str] = set()
        self._unvisited: list[Any] = []
        self._found: dict[str, Namespace] = {}

    def collect(self, code: Iterable[Any]) -> list[Namespace]:
        """Return the globals that this code reaches, and that no earlier call has returned."""
        self._unvisited, self._found = list(code), {}
        while self._unvisited:
            while self._unvisited:
                self._visit(self._unvisited.pop())
            # A module can be passed around, so any code may read any attribute that it names.
            for module in self._modules:
                self._take(module, self._words)
        return list(self._found.values())

    def _visit(self, code: Any) -> None:
        if id(code) in self._visited:
            return
        self._visited[id(code)] = code
        if isinstance(code, ModuleType):
            if not _is_library(code.__name__):
                self._modules.append(code)
        elif isinstance(code, type):
            if not _is_library(str(code.__module__)):
                self._unvisited += code.__bases__
                self._take(code, vars(code))
        else:
            self._follow(vars(code).get("__wrapped__"))
            if isinstance(code, FunctionType):
                self._visit_function(code)

    def _visit_function(self, function: FunctionType) -> None:
        scope = function.__globals__
        if _is_library(name := str(scope.get("__name__"))):
            return
        found = references(function.__code__)
        self._words |= found.words
        if module := sys.modules.get(name):
            loaded = {dotted[0] for dotted in found.dotted_names}
            self._take(module, found.words if loaded & {"globals", "eval"} else loaded)
        for imported, members in found.imports:
            self._words.update(members, imported.split("."))
            with suppress(ImportError, KeyError):  # not imported here, so nothing was set in it
                self._unvisited.append(
                    sys.modules[resolve_name(imported, scope.get("__package__"))]
                )
        self._follow((function.__defaults__, function.__kwdefaults__))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                self._follow(cell.cell_contents)

    def _follow(self, value: Any) -> bytes | None:
        """Queue the code that a value holds, and return its pickle if it has one."""
        pickler = CodeRecorder(file := io.BytesIO())
        try:
            pickler.dump(value)
        except Exception:
            return None
        finally:
            self._unvisited += pickler.code
        return file.getvalue()

    def _take(self, owner: Any, names: Iterable[str]) -> None:
        """Follow these attributes of a module or class, and keep those that are to be sent."""
        if (path := _import_path(owner)) is None:
            return  # cloudpickle sends such code by value, with its globals
        attributes = dict(vars(owner))
        namespace = self._found.setdefault(path, Namespace(path, frozenset(attributes)))
        for name in sorted(attributes.keys() & names):
            if (path, name) not in self._taken:
                self._taken.add((path, name))
                pickled = self._follow(attributes[name])
                if pickled is not None and _is_sent(name, attributes[name]):
                    namespace.values[name] = _digest(attributes[name]), pickled


def _import_path(owner: Any) -> str | None:
    """Return the path by which a worker imports its own copy of a module or class, if it does."""
    is_module = isinstance(owner, ModuleType)
    module, name = (owner.__name__, "") if is_module else (owner.__module__, owner.__qualname__)
    by_value = tuple(f"{each}." for each in cloudpickle.list_registry_pickle_by_value())
    is_imported = module != "__main__" and module in sys.modules and "<" not in name
    return f"{module}:{name}" if is_imported and not f"{module}.".startswith(by_value) else None


def _is_sent(name: str, value: Any) -> bool:
    """Leave out Python's own attributes, descriptors such as properties, and generators."""
    if isinstance(value, FunctionType):
        return True
    is_descriptor = hasattr(type(value), "__get__")
    return not (name.startswith("__") or is_descriptor or isinstance(value, _GENERATORS))


def adopt_globals(namespaces: list[Namespace]) -> None:
    """In a worker, make these attributes what they are in the caller."""
    owners = []
    # All imports come first, so that no module is initialised from a replaced value.
    for namespace in namespaces:
        with suppress(Exception):  # a fit that needs the module fails with the same error
            owners.append((import_object(namespace.path), namespace))
    # An earlier run's replacements go next, since a pickle may name the original function.
    for owner, namespace in owners:
        for name in [name for replaced, name in _originals if replaced is owner]:
            if name in namespace.values or name not in namespace.names:
                _set(owner, name, _originals.pop((owner, name)))
    for owner, namespace in owners:
        for name, (digest, pickled) in namespace.values.items():
            own = vars(owner).get(name, _ABSENT)
            # An equal value stays, since code may compare it by identity.
            if own is _ABSENT or _digest(own) != digest:
                with suppress(Exception):  # it does not survive pickling, or is read-only
                    _set(owner, name, pickle.loads(pickled))
                    _originals[owner, name] = own


def _set(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)
