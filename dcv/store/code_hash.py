"""Break a function, a class or a module into the parts that its fingerprint covers.

A library's code is identified by its name and version. The user's own is identified by its bytecode
and all that it refers to. File names and line numbers are left out, so moving code changes nothing.
Code that looks up names as it runs cannot be followed, and raises ``TypeError``.
"""

import hashlib
import os
import pickle
import re
import sys
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module, metadata
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dcv.execution.bytecode import ATTRIBUTE_LOADS, GLOBAL_LOADS, instructions, references

_ALWAYS_INVOLVED = ("dcv", "numpy", "pandas", "scipy", "sklearn")
_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def core_versions() -> dict[str, str]:
    """Return the versions on which any fit may depend."""
    return {"python": _PYTHON} | {name: __import__(name).__version__ for name in _ALWAYS_INVOLVED}


def release_of(module: str | None) -> str | None:
    """Return text that identifies a library's release, or None for the user's own module."""
    top = (module or "__main__").partition(".")[0]
    if top in _ALWAYS_INVOLVED:
        return str(__import__(top).__version__)
    paths = _paths_of(top)
    if top in sys.stdlib_module_names and all(map(_is_in_python, paths)):
        return _PYTHON
    # What is loaded can be older than what is installed, so both count.
    loaded = str(getattr(sys.modules.get(top), "__version__", ""))
    installed = [_distributions_of(path) for path in paths]
    is_system_package = loaded and all(path.parent.name == "dist-packages" for path in paths)
    return f"{loaded} {installed}" if paths and (all(installed) or is_system_package) else None


def _paths_of(top: str) -> list[Path]:
    """Return the file of a top-level module, or the directories of a package."""
    if top == "__main__":
        return []
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    if spec is None:
        return []
    files = [spec.origin] if spec.has_location and spec.origin else []
    return [Path(path) for path in spec.submodule_search_locations or files]


def _is_in_python(path: Path) -> bool:
    return path.is_relative_to(sys.base_prefix) or path.is_relative_to(sys.base_exec_prefix)


@cache
def _distributions_of(path: Path) -> tuple[str, ...]:
    """List the distributions that installed this path, and those that they require."""
    releases = set()
    for distribution in metadata.distributions(path=[str(path.parent)]):
        record = "\n" + (distribution.read_text("RECORD") or "")
        if f"\n{path.name}/" in record or f"\n{path.name}," in record:
            releases |= {f"{distribution.name} {distribution.version}", *_required(distribution)}
            # Built from a directory or a repository, whose code changes under the same version.
            if distribution.read_text("direct_url.json"):
                releases.add(hashlib.sha256(record.encode()).hexdigest())
    return tuple(sorted(releases))


def _required(distribution: metadata.Distribution) -> list[str]:
    lines = [line for line in distribution.requires or () if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in lines]
    found = (next(iter(metadata.distributions(name=name)), None) for name in names)
    return [f"{required.name} {required.version}" for required in found if required]


# Left out: what Python records about a class or a module, some of it only once it has been used.
_BOOKKEEPING = frozenset(
    {
        *("__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__"),
        *("__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__"),
        *("__loader__", "__module__", "__orig_bases__", "__parameters__", "__path__"),
        *("__slotnames__", "__spec__", "__warningregistry__", "__weakref__", "_abc_impl"),
    }
)
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec", "__import__", "import_module"}
_MODULE_LOOKUPS = {("sys", "modules"), ("importlib", "import_module")}
_ENVIRONMENT = {"environ", "getenv"}
_METHODS_OF_ENVIRON = [(load, name) for load in ATTRIBUTE_LOADS for name in ("get", "setdefault")]
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # bits of type.__flags__


Name = tuple[str, str]
"""(module, member); the member "" stands for the whole module."""


@dataclass(frozen=True, eq=False)
class ModuleMember:
    """A value that code reads from one of the user's modules, with its name there."""

    name: Name
    value: Any


def importable_name(value: Any) -> Name | None:
    """Return the name under which a worker imports its own copy of the user's code, if it does."""
    if isinstance(value, ModuleMember):
        name = value.name
    elif isinstance(value, ModuleType):
        name = value.__name__, ""
    elif isinstance(value, type | FunctionType) and "<" not in value.__qualname__:
        name = str(value.__module__), value.__qualname__.partition(".")[0]
    else:
        return None
    if name[0] == "__main__" or name[0] not in sys.modules:
        return None
    is_patched = isinstance(value, type) and _patched_methods(value)
    return name if is_patched or not release_of(name[0]) else None


def is_own_code(value: Any) -> bool:
    """Return whether this is a function, class or module of the user's, and not of a library."""
    if isinstance(value, FunctionType):
        return not release_of(value.__globals__.get("__name__"))
    if isinstance(value, type):
        return not (_is_cython_runtime(value) or release_of(value.__module__))
    return isinstance(value, ModuleType) and not release_of(value.__name__)


def function_parts(function: FunctionType) -> Any:
    """Return a library function's name and release; or else its code, closure and globals."""
    scope = function.__globals__
    release = release_of(scope.get("__name__"))
    if release and _is_known_by_name(function) and release_of(function.__module__):
        return function.__module__, function.__qualname__, release
    cells = [_cell_content(cell) for cell in function.__closure__ or ()]
    own = function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells
    rest = (scope["__name__"], release) if release else _external_inputs(function.__code__, scope)
    return own, rest


def class_parts(kind: type) -> Any:
    """Return a library class's name, release and patches; or else its bases and attributes."""
    if _is_cython_runtime(kind):
        return repr(kind)
    release = release_of(kind.__module__)
    is_compiled = kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & _HEAP_TYPE
    if release and (_is_known_by_name(kind) or is_compiled):
        return kind.__module__, kind.__qualname__, release, _patched_methods(kind)
    binary = _binary_of(kind.__module__)
    return kind.__qualname__, type(kind), kind.__bases__, binary or _namespace(kind)


def module_parts(module: ModuleType) -> Any:
    """Return a module's name, with its release, its compiled file or else its attributes."""
    name = module.__name__
    return name, release_of(name) or _binary_of(name) or _namespace(module)


def code_parts(code: CodeType) -> Any:
    """Return what decides a code object's behaviour, without its file and line numbers."""
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return code.co_code, code.co_consts, code.co_exceptiontable, code.co_flags, names, arguments


def global_parts(value: Any, name: str) -> Any:
    """Identify what pickle saves by name alone: a compiled function, a wrapper or a singleton."""
    module = getattr(value, "__module__", None) or type(value).__module__
    content = release_of(module) or _binary_of(module) or getattr(value, "__wrapped__", None)
    if isinstance(value, np.ufunc):
        home = pickle.whichmodule(value, name)  # type: ignore[attr-defined]
        is_made_by_user = getattr(sys.modules.get(home), name, None) is not value
        content = None if is_made_by_user else release_of(home) or _binary_of(home)
    if content is None:
        raise TypeError(f"the code of {name} cannot be read")
    return module, name, content


def _is_cython_runtime(kind: type) -> bool:
    """Return whether this is one of the types that Cython's modules share, which are in no file."""
    return repr(kind).startswith("<class '_cython_")


def _is_known_by_name(value: Any) -> bool:
    """Return whether importing the value's module and qualified name gives the value itself."""
    module = sys.modules.get(value.__module__)
    path = value.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), path, module) is value


def _patched_methods(kind: type) -> list[tuple[str, FunctionType]]:
    """List the methods of a library's estimator that the user has replaced."""
    return [
        (name, member)
        for base in (kind.__mro__ if hasattr(kind, "get_params") else ())
        for name, member in vars(base).items()
        if type(member) is FunctionType and not release_of(member.__globals__.get("__name__"))
    ]


def _cell_content(cell: CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # not yet assigned
        return ()


def _namespace(owner: Any) -> list[tuple[str, Any]]:
    return [(name, vars(owner)[name]) for name in sorted(vars(owner).keys() - _BOOKKEEPING)]


def _binary_of(module: str) -> bytes | None:
    """Return the file's bytes if this is a compiled module of the user's, or else None."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_compiled = file.endswith(tuple(EXTENSION_SUFFIXES)) and not release_of(module)
    return Path(file).read_bytes() if is_compiled else None


def _external_inputs(code: CodeType, scope: dict[str, Any]) -> list[Any]:
    """List the globals, imports and environment variables that the code uses."""
    dotted_names, imports, _ = references(code)
    is_dynamic = any(
        dotted[0] in _DYNAMIC_LOOKUPS or dotted[:2] in _MODULE_LOOKUPS for dotted in dotted_names
    )
    if is_dynamic or not _has_literal_variable_names(code):
        raise TypeError(f"{code.co_qualname} looks up names as it runs")
    read = [(dotted, _global_value(dotted, scope)) for dotted in dotted_names if dotted[0] in scope]
    return [read, [_imported(name, scope) for name in imports], _process_state(code)]


def _has_literal_variable_names(code: CodeType) -> bool:
    """Return whether each use of the environment names its variable by a whole literal."""
    steps = [
        step
        for step in instructions(code)
        if step.opname != "PUSH_NULL" and (step.opname, step.argval) not in _METHODS_OF_ENVIRON
    ]
    keys = (
        after
        for step, after in pairwise(steps)
        if step.opname in (*GLOBAL_LOADS, *ATTRIBUTE_LOADS) and step.argval in _ENVIRONMENT
    )
    return all(
        key.opname == "LOAD_CONST" and re.fullmatch(r"\w*[^\W_]", str(key.argval)) for key in keys
    )


def _process_state(code: CodeType) -> list[Any]:
    """List the environment variables that the code names, and the command line if it reads it."""
    words = {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}
    variables = sorted(words & os.environ.keys()) if words & _ENVIRONMENT else []
    inner = [_process_state(c) for c in code.co_consts if isinstance(c, CodeType)]
    return [{name: os.environ[name] for name in variables}, "argv" in words and sys.argv[1:], inner]


def _global_value(dotted: tuple[str, ...], scope: dict[str, Any]) -> Any:
    """Look up a global. Of a user's module, take only the attribute that the code uses."""
    value = found = scope[dotted[0]]
    for name in dotted[1:]:
        if not isinstance(value, ModuleType) or release_of(value.__name__):
            break
        if not hasattr(value, name):
            return value
        found = _member(value, name)
        value = found.value
    return found


def _member(module: ModuleType, name: str) -> ModuleMember:
    return ModuleMember((module.__name__, name), getattr(module, name))


def _imported(statement: tuple[str, tuple[str, ...]], scope: dict[str, Any]) -> Any:
    """Return what an import statement gives: a library's release, or the user's own objects."""
    name = resolve_name(statement[0], scope.get("__package__"))
    if release := release_of(name):
        return release
    import_module(name)
    module = __import__(name, fromlist=statement[1])
    return [_member(module, member) for member in statement[1]] or module
