import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dcv


@pytest.mark.slow
def test_a_second_run_fits_only_its_new_model(birds, run):
    first = run("birds.csv", "--store", "runs.dcv", models="tree")
    second = run("birds.csv", "--store", "runs.dcv", models="tree,ridge")
    assert second.scores["tree"] == first.scores["tree"]
    assert dcv.load("runs.dcv").work.restored.to_dict() == {"tree": 3, "ridge": 0}


@pytest.mark.slow
def test_runs_are_listed_and_reported(birds, run, command):
    first = run("birds.csv", "--store", "runs.dcv", models="tree")
    second = run("birds.csv", "--store", "runs.dcv", "--cv", 4, models="linear,ridge")
    listed = command("runs", "runs.dcv", "--json").json["runs"]
    assert [(r["run"], r["models"], r["splits"]) for r in listed] == [
        (1, ["tree"], 3),
        (2, ["linear", "ridge"], 4),
    ]
    assert command("runs", "runs.dcv").out.splitlines()[2].endswith("linear, ridge")
    assert command("report", "runs.dcv", "--json").scores == second.scores
    assert "ridge" in Path("runs.html").read_text(encoding="utf-8")
    earlier = command("report", "runs.dcv", "--run", 1, "--output", "first.html", "--json")
    assert earlier.scores == first.scores
    assert "no run 9" in command("report", "runs.dcv", "--run", 9).mistake


@pytest.mark.parametrize("name", ["runs", "report"])
def test_another_file_is_no_store(birds, command, run, name):
    before = Path("birds.csv").read_bytes()
    assert "birds.csv" in command(name, "birds.csv").mistake
    assert command(name, "runs.dcv").mistake.startswith("no file")
    assert Path("birds.csv").read_bytes() == before


def test_an_unfinished_run_shows_how_far_it_came(birds, run, command):
    run("birds.csv", "--store", "runs.dcv", models="tree")
    with closing(sqlite3.connect("runs.dcv")) as database, database:
        database.execute("UPDATE runs SET finished = NULL")
    assert "unfinished, 3 fits done" in command("runs", "runs.dcv").out
