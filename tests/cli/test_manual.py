"""The shell examples of docs/cli.md run, top to bottom, and the page knows every flag."""

import os
import re
import shlex
import subprocess
import sys

import typer

from dcv.cli.commands import app
from tests.clusters import ROOT

PAGE = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, remote):
    python = shlex.quote(sys.executable)
    script = [f'python() {{ {python} "$@"; }}', 'dcv() { python -m dcv "$@"; }']
    script += re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    ended = subprocess.run(
        ["sh", "-ec", "\n".join(script).replace("tcp://host:8786", remote)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert ended.returncode == 0, ended.stderr
    assert "Stack: held-out accuracy" in ended.stdout
    assert {"oof.csv", "report.html", "new.csv", "runs.html"} <= {
        p.name for p in tmp_path.iterdir()
    }


def test_every_flag_is_documented():
    commands = typer.main.get_command(app).commands.values()
    names = {name for command in commands for flag in command.params for name in flag.opts}
    flags = {name for name in names if name.startswith("--")}
    assert len(flags) > 20
    assert flags - set(re.findall(r"--[a-z-]+", PAGE)) == set()
