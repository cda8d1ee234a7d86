"""Files without a header, compressed and aligned ones, and workbooks with odd cells."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile
from datetime import time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from dcv.cli.tables import memory
from tests.cli.tables.test_files import csv, inputs, written


@pytest.fixture
def iris(command):
    data = load_iris(as_frame=True)
    table = data.data.assign(species=data.target_names[data.target])
    table.to_csv("iris.csv", index=False)
    return table


@pytest.mark.parametrize("value", ["setosa", "versicolor", "4.9"])
def test_a_value_is_not_taken_for_a_column(iris, run, value):
    assert (
        f"{value!r} is no column, but a value in the column"
        in run("iris.csv", target=value).mistake
    )
    assert "pass --no-header" in run(written(csv(iris, header=False)), target=value).mistake


def test_a_column_may_be_named_like_one_of_its_values(birds, run):
    file = written("Birds\n" + csv(birds.rename(columns={"kind": "wren"})))
    ended = run(file, target="wren")
    assert ended.json["rows"] == 60 and "skipping 1 row above the table" in ended.err


def test_names_may_be_numbers_as_in_spectra(iris, run):
    file = written("Spectra\n" + csv(iris.set_axis([400, 410, 420, 430, "kind"], axis=1)))
    assert run(file).scores == run("iris.csv", target="species").scores


def test_a_file_without_a_header_is_read_and_predicted(iris, run, command):
    file = written(csv(iris, header=False), "iris.data")
    ended = run(file, "--no-header", "--save", "model.pkl", target="5")
    assert ended.scores == run("iris.csv", target="species").scores
    assert len(command("predict", "model.pkl", file, "--no-header").table) == 150


@pytest.mark.parametrize("form", ["R", "aligned"])
def test_columns_between_blanks(iris, run, form):
    iris = iris.set_axis([*"abcd", "kind"], axis=1)
    text = iris.to_csv(sep=" ", index_label=False, quoting=2) if form == "R" else iris.to_string()
    ended = run(written(text, "iris.dat"), "--separator", "whitespace")
    assert ended.scores == run("iris.csv", target="species").scores


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file(birds, run, suffix, module):
    packed = module.compress(Path("birds.csv").read_bytes())
    (file := Path(f"birds.csv.{suffix}")).write_bytes(packed)
    assert inputs(file) == inputs("birds.csv")
    file.write_bytes(packed[:-20])
    assert "cannot read" in run(file).mistake


def test_a_small_file_that_unpacks_to_too_much_is_refused(run, monkeypatch):
    Path("big.csv.gz").write_bytes(gzip.compress(b"kind,x\n" + b"a,1\n" * 2_000_000))
    monkeypatch.setattr(memory, "_memory_limit", lambda: 50_000_000)
    assert "would need about" in run("big.csv.gz").mistake


def workbook(rows, edit=lambda xml: xml):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as old, zipfile.ZipFile("book.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            new.writestr(name, edit(text) if name.endswith("sheet1.xml") else text)
    return "book.xlsx"


@pytest.mark.parametrize(
    "as_time",
    [
        lambda minutes: time(*divmod(minutes, 60)),
        lambda minutes: timedelta(minutes=3 * minutes),
        lambda minutes: time(*divmod(minutes, 60)).strftime("%I:%M %p"),
    ],
    ids=["time of day", "duration", "text"],
)
def test_times_are_numbers(run, as_time):
    minutes = np.random.default_rng(0).permutation(1440)[:60].tolist()
    ended = run(
        workbook([["at", "y"], *([as_time(m), m / 7] for m in minutes)]),
        "--trust=at",
        models="linear",
        target="y",
    )
    assert ended.scores == {"linear": pytest.approx(1)}


def test_a_few_ratios_stay_categories(birds, run):
    file = written(csv(birds.assign(dilution=["1:10", "1:20", "1:40"] * 20)))
    assert run(file).json["columns"]["dilution"] == "category"


def test_a_formula_needs_its_saved_value(run):
    rows = [
        ["x", "twice", "y"],
        *([n, f"=2*A{n + 2}" if n == 3 else 2 * n, n % 7 / 3] for n in range(30)),
    ]
    assert "cell B5 has no saved value" in run(workbook(rows), target="y").mistake

    def as_empty_text(xml):
        return xml.replace('r="B5"', 'r="B5" t="str"')

    assert run(workbook(rows, as_empty_text), target="y").json["rows"] == 30


@pytest.mark.slow
def test_empty_cells_cost_nothing(run):
    rows = [["x", "y"], *([n % 17, n / 3] for n in range(2000))]
    file = workbook(rows, lambda xml: xml.replace("</row>", '<c r="XFD1" s="0"/></row>'))
    tracemalloc.start()
    try:
        assert run(file, target="y").json["rows"] == 2000
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    far = workbook(rows, lambda xml: xml.replace('<row r="2001"', '<row r="2000000000"'))
    assert "it has a row 2,000,000,000" in run(far, target="y").mistake


@pytest.mark.slow
def test_a_measurement_with_some_ties_is_no_subject_id(run):
    """The data is from Motor Trend, 1974, by way of Henderson and Velleman (1981)."""
    cars = {
        "hp": "110 110 93 110 175 105 245 62 95 123 123 180 180 180 205 215 230 66 52 65 97 150 "
        "150 245 175 66 91 113 264 175 335 109",
        "am": " ".join("11100000000000000111000001111111"),
        "vs": " ".join("00110101111000000111100001010001"),
        "cyl": " ".join("66468684466888888444488884448684"),
    }
    file = written(csv(pd.DataFrame({name: text.split() for name, text in cars.items()})))
    assert not [y for y in ("am", "vs", "cyl") if "subject" in run(file, target=y).err]
