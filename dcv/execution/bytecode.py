"""Read from a function's bytecode which globals it loads and which modules it imports.

Nested functions, lambdas and comprehensions count as part of the function that holds them.
"""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class References(NamedTuple):
    """What some code refers to outside itself."""

    dotted_names: list[tuple[str, ...]]
    """Each global with the attributes read from it: ``np.linalg.norm`` has three parts."""
    imports: list[tuple[str, tuple[str, ...]]]
    """Each import's module and members: ``from ..a import b`` is ``("..a", ("b",))``."""
    words: set[str]
    """Every global name, attribute name and string constant."""


@lru_cache(maxsize=4096)
def references(code: CodeType) -> References:
    dotted_names: list[tuple[str, ...]] = []
    imports = []
    steps = list(instructions(code))
    follows_global = False
    for at, step in enumerate(steps):
        if step.opname in GLOBAL_LOADS:
            dotted_names.append((step.argval,))
        elif follows_global and step.opname in ATTRIBUTE_LOADS:
            dotted_names[-1] += (step.argval,)
            continue
        elif step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            imports.append(("." * level + step.argval, members or ()))
        follows_global = step.opname in GLOBAL_LOADS
    arguments = (step.argval for step in steps if step.opcode in (*dis.hasname, *dis.hasconst))
    words = {argument for argument in arguments if isinstance(argument, str)}
    return References(sorted({*dotted_names, *_names_in_pandas_queries(steps)}), imports, words)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def _names_in_pandas_queries(steps: list[dis.Instruction]) -> list[tuple[str, ...]]:
    """Return the names after an @ in the code's strings, if it calls ``eval`` or ``query``."""
    if not any(s.opname in ATTRIBUTE_LOADS and s.argval in ("eval", "query") for s in steps):
        return []
    constants = (step.argval for step in steps if step.opname == "LOAD_CONST")
    text = " ".join(constant for constant in constants if isinstance(constant, str))
    return [tuple(name.split(".")) for name in re.findall(r"@(\w+(?:\.\w+)*)", text)]
