"""Check every public docstring with numpydoc's validation. `make lint` runs this."""

import dataclasses
import inspect
import re
import sys

import numpy as np
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from tests.public import public_objects

# An extended summary and a See Also section are written only where they have something to say.
_OPTIONAL = {"ES01", "SA01"}


def faults(name, value):
    """List what is wrong with the docstring of the object that can be imported by this name."""
    text = inspect.getdoc(value) or ""
    if re.search(r"^ *\{[\w, ]+\}$", text, re.MULTILINE):
        return ["It has a placeholder, and lacks @with_shared_text."]
    ignored = set(_OPTIONAL)
    if name.endswith("_"):  # a fitted attribute, which its class describes
        ignored.add("EX01")
    if dataclasses.is_dataclass(value):  # dcv makes these, so their fields are Attributes
        ignored.add("PR01")
    found = [f"{code} {text}" for code, text in validate(name)["errors"] if code not in ignored]
    sections = NumpyDocString(text)
    return [*found, *_wrong_defaults(value, sections), *_missing_fields(value, sections)]


def _wrong_defaults(value, sections):
    """numpydoc checks the arguments' names, but not their defaults."""
    if not sections["Parameters"] or not callable(value):
        return
    types = {n: entry.type for entry in sections["Parameters"] for n in entry.name.split(", ")}
    for name, parameter in inspect.signature(value).parameters.items():
        if name in types and _stated_default(types[name]) != _default(parameter):
            yield f'Parameter "{name}" should have the default {_default(parameter)}.'


def _stated_default(type_text):
    _, is_stated, code = type_text.partition(", default=")
    return repr(eval(code, {"np": np})) if is_stated else "(none)"


def _default(parameter):
    return "(none)" if parameter.default is parameter.empty else repr(parameter.default)


def _missing_fields(value, sections):
    described = {name for entry in sections["Attributes"] for name in entry.name.split(", ")}
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        if field.name not in described and not field.name.startswith("_"):
            yield f'Attribute "{field.name}" is not documented.'


def main():
    objects = public_objects()
    lines = [f"{name}: {fault}" for name, value in objects.items() for fault in faults(name, value)]
    print(*lines, f"Checked {len(objects)} docstrings: {len(lines)} faults.", sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
