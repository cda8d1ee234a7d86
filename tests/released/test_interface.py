"""A program or a command line that was written against a release keeps working."""

import inspect
import json
from pathlib import Path

import pytest

from tests.released import interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/versions.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def all_breaks(path, today, breaks_of):
    released = json.loads(path.read_text())
    found = {
        name: breaks_of(old, today[name]) if name in today else ["It is gone."]
        for name, old in released.items()
    }
    return {name: breaks for name, breaks in found.items() if breaks}


@each_release
def test_every_released_call_still_fits(release):
    today = interface.signatures()
    assert all_breaks(release / "signatures.json", today, interface.breaks_of_signature) == {}


@each_release
def test_every_released_command_line_still_fits(release):
    today = interface.commands()
    assert all_breaks(release / "commands.json", today, interface.breaks_of_command) == {}


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        (lambda a, b=1, *, c=2, **more: 0, False),
        (lambda a=0, b=1, d=3, *, e=4, c=2, **others: 0, False),
        (lambda a, b=1, c=2, **more: 0, False),
        (lambda a, d=3, b=1, *, c=2, **more: 0, True),
        (lambda a, *, b=1, c=2, **more: 0, True),
        (lambda a, /, b=1, *, c=2, **more: 0, True),
        (lambda z, b=1, *, c=2, **more: 0, True),
        (lambda a, b=5, *, c=2, **more: 0, True),
        (lambda a, b=1, *, c, **more: 0, True),
        (lambda a, b=1, *, c=2, d, **more: 0, True),
        (lambda a, b=1, *, c=2: 0, True),
    ],
    ids=lambda value: str(inspect.signature(value)) if callable(value) else value,
)
def test_what_breaks_a_call(new, is_break):
    old = interface.parameters(lambda a, b=1, *, c=2, **more: 0)
    assert bool(interface.breaks_of_signature(old, interface.parameters(new))) == is_break


FLAG = {"required": False, "takes_value": True, "repeats": True, "default": "a", "choices": ["a"]}


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        ({"--x": FLAG, "--y": FLAG}, False),
        ({"--x": FLAG | {"choices": ["a", "b"]}}, False),
        ({"--x": FLAG | {"choices": None}}, False),
        ({"--y": FLAG}, True),
        ({"--x": FLAG, "--y": FLAG | {"required": True}}, True),
        ({"--x": FLAG | {"required": True}}, True),
        ({"--x": FLAG | {"takes_value": False}}, True),
        ({"--x": FLAG | {"repeats": False}}, True),
        ({"--x": FLAG | {"default": "b"}}, True),
        ({"--x": FLAG | {"choices": ["b"]}}, True),
    ],
)
def test_what_breaks_a_command_line(new, is_break):
    assert bool(interface.breaks_of_command({"--x": FLAG}, new)) == is_break
