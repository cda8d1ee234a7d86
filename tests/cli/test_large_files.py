"""A large regular file is read without DuckDB's rewriting it, and gives what a small one would."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcv.cli.messages import UsageError
from dcv.cli.options import FileFormat
from dcv.cli.tables import grid, reading
from dcv.cli.tables.grid import Grid
from dcv.cli.tables.rows import pieces
from dcv.cli.tables.table import read_table
from tests.cli.test_files import SAME, inputs, with_line, written


@pytest.fixture
def rewritten(monkeypatch):
    """Makes a small file count as large and come in parts, and lists those that are rewritten."""
    monkeypatch.setattr(reading, "_BYTES_SNIFFED", 300)
    monkeypatch.setattr(grid, "_BYTES_PARSED", 1)
    monkeypatch.setattr(grid, "_FEWEST_ROWS_PARSED", 25)
    calls, of_rows = [], Grid.of_rows
    monkeypatch.setattr(Grid, "of_rows", lambda rows: calls.append(rows) or of_rows(rows))
    return calls


@pytest.mark.parametrize(
    "variant",
    [
        "semicolons",
        "quotes everywhere",
        "byte-order mark",
        "mixed line ends",
        "blank lines",
        "title",
    ],
)
def test_a_regular_file_is_taken_as_it_is(birds, variant, request):
    expected, rewritten = inputs("birds.csv"), request.getfixturevalue("rewritten")
    assert inputs(written(SAME[variant](birds))) == expected
    assert not rewritten


@pytest.mark.parametrize(
    ("line", "is_regular"),
    [
        ("wren,1,heavy,north,2021-01-01", True),
        ("wren,1,1_0,north,2021-01-01", True),
        ("wren,1,1e999,north,2021-01-01", True),
        ("wren,1, NA,north,2021-01-01", True),
        ("wren,1,2\0x,no\0rth,2021-01-01", True),
        ('wren,1,2,"a ""b"",\nc",2021-01-01', True),
        ("wren,1", True),
        ('wren,1,2,5" up,2021-01-01', False),
        ('wren,1,2,"north,2021-01-01', False),
        ("wren,1,2,north,2021-01-01,x", False),
    ],
)
def test_an_odd_line_has_the_effect_that_it_has_in_a_small_file(
    birds, line, is_regular, request, capsys
):
    def effect():
        try:
            return inputs(file), capsys.readouterr().err
        except UsageError as error:
            return str(error)

    file = written(with_line(Path("birds.csv").read_text("utf-8"), 55, line))
    expected, rewritten = effect(), request.getfixturevalue("rewritten")
    assert effect() == expected
    assert bool(rewritten) != is_regular


def test_numbers_keep_every_digit_and_codes_their_zeros(command, rewritten):
    numbers = np.random.default_rng(0).normal(size=90) * 10.0 ** np.arange(-45, 45)
    codes = ["a"] * 10 + ["007", "7"] * 40
    pd.DataFrame({"x": numbers, "code": codes}).to_csv("t.csv", index=False)
    columns = read_table(Path("t.csv"), FileFormat(), ["x"]).columns
    assert columns["x"].numbers.tolist() == numbers.tolist()
    assert columns["code"].texts().cells.tolist() == codes


CELLS = st.text('a1 ,"\né', max_size=4)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=6))
def test_a_grid_gives_back_its_rows(rows):
    found = Grid.of_rows(rows)
    assert list(map(found.fields, range(len(found.widths)))) == rows
    assert found.widths.tolist() == list(map(len, rows))
    assert found.is_filled.tolist() == [bool("".join(row).strip()) for row in rows]
    every = np.arange(len(rows))
    columns = [column.texts().cells.tolist() for column in found.columns(every, ".")]
    assert columns == found.cells(every).T.tolist()


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=6), st.integers(0, 9))
def test_pieces_end_between_rows(rows, size):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    content = text.getvalue().encode()
    texts = [io.StringIO(content[piece].decode()) for piece in pieces(content, size)]
    assert [row for piece in texts for row in csv.reader(piece)] == rows


@pytest.mark.parametrize(("stray", "is_plain"), [("2,5e1", True), ("1.500", False)])
def test_a_point_is_no_number_among_decimal_commas(command, rewritten, stray, is_plain):
    Path("t.csv").write_text("x;y\n" + "1,5;1\n" * 151 + f"{stray};1\n" + "1,5;1\n" * 9)
    numbers = read_table(Path("t.csv"), FileFormat(decimal=","), ["x"]).columns["x"].numbers
    assert numbers[150:152].tolist() == [1.5, 25] if is_plain else numbers is None
    assert not rewritten


def test_fields_are_counted_in_rows_of_every_length():
    widths = [*range(2, 140), 257, 70_000, 2]
    content = b"".join(b"," * (width - 1) + b"\n" for width in widths)
    assert Grid(content, ",").widths.tolist() == widths
