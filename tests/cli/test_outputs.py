"""Output files on other systems: code pages, locks and permissions."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.slow
def test_predictions_are_printed_as_utf_8_whatever_the_code_page(birds, run):
    birds.assign(kind=birds.kind.replace("finch", "Łódź")).to_csv("birds.csv", index=False)
    run("birds.csv", "--save", "model.pkl")
    command = [sys.executable, "-m", "dcv", "predict", "model.pkl", "birds.csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert '"Łódź"'.encode() in printed


def test_a_file_that_is_in_use_gets_its_successor_beside_it(birds, run, monkeypatch):
    def as_on_windows(draft, path, replace=Path.replace):
        if path.name == "oof.csv":
            raise PermissionError("in use")
        return replace(draft, path)

    Path("oof.csv").write_text("old")
    monkeypatch.setattr(Path, "replace", as_on_windows)
    ended = run("birds.csv", "--oof", "oof.csv", "--save", "model.pkl")
    assert ended.code == 0 and "oof (2).csv" in ended.err and "wrote oof.csv" not in ended.err
    assert (Path("oof.csv").read_text(), len(pd.read_csv("oof (2).csv"))) == ("old", 60)
    assert Path("model.pkl").exists() and not list(Path().glob(".dcv-*"))


def test_outputs_get_the_permissions_of_any_new_file(birds, run):
    run("birds.csv", "--oof", "oof.parquet", "--save", "model.pkl")
    modes = {Path(name).stat().st_mode for name in ("birds.csv", "oof.parquet", "model.pkl")}
    assert len(modes) == 1
