"""``dcv run --importance`` speaks of the file's own columns, whatever they are called."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ODD = "<b>$x_$</b>\x1b[2J"


@pytest.fixture
def file(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(90, 2)), columns=[ODD, "007"])
    table["colour"] = random.choice(["red", "green", "blue"], 90)
    table["y"] = table[ODD] + 4 * (table["colour"] == "red") + random.normal(size=90) / 2
    table.to_csv(path := tmp_path / "table.csv", index=False)
    return path


@pytest.mark.slow
def test_json_has_the_best_models_columns_before_encoding(run, file):
    found = run(file, "--importance", models="baseline,ridge", target="y").json["importance"]
    assert (found["model"], found["metric"]) == ("ridge", "r2")
    assert [row["column"] for row in found["columns"]] == ["colour", ODD, "007"]
    assert [row["low"] > 0 for row in found["columns"]] == [True, True, False]


@pytest.mark.slow
def test_the_table_is_printed_and_reported_with_names_as_text(command, file):
    flags = "--models", "ridge,tree", "--stack", "--jobs", 1, "--report", "report.html"
    ended = command("run", file, "--target", "y", "--importance", *flags)
    assert ended.code == 0, ended.err
    lines = ended.out.partition("when a column is permuted:\n\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == ["column", "colour", ascii(ODD)[1:-1], "007"]
    assert [lines[at].endswith("helps") for at in (1, 3)] == [True, False]
    page = Path("report.html").read_text("utf-8").partition('id="importance"')[2]
    assert "&lt;b&gt;$x_$&lt;/b&gt;" in page
    assert "<b>$x" not in page
    assert ">007<" in page
