"""The shell examples of the two pages run, top to bottom, and the reference knows every flag."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from dcv.cli.commands import app
from tests.clusters import ROOT

GUIDE, REFERENCE = (
    (ROOT / "docs" / part / "command-line.md").read_text(encoding="utf-8")
    for part in ("guides", "reference")
)


@pytest.mark.slow
def test_the_examples_run(command, remote, monkeypatch):
    """The shell only notes each call of dcv, which then runs here without starting Python again."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = [f'python() {{ {shlex.quote(sys.executable)} "$@"; }}', 'dcv() { echo "$@"; }']
    script += re.findall(r"^```sh\n(.*?)^```", GUIDE + REFERENCE, re.MULTILINE | re.DOTALL)
    calls = subprocess.check_output(["sh", "-ec", "\n".join(script)], text=True)
    for call in calls.replace("tcp://host:8786", remote).splitlines():
        ended = command(*call.split())
        assert ended.code == 0, ended.err
    assert {"oof.csv", "report.html", "new.csv", "runs.html"} <= set(map(str, Path().iterdir()))


def test_every_flag_is_documented():
    commands = typer.main.get_command(app).commands.values()
    names = {name for command in commands for flag in command.params for name in flag.opts}
    flags = {name for name in names if name.startswith("--")}
    assert len(flags) > 20
    assert flags - set(re.findall(r"--[a-z-]+", REFERENCE)) == set()
