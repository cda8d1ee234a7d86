"""A file as people save it gives the clean file's result, or a message that names the cause."""

import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest

from dcv.cli.options import ColumnRoles, FileFormat
from dcv.cli.saved import SavedModel
from dcv.cli.tables.dataset import load_dataset
from dcv.cli.tables.parquet import connect
from dcv.cli.tables.table import read_table


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def with_line(text, at, line):
    lines = text.split("\n")
    return "\n".join([*lines[:at], line, *lines[at:]])


def with_cell(table, column, value, row=4):
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


def written(text, name="other.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def grouped(table, mark):
    """With a decimal comma, and this mark between thousands."""
    return table.assign(mass=[f"{m:_}".replace(".", ",").replace("_", mark) for m in table.mass])


SAME = {
    "semicolons": lambda t: csv(t, sep=";"),
    "decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "decimal commas in quotes": lambda t: csv(t, decimal=","),
    "commas for thousands": lambda t: csv(t.assign(mass=t.mass.map("{:,}".format))),
    "points for thousands": lambda t: csv(grouped(t, "."), sep=";", decimal=","),
    "spaces for thousands": lambda t: csv(grouped(t, "\u00a0"), sep="\t", decimal=","),
    "footer": lambda t: csv(t) + "\nSource: me,,,,\n",
    "totals": lambda t: csv(t) + f"wren,,{t.mass.sum()},,\n",
    "totals and means": lambda t: (
        csv(t) + f"Total,,{t.mass.sum():.0f},,\nMean,{t.wing.mean():.1f},{t.mass.mean():.0f},,\n"
    ),
    "totals first": lambda t: with_line(csv(t), 1, f"all,{t.wing.sum()},{t.mass.sum()},,"),
    "totals among dates": lambda t: csv(t) + f",,{t.mass.sum()},,Grand total\n",
    "subtotals": lambda t: (
        csv(t[:0])
        + "".join(
            csv(part, header=False) + f"{kind} Total,{part.wing.sum()},{part.mass.sum()},,\n"
            for kind, part in t.groupby("kind")
        )
        + f"Grand Total,{t.wing.sum()},{t.mass.sum()},,\n"
    ),
    "tabs": lambda t: csv(t, sep="\t"),
    "quotes everywhere": lambda t: csv(t, quoting=1),
    "spaces after separators": lambda t: csv(t).replace(",", ", "),
    "byte-order mark": lambda t: "\ufeff" + csv(t),
    "mixed line ends": lambda t: csv(t).replace("\n", "\r\n", 9),
    "old Mac line ends": lambda t: csv(t).replace("\n", "\r"),
    "old Mac line ends and a title": lambda t: "Birds\r\r" + csv(t).replace("\n", "\r"),
    "trailing separator in the header": lambda t: csv(t).replace("\n", ",\n", 1),
    "blank lines": lambda t: with_line(csv(t), 5, "\n  \n") + "\n\n",
    "bare separators": lambda t: with_line(csv(t), 5, ",,,,") + ",,,,\n",
    "trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "title": lambda t: "Kind\n\n" + csv(t),
    "title from a spreadsheet": lambda t: "Birds,2021,,,\n,,,,\n" + csv(t),
    "export details": lambda t: "# by: me\n# on: Monday\n" + csv(t),
    "row of units": lambda t: with_line(csv(t), 1, ",cm,g,,"),
    "header in capitals": lambda t: csv(t.rename(columns=str.upper)),
    "columns reversed": lambda t: csv(t[t.columns[::-1]]),
    "row labels": lambda t: t.to_csv(),
    "row labels, as R writes them": lambda t: t.to_csv(index_label=False),
    "trailing separator below the header": lambda t: (
        csv(t[:0]) + csv(t, header=False).replace("\n", ",\n")
    ),
    "NA for gaps": lambda t: csv(t, na_rep="NA"),
    "a label in capitals": lambda t: csv(with_cell(t, "kind", "FINCH")),
    "accents apart": lambda t: csv(t).replace("ü", "u\u0308", 3),
    "day first": lambda t: csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: csv(t, date_format="%m/%d/%y"),
    "month's name": lambda t: csv(t, date_format="%d %b %Y"),
}


def inputs(file):
    """All that a run takes from a file."""
    table = read_table(Path(file), FileFormat(), ["kind"])
    problem = load_dataset(table, ColumnRoles("kind", None, None, [], []), None)
    X = problem.X.rename(columns=str.lower).assign(kind=problem.y).sort_index(axis=1)
    return X.to_csv(index=False), {column.name.lower(): column.kind for column in problem.columns}


@pytest.fixture
def outcome(run):
    def of(file, *flags):
        ended = run(file, *flags, "--cv", "shuffle:1", "--scoring", "neg_log_loss", models="linear")
        return pytest.approx(ended.scores), sorted(ended.json["columns"].values())

    return of


@pytest.fixture
def clean(birds, outcome):
    scores, kinds = outcome("birds.csv")
    return scores.expected, kinds


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_is_read_as_the_clean_file_is(birds, variant):
    assert inputs(written(SAME[variant](birds))) == inputs("birds.csv")


@pytest.mark.slow
def test_parquet_gives_the_clean_result(birds, outcome, clean):
    birds.astype({"site": "category"}).assign(tags=[[1]] * 60).to_parquet("birds.parquet")
    assert outcome("birds.parquet") == clean


def test_a_workbook_with_a_title_gives_the_clean_result(birds, outcome, clean, run):
    with pd.ExcelWriter("birds.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="notes", index=False)
        birds.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Birds"
    assert outcome("birds.xlsx", "--sheet", "data") == clean
    assert "reading sheet 'notes', the first of 2; --sheet" in run("birds.xlsx").err
    assert run("birds.xlsx", "--sheet", "Dta").mistake == "no sheet 'Dta'; did you mean 'data'?"


def test_an_error_in_a_workbook_is_named(birds, run):
    birds.to_excel("birds.xlsx", index=False)
    book = openpyxl.load_workbook("birds.xlsx")
    book.active["C3"] = "#DIV/0!"
    book.save("birds.xlsx")
    assert "'mass' has '#DIV/0!' in data row 2" in run("birds.xlsx").mistake


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(birds, run, outcome, clean, encoding):
    file = written(csv(birds), encoding=encoding)
    assert "--encoding" in run(file).mistake
    assert outcome(file, "--encoding", encoding) == clean


def test_a_decimal_mark_that_is_given_stands(birds, run):
    assert run("birds.csv", "--decimal", ",").mistake.endswith("pass --decimal .")


@pytest.mark.parametrize(
    ("cells", "as_thousands"),
    [(["3,600", "4,250"], "."), (["3.600", "950"], ","), (["3.600", "4.250"], ",")],
)
def test_an_ambiguous_number_is_asked_for(run, cells, as_thousands):
    file = written("kind;mass\n" + f"a;{cells[0]}\nb;{cells[1]}\n" * 5)
    assert f"{cells[0]!r} in data row 1, which is an ambiguous number" in run(file).mistake
    for mark in ".,":
        table = read_table(Path(file), FileFormat(decimal=mark), ["kind"])
        assert table.cells("mass").numbers("")[0] == (3600 if mark == as_thousands else 3.6)


def test_other_columns_settle_an_ambiguous_number(command):
    file = Path(written("a;b;c\n3,600;3.600;1.234,5\n"))
    table = read_table(file, FileFormat(), ["a"])
    assert [table.cells(name).numbers("")[0] for name in "abc"] == [3.6, 3600, 1234.5]


def test_a_few_lists_of_answers_are_no_decimal_commas(run):
    assert "'1,2' in data row 1" in run(written("kind,x\n" + 'a,"1,2"\nb,3\n' * 9)).mistake


@pytest.mark.parametrize("others", [["ZA", "BW"], ["EMEA", "APAC"], ["Europe", "Asia"]])
@pytest.mark.slow
def test_na_that_may_be_a_class_is_asked_for(birds, run, command, others):
    file = written(csv(birds.assign(kind=np.repeat(["NA", *others], 20))))
    assert "'NA' in 20 rows, which may be a class or a gap" in run(file).mistake
    assert run(file, "--target-na", "gap").json["classes"] == sorted(others)
    found = run(file, "--target-na", "class", "--save", "model.pkl").json
    assert (found["rows"], found["classes"]) == (60, sorted(["NA", *others]))
    assert '"NA"' in command("predict", "model.pkl", file).out


def test_a_few_na_among_words_are_gaps(birds, run):
    assert run(written(csv(with_cell(birds, "kind", "NA")))).json["rows_without_target"] == 1


@pytest.mark.slow
def test_na_among_codes_is_a_category_and_a_group(birds, run, command):
    file = written(csv(birds.assign(site=["NA", "ZA", "BW"] * 20)))
    assert run(file, "--group", "site", "--cv", "loo").json["splits"] == 3
    run(file, "--save", "model.pkl")
    assert SavedModel.load(Path("model.pkl")).columns[2].categories == ("BW", "NA", "ZA")
    assert command("predict", "model.pkl", file).err == ""


def test_a_row_of_totals_is_left_out_of_the_scores(numbers, run):
    ended = run(written(csv(pd.concat([numbers, numbers.sum().to_frame().T]))), target="y")
    assert "leaving out 1 row as totals (data row 61)" in ended.err
    assert ended.scores == run("numbers.csv", target="y").scores
    assert (ended.json["rows"], ended.json["rows_without_target"]) == (60, 0)


def test_a_last_row_that_is_only_called_total_stays(birds, run):
    assert run(written(csv(with_cell(birds, "site", "Total", row=59)))).json["rows"] == 60


def test_predict_leaves_out_the_totals_that_run_left_out(birds, run, command):
    file = written(SAME["totals among dates"](birds))
    run(file, "--save", "model.pkl")
    found = command("predict", "model.pkl", file).table
    assert found.prediction.isna().tolist() == [False] * 60 + [True]


def test_rows_that_only_look_like_totals_stay(birds, run):
    birds["site"] = ["Shell", "Esso", "Total"] * 20
    birds["steps"] = [1, -1, 2, -2] * 14 + [1, 1, 0, 2]
    birds["dose"] = 2.0 ** np.arange(-59, 1)
    assert run(written(csv(birds))).json["rows"] == 60


@pytest.mark.parametrize("separator", ";|\t")
def test_decimal_commas_are_not_taken_for_separators(command, separator):
    rows = [f"{at},5;{2 * at},25;{3 * at},125\n" for at in range(600, 1001)]
    text = "Report\n" + "".join(rows) + "1;2;3\n"
    file = Path(written(text.replace(";", separator)))
    table = read_table(file, FileFormat(has_header=False), ["1"])
    found = [table.cells(name).as_numbers[-2:].tolist() for name in table.columns]
    assert found == [[1000.5, 1], [2000.25, 2], [3000.125, 3]]


def test_commas_still_separate_quoted_decimal_commas(command):
    file = Path(written("x,a;b\n" + '"1,5",c;d\n' * 9))
    assert list(read_table(file, FileFormat(decimal=","), ["x"]).columns) == ["x", "a;b"]


def test_ambiguous_dates_are_asked_for(birds, run, outcome):
    birds["seen"] = pd.date_range("2015-01-01", periods=60, freq="MS")
    file = written(csv(birds, date_format="%d/%m/%Y"))
    assert "'01/02/2015' in data row 2, which is an ambiguous date" in run(file).mistake
    scores, kinds = outcome(written(csv(birds), "iso.csv"))
    assert outcome(file, "--date-format", "%d/%m/%Y") == (scores.expected, kinds)


REFUSED = {
    "stray word": (lambda t: csv(with_cell(t, "mass", "heavy")), "'heavy' in data row 5"),
    "infinity": (lambda t: csv(with_cell(t, "mass", "inf")), "'inf' in data row 5"),
    "underscore": (lambda t: csv(with_cell(t, "mass", "1_2")), "'1_2' in data row 5"),
    "code among dates": (lambda t: csv(with_cell(t, "seen", "-999")), "'-999' in data row 5"),
    "stray date": (lambda t: csv(with_cell(t, "seen", "today")), "'today' in data row 5"),
    "units": (lambda t: csv(t.assign(mass=t.mass.map("{} g".format))), "without units"),
    "thousands": (lambda t: csv(t.assign(mass=t.mass.map("{:,.0f}".format))), "ambiguous number"),
    "points for thousands": (
        lambda t: csv(t.assign(mass=t.mass.map("{:,.0f}".format).str.replace(",", "."))),
        "if the '.' marks thousands pass --decimal ,",
    ),
    "one decimal comma": (lambda t: csv(with_cell(t, "wing", "1,250")), "'1,250' in data row 5"),
    "trailing minus": (lambda t: csv(t.assign(mass=t.mass.map("{}-".format))), "no number"),
    "mostly below a limit": (
        lambda t: csv(t.assign(mass=t.mass.astype(object).where(t.index > 40, "<LOD"))),
        "'<LOD' in data row 1",
    ),
    "a field too many": (
        lambda t: csv(t) + "wren,1,2,north,2021-01-01,x\n",
        "data row 61 has 'x' in column 6, which has no name",
    ),
    "a field too many before an empty one": (
        lambda t: with_line(csv(t), 3, "wren,1,250,2,north,"),
        "data row 3 has 6 fields where 5 are expected",
    ),
    "an open quote": (lambda t: with_line(csv(t), 3, '"wren,1,2,north,'), "stray quote"),
    "one name twice": (lambda t: csv(t).replace("mass", "wing"), "2 columns are named 'wing'"),
    "no header": (lambda t: csv(t, header=False), "pass --no-header"),
    "spaces": (lambda t: csv(t, sep=" "), "pass --separator whitespace"),
    "data above the header": (lambda t: csv(t[:1], header=False) + csv(t), "row 1 looks like data"),
    "only a header": (lambda t: csv(t[:0]), "no rows of data"),
    "nothing": (lambda t: "", "no rows of data"),
}


@pytest.mark.parametrize("variant", REFUSED)
def test_a_doubtful_file_is_refused_with_the_cause(birds, run, variant):
    make, cause = REFUSED[variant]
    assert cause in run(written(make(birds))).mistake


REMARKED = {
    "short row": (lambda t: csv(t) + "wren,12\n", "more fields than 1 row (first data row 61"),
    "short codes": (
        lambda t: csv(t.assign(gene=["AA", "Aa", "AA"] * 20)),
        "'Aa' is kept apart from 'AA'",
    ),
    "few numbers with units": (
        lambda t: csv(t.assign(term=["36 months", "60 months"] * 30)),
        "'term' is read as labels",
    ),
}


@pytest.mark.parametrize("variant", REMARKED)
def test_an_oddity_gets_a_warning(birds, run, variant):
    make, remark = REMARKED[variant]
    ended = run(written(make(birds)), models="baseline")
    assert ended.code == 0
    assert remark in ended.err


def test_no_line_is_taken_for_a_comment_or_quoted_by_an_apostrophe(birds, run):
    birds.loc[[0, 1, 2], "site"] = ["#1", "'t Zand", "Smiths'"]
    assert run(written(csv(birds[["site", "kind", "mass"]]))).json["rows"] == 60


def test_categorical_takes_a_column_as_it_is_written(birds, run):
    file = written(csv(birds.assign(rooms=["1", "2", "3+"] * 20)))
    assert "--categorical" in run(file).mistake
    assert run(file, "--categorical", "rooms").json["columns"]["rooms"] == "category"


def test_long_ids_in_parquet_stay_apart(birds, run):
    birds.assign(nest=2**60 + np.arange(60) % 6).to_parquet("birds.parquet")
    assert run("birds.parquet", "--group", "nest", "--cv", "loo").json["splits"] == 6


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.slow
def test_a_path_is_no_pattern_and_no_partition(birds, run, suffix):
    Path("year=1").mkdir()
    for name, rows in {"a[1]": birds, "a1": birds[::2]}.items():
        getattr(rows, f"to_{suffix}")(f"year=1/{name}.{suffix}", index=False)
    found = run(f"year=1/a[1].{suffix}").json
    assert (found["rows"], list(found["columns"])) == (60, ["wing", "mass", "site", "seen"])
    assert run(f"year=1/*.{suffix}").mistake.startswith("no file")


def test_a_url_is_no_path(run):
    assert "not URLs" in run("file:///birds.csv").mistake


def test_duckdb_fetches_no_extensions():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert connect().execute(query).fetchall() == [("false",), ("false",)]


@pytest.mark.parametrize("name", ["birds.parquet", "birds.xlsx", "birds.json"])
def test_a_file_of_another_format_is_refused(birds, run, name):
    assert name in run(written(csv(birds), name)).mistake


@pytest.mark.parametrize("name", ["birds.csv", "birds.parquet", "birds.xlsx"])
def test_a_file_too_large_for_memory_is_refused(birds, run, monkeypatch, name):
    birds.to_parquet("birds.parquet")
    birds.to_excel("birds.xlsx", index=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5_000))
    assert "would need about" in run(name).mistake


@pytest.mark.parametrize("form", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%y-%b-%d", "%d.%m.%y"])
@pytest.mark.slow
def test_a_short_year_that_could_be_the_day_is_asked_for(birds, run, form):
    file = written(csv(birds, date_format=form))
    assert f"--date-format '{form}'" in run(file).mistake
    assert run(file, "--date-format", form).scores == run("birds.csv").scores


@pytest.mark.parametrize(("start", "is_cut"), [("1960", True), ("1995", False)])
def test_short_years_around_the_cut_of_the_century_are_asked_for(birds, run, start, is_cut):
    birds["seen"] = pd.date_range(start, periods=60, freq="100D")
    file = written(csv(birds, date_format="%m/%d/%y"))
    ended = run(file, models="baseline")
    assert (ended.code, "century is unclear" in ended.err) == (2 * is_cut, is_cut)
    assert run(file, "--date-format", "%m/%d/%y", models="baseline").code == 0


@pytest.mark.parametrize(
    ("line", "n_after"), [('"a,1,2', 0), ('"a,1,2', 500), ('a,1,"2', 500), ("a,1,250,", 500)]
)
def test_a_broken_row_far_into_a_file_is_named(run, line, n_after):
    start = 'kind,x,z\n\n"a\n\nb",1,2\n' + "a,1,2\nb,2,3\n" * 12_500
    cause = run(written(f"{start}{line}\n" + "b,2,3\n" * n_after)).mistake
    assert re.search("25,?00[2-7]", cause)


@pytest.mark.parametrize("n_rows", [1, 30])
def test_rows_between_ditto_marks_are_refused(birds, run, n_rows):
    birds.loc[[10, 10 + n_rows], "site"] = "ditto"
    file = written(csv(birds).replace("ditto", '"'))
    assert f"swallowed {n_rows} row" in run(file).mistake
    assert run(file, "--trust", "site").json["rows"] == 60 - n_rows


def test_line_breaks_in_quotes_are_text(birds, run):
    ended = run(written(csv(birds.assign(note=["a, b\n\nc", "\nd\n", "e"] * 20))))
    assert (ended.json["rows"], "quote" in ended.err) == (60, False)


CODES = [["1.1", "1.10", "1.2"], ["001", "01", "2"], [str(9 * 10**17 + n) for n in (1, 2, 999)]]


@pytest.mark.parametrize("codes", CODES)
@pytest.mark.slow
def test_codes_that_are_one_number_stay_apart(birds, run, codes):
    file = written(csv(birds.assign(code=codes * 20)))
    assert run(file, target="code").json["classes"] == codes
    assert run(file, "--group", "code", "--cv", "loo").json["splits"] == 3
    assert "are read as one number" in run(file).err
    roles = ColumnRoles("kind", None, None, [], ["code"])
    problem = load_dataset(read_table(Path(file), FileFormat(), ["kind"]), roles, None)
    assert problem.columns[-1].categories == tuple(codes)


def test_long_decimal_codes_in_parquet_stay_apart(birds, run):
    birds.assign(code=list(map(Decimal, CODES[2])) * 20).to_parquet("birds.parquet")
    assert run("birds.parquet", target="code").json["classes"] == CODES[2]


def test_parquet_names_that_differ_in_case_are_read_as_they_are(numbers, run):
    table = numbers.set_axis(["t", "T_1", "c", "T"], axis=1)
    table.insert(0, "nested", [{"t": [1], "u": 2}] * 60)
    table.to_parquet("cases.parquet")
    found = run("cases.parquet", target="T").json
    assert (found["target"], list(found["columns"])) == ("T", ["t", "T_1", "c"])


def test_parquet_is_not_written_under_other_names(birds, run, command):
    file = written(csv(birds.assign(kind=["AA", "Aa", "aa"] * 20)))
    assert "'ridge:AA' and 'ridge:Aa'" in run(file, "--oof", "oof.parquet").mistake
    run(file, "--oof", "oof.csv", "--save", "model.pkl", models="linear")
    assert list(pd.read_csv("oof.csv"))[-3:] == ["linear:AA", "linear:Aa", "linear:aa"]
    assert "letter case" in command("predict", "model.pkl", file, "--output", "p.parquet").mistake
