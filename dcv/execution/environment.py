"""Make sure that a worker fits as the caller would.

dcv's own processes adopt the caller's import path, directory and environment variables, and its
globals (module_globals.py). A user's cluster is not dcv's to change, so there the versions of
Python and of the packages are compared instead.
"""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import cloudpickle

from dcv.core.errors import ClusterError
from dcv.core.model import Model
from dcv.core.parts import walk

_ALWAYS_USED = ("sklearn", "numpy", "scipy", "pandas")


@dataclass(frozen=True)
class CallerContext:
    """The caller's import path, directory and environment variables at the start of a run.

    dcv's own processes outlive a run, so they adopt these anew for each. They never leave the
    caller's machine.
    """

    path: list[str]
    directory: str
    variables: dict[str, str] = field(repr=False)

    @classmethod
    def here(cls, **overrides: str) -> Self:
        """Return this process's context, with these environment variables overridden."""
        path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        return cls(path, str(Path.cwd()), {**os.environ, **overrides})

    def adopt(self) -> None:
        """Make this the context of the current process."""
        sys.path[:] = self.path
        importlib.invalidate_caches()
        with suppress(OSError):
            os.chdir(self.directory)
        for name in os.environ.keys() - self.variables.keys():
            del os.environ[name]
        os.environ.update(self.variables.items() - os.environ.items())


def modules_of(models: Iterable[Model]) -> list[str]:
    """Return the modules that define the models and their parts."""
    parts = (part for model in models for _, part in walk(model.estimator))
    return sorted({type(part).__module__ for part in parts})


def versions_of(modules: list[str]) -> dict[str, str]:
    """Return the versions of these modules' packages, and of those that every fit uses.

    A module whose package has no version is given a hash of its source. Modules that are pickled by
    value are left out, since a worker does not import them.
    """
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    versions = {}
    for module in [*_ALWAYS_USED, *modules]:
        package = module.partition(".")[0]
        if by_value.isdisjoint((module, package)):
            name = package if hasattr(sys.modules.get(package), "__version__") else module
            if name not in versions and (version := _version(name)):
                versions[name] = version
    return versions


def version_warnings(expected: dict[str, str], worker: str) -> Iterator[tuple[str, str]]:
    """Yield ``("package version", warning)`` for each package that differs from the caller's.

    Raise ``ClusterError`` for another minor version of scikit-learn, whose fits cannot be mixed in.
    """
    for name, theirs in expected.items():
        with suppress(ImportError):  # unpickling the workload says so, if it matters
            importlib.import_module(name)
        ours = _version(name)
        if ours in (theirs, None):
            continue
        package = "scikit-learn" if name == "sklearn" else name
        found = f"{worker} has {package} {ours}, and the caller has {theirs}"
        remedy = f"Install the caller's {package} on the workers, and restart them."
        if name == "sklearn" and str(ours).split(".")[:2] != theirs.split(".")[:2]:
            raise ClusterError(f"{found}, whose models and defaults differ. {remedy}")
        yield f"{name} {ours}", f"{found}, so results may depend on where a fit ran. {remedy}"


def check_python(process: str, version: str) -> None:
    """Refuse another minor version of Python. Tasks hold bytecode, which would crash it."""
    ours, theirs = "{}.{}".format(*sys.version_info), ".".join(version.split(".")[:2])
    if theirs != ours:
        raise ClusterError(
            f"{process} runs Python {theirs}, and the caller runs {ours}. The scheduler, the "
            "workers and the caller need the same minor version of Python."
        )


def unpickling_advice(error: BaseException) -> str:
    """Explain why the workload could not be unpickled. The text follows a process's name."""
    if isinstance(error, ModuleNotFoundError):
        return (
            f"cannot import {error.name!r}. Install it on the workers, send its file with "
            "Client.upload_file, or pass the module to cloudpickle.register_pickle_by_value."
        )
    return (
        f"cannot load the models and data: {type(error).__name__}: {error}. They must survive "
        "pickling, and the workers need the caller's version of every module."
    )


def _version(name: str) -> str | None:
    module = sys.modules.get(name)
    if hasattr(module, "__version__"):
        return str(module.__version__)  # type: ignore[union-attr]
    try:
        lines = Path(getattr(module, "__file__", None) or "").read_bytes().splitlines()
    except OSError:
        return None
    return "source " + hashlib.sha256(b"\n".join(lines)).hexdigest()[:8]
