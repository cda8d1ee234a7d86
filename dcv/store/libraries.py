"""Telling installed libraries, which a version stands for, from the user's own code."""

import hashlib
import re
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_ALWAYS_INVOLVED = ("dcv", "numpy", "pandas", "scipy", "sklearn")
_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def core_versions() -> dict[str, str]:
    """The versions that any fit may depend on."""
    return {"python": _PYTHON} | {name: __import__(name).__version__ for name in _ALWAYS_INVOLVED}


def release_of(module: str | None) -> str | None:
    """What identifies the code of a library's module; None for the user's own."""
    top = (module or "__main__").partition(".")[0]
    if top in _ALWAYS_INVOLVED:
        return str(__import__(top).__version__)
    places = _places_of(top)
    if top in sys.stdlib_module_names and all(map(_is_in_python, places)):
        return _PYTHON
    # What is loaded can be older than what is installed, so both count.
    loaded = str(getattr(sys.modules.get(top), "__version__", ""))
    installed = [_installed(place) for place in places]
    is_system_package = loaded and all(place.parent.name == "dist-packages" for place in places)
    return f"{loaded} {installed}" if places and (all(installed) or is_system_package) else None


def _places_of(top: str) -> list[Path]:
    """The file of a top-level module, or the directories of a package."""
    if top == "__main__":
        return []
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    if spec is None:
        return []
    files = [spec.origin] if spec.has_location and spec.origin else []
    return [Path(place) for place in spec.submodule_search_locations or files]


def _is_in_python(place: Path) -> bool:
    return place.is_relative_to(sys.base_prefix) or place.is_relative_to(sys.base_exec_prefix)


@cache
def _installed(place: Path) -> tuple[str, ...]:
    """The distributions that put files here, and those that they require."""
    releases = set()
    for distribution in metadata.distributions(path=[str(place.parent)]):
        record = "\n" + (distribution.read_text("RECORD") or "")
        if f"\n{place.name}/" in record or f"\n{place.name}," in record:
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
