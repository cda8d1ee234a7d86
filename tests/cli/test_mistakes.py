"""A mistake gets one line and exit code 2, before any work and with nothing lost."""

import errno
import os
from pathlib import Path

import pytest

MISTAKES = {
    "--target Knid": "no column 'Knid'; did you mean 'kind'?",
    "--drop wnig": "no column 'wnig'; did you mean 'wing'?",
    "--drop timeout=60": "no column 'timeout=60'",
    "--group n_jobs=1": "no column 'n_jobs=1'",
    "--drop wing,mass --drop site,seen": "no column is left to predict from",
    "--group kind": "cannot be both the target and the group",
    "--group site": "'site' has no group in data row 8",
    "--models forrest": "no model 'forrest'; did you mean 'forest'?",
    "--models mine.py": "as in --models mine.py:model",
    "--models mine.py:model": "no file 'mine.py'",
    "--stack": "--stack needs two models",
    "--cv ten": "no --cv 'ten'; its forms are",
    "--cv 1": "2 folds or more",
    "--cv 61": "61 folds are too many for 60 rows",
    "--cv time:3:site": "'site' holds no dates or numbers",
    "--cv time --group seen": "cannot keep groups together",
    "--scoring acuracy": "no metric 'acuracy'; did you mean 'accuracy'?",
    "--scoring rmse": "did you mean 'neg_root_mean_squared_error'?",
    "--scoring f1": "does not suit 3 classes; did you mean 'f1_macro'?",
    "--scoring r2": "does not suit 3 classes",
    "--target mass --scoring accuracy": "does not suit regression",
    "--positive wren": "--positive needs two classes",
    "--task regression": "'kind' has 'finch' in data row 1, which is no number",
    "--target mass --task classification": "too many for classes",
    "--task guess": "'guess'",
    "--jobs 0": "number of workers",
    "--scheduler scheduler.json": "pass only one",
    "--timeout -1": "positive number of seconds",
    "--decimal x": "--decimal is . or ,",
    "--encoding klingon": "unknown encoding",
    "--date-format %Q": "is no date format",
    "--trget kind": "--target",
    "--oof birds.csv": "would overwrite an input",
    "--oof out.csv --save out.csv": "would overwrite the file of --oof",
    "--oof nowhere/oof.csv": "no folder 'nowhere' for --oof",
    "--oof oof.xlsx": "must end in .csv, .tsv or .parquet",
    "--save .": "is not a file that can be written",
}


@pytest.mark.parametrize("flags", MISTAKES)
def test_a_mistake_gets_one_line(birds, run, flags):
    ended = run("birds.csv", *flags.split())
    assert MISTAKES[flags] in ended.mistake
    assert ended.out == ""
    assert [path.name for path in Path().iterdir()] == ["birds.csv"]


def test_a_misspelt_file_gets_a_suggestion(birds, run):
    assert run("brids.csv").mistake == "no file 'brids.csv'; did you mean 'birds.csv'?"


def test_a_constant_target_is_refused(birds, run):
    birds.assign(kind="wren").to_csv("wrens.csv", index=False)
    assert "only the value 'wren'" in run("wrens.csv").mistake


def test_a_write_that_fails_leaves_the_old_file(birds, run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("oof.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    ended = run("birds.csv", "--oof", "oof.csv")
    assert (ended.code, len(ended.json["models"])) == (1, 1)
    assert "No space left" in ended.err.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["birds.csv", "oof.csv"]
    assert Path("oof.csv").read_text() == "old"


def test_a_label_cannot_steer_the_terminal(birds, command):
    birds.replace("wren", "\x1b[31mwren").to_csv("red.csv", index=False)
    out = command("run", "red.csv", "--target", "kind", "--models", "ridge", "--jobs", 1).out
    assert "\x1b" not in out and r"\x1b[31mwren" in out


@pytest.mark.parametrize("flags", ["--models forrest", "--models mine.py:model", "--scoring rmse"])
def test_a_misspelt_name_is_refused_before_the_file_is_read(run, flags):
    Path("empty.csv").touch()
    assert MISTAKES[flags] in run("empty.csv", *flags.split()).mistake
