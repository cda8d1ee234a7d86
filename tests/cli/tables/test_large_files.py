"""Past the rows that are looked at first, an odd line has the effect that it has among them."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dcv.cli.messages import UsageError
from dcv.cli.options import FileFormat
from dcv.cli.tables import delimited
from dcv.cli.tables.table import read_table
from tests.cli.tables.test_files import inputs, with_line, written


@pytest.mark.parametrize(
    "line",
    [
        "wren,1,heavy,north,2021-01-01",
        "wren,1,1_0,north,2021-01-01",
        "wren,1,1e999,north,2021-01-01",
        "wren,1, NA,north,2021-01-01",
        "wren,1,true,north,2021-01-01",
        'wren,1,"1,200.5",north,2021-01-01',
        'wren,1,2,"a ""b"",\nc",2021-01-01',
        "wren,1",
        "",
        'wren,1,2,5" up,2021-01-01',
        'wren,1,2,"north,2021-01-01',
        "wren,1,2,north,2021-01-01,",
    ],
)
def test_an_odd_line_has_the_effect_that_it_has_in_a_small_file(birds, line, monkeypatch, capsys):
    def effect():
        try:
            return inputs(file), capsys.readouterr().err
        except UsageError as error:
            return str(error)

    file = written(with_line(Path("birds.csv").read_text("utf-8"), 55, line))
    expected = effect()
    monkeypatch.setattr(delimited, "_FIRST_LINES", 20)
    assert effect() == expected


def test_numbers_keep_every_digit_and_codes_their_zeros(command):
    numbers = np.random.default_rng(0).normal(size=90) * 10.0 ** np.arange(-45, 45)
    codes = ["a"] * 10 + ["007", "7"] * 40
    pd.DataFrame({"x": numbers, "code": codes}).to_csv("t.csv", index=False)
    columns = read_table(Path("t.csv"), FileFormat(), ["x"]).columns
    assert columns["x"].numbers.tolist() == numbers.tolist()
    assert columns["code"].texts().cells.tolist() == codes


def test_a_regular_file_with_gaps_is_parsed_only_once(birds, monkeypatch):
    birds[["kind", "site", "wing"]].to_csv("t.csv", index=False)
    monkeypatch.delattr(delimited._Body, "_counted_widths")
    assert read_table(Path("t.csv"), FileFormat(), ["kind"]).columns["wing"].numbers is not None


@pytest.mark.slow
def test_a_file_that_pandas_reads_in_parts_keeps_its_text(command):
    """In most parts, the codes are all numbers."""
    codes = ["a"] * 10 + ["007", "7"] * 600_000
    Path("t.csv").write_text("Title\nx,code\n" + "".join(f"0.125,{code}\n" for code in codes))
    columns = read_table(Path("t.csv"), FileFormat(), ["x"]).columns
    assert columns["code"].texts().cells.tolist() == codes


@pytest.mark.parametrize(
    "text",
    [
        'a,b\n\n1\n,\n"x,\ny",2,"p\n,",3,"\n",4,5\n5" up,"a ""b"""c\n',
        "a\n" + ",".join('"\n"' for _ in range(40)),
        'a,b\n1,"2\n3,4\n',
    ],
)
def test_rows_keep_their_own_length(text):
    expected = list(csv.reader(io.StringIO(text)))
    is_open = text.endswith("3,4\n")
    assert delimited._first_rows(text, ",") == (expected[:-1] if is_open else expected)
