"""The public interface as plain data, and the ways in which a later one can break it."""

import dataclasses
import inspect
from enum import Enum, EnumType
from typing import Unpack, get_args, get_origin

import typer

import dcv
from dcv.cli.commands import app
from tests.released.cases import regression

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def signatures():
    """Gives the parameters of each public callable by its name, and None for an attribute."""
    result = regression()
    returned = {
        "Result.best()": result.best(),
        "Result.compare()": result.compare("ridge", "tree"),
        "blend()": dcv.blend(result),
    }
    found = {f"plot.{name}": parameters(getattr(dcv.plot, name)) for name in dcv.plot.__all__}
    for name in sorted(set(dcv.__all__) - {"plot"}):
        value = getattr(dcv, name)
        # Users do not construct these two.
        found[name] = None if name in ("Result", "ClusterError") else parameters(value)
        if isinstance(value, type):
            found |= _members(name, value)
    for name, value in returned.items():
        found |= _members(name, type(value))
    return found


def _members(prefix, cls):
    """Inherited members count too, since a method may move to a base class."""
    names = set(dir(cls))
    names |= {f.name for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    members = {
        name: getattr(cls, name, None)
        for name in sorted(names)
        if not name.startswith("_") and not name.endswith("_request")
    }
    return {
        f"{prefix}.{name}": parameters(member) if inspect.isfunction(member) else None
        for name, member in members.items()
    }


def parameters(function):
    """Each is [name, kind, default]. The keys of a typed ``**kwargs`` count as keywords."""
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        if get_origin(parameter.annotation) is Unpack:
            (keywords,) = get_args(parameter.annotation)
            found += [[key, "KEYWORD_ONLY", "unset"] for key in keywords.__annotations__]
        found.append([name, parameter.kind.name, default])
    return found


def breaks_of_signature(old, new):
    """Lists what would stop a call, written against ``old``, from doing what it did."""
    if old is None or new is None:
        return [] if old == new else ["It changed between an attribute and a method."]
    by_name = {name: (kind, default) for name, kind, default in new}
    found = []
    for place, (name, kind, default) in enumerate(old):
        new_kind, new_default = by_name.get(name, (None, None))
        if kind in VARIADIC:
            if kind not in [kind for _, kind, _ in new]:
                found.append(f"*{name} is gone.")
        elif new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            found.append(f"{name} is gone, or must be passed in another way.")
        elif kind in POSITIONAL and list(by_name).index(name) != place:
            found.append(f"{name} has moved.")
        elif default not in (None, new_default) and (default != "unset" or new_default is None):
            found.append(f"The default of {name} was {default} and is {new_default}.")
    known = [name for name, _, _ in old]
    added = [p for p in new if p[0] not in known and p[1] not in VARIADIC]
    return found + [f"{name} is new and required." for name, _, default in added if default is None]


def commands():
    """Gives each command's options by their flags, and its arguments by their positions."""
    root = typer.main.get_command(app)
    found = {}
    for name, command in {"": root, **root.commands}.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p.param_type_name == "option"]
        found[f"dcv {name}".strip()] = {
            **{f"argument {i}": _usage(argument) for i, argument in enumerate(arguments, 1)},
            **{flag: _usage(p) for p in options for flag in [*p.opts, *p.secondary_opts]},
        }
    return found


def _usage(parameter):
    default, annotation = parameter.default, parameter.type_descriptor.annotation
    enums = [t for t in (annotation, *get_args(annotation)) if isinstance(t, EnumType)]
    return {
        "required": parameter.required,
        "takes_value": not getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "default": default.value if isinstance(default, Enum) else default,
        "choices": [choice.value for enum in enums for choice in enum] or None,
    }


# Where the old default did not fit the file, the command was refused.
NOW_INFERRED = [("--cv", "5", None), ("--decimal", ".", None)]


def breaks_of_command(old, new):
    """Lists what would stop a command line, written against ``old``, from doing what it did."""
    found = [f"{flag} is gone." for flag in old if flag not in new]
    for flag, now in new.items():
        was = old.get(flag, now | {"required": False})
        breaks = {
            "is now required": now["required"] and not was["required"],
            "is written differently": now["takes_value"] != was["takes_value"],
            "no longer repeats": was["repeats"] and not now["repeats"],
            "has another default": not was["required"]
            and now["default"] != was["default"]
            and (flag, was["default"], now["default"]) not in NOW_INFERRED,
            "has fewer choices": now["choices"]
            and not (was["choices"] and set(was["choices"]) <= set(now["choices"])),
        }
        found += [f"{flag} {what}." for what, is_so in breaks.items() if is_so]
    return found
