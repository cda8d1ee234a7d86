"""``dcv predict``: a saved model's predictions for the rows of a file."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from dcv.cli.messages import UsageError, as_usage_errors, listed, print_warning
from dcv.cli.models import are_plain_numbers
from dcv.cli.options import FileFormat
from dcv.cli.saved import SavedModel
from dcv.cli.summary import in_file_order
from dcv.cli.tables.columns import Column, frame_of
from dcv.cli.tables.table import Table, read_table
from dcv.cli.tables.totals import without_totals
from dcv.cli.writing import check_outputs, check_table_name, write_csv, write_table
from dcv.core.errors import counted


def predict(
    model_file: Path,
    file: Path,
    file_format: FileFormat,
    keep: list[str],
    output: Path | None,
    level: float | None,
) -> None:
    check_table_name("--output", output)
    check_outputs({"--output": output}, [model_file, file])
    with redirect_stdout(sys.stderr), as_usage_errors():  # the user's code may print
        model = SavedModel.load(model_file)
        half_width = None if level is None else _half_width(model, level)
        names = [column.name for column in model.columns]
        table = read_table(file, file_format, [*names, *keep], trusted=[*names, *keep])
        kept = {name: _as_written(table, name) for name in table.names_of(keep)}
        known = [*names, model.target]
        cells = {name: table.cells(table.stand_in(name, known)) for name in names}
        rows = without_totals(table, model.target, dropped=())
        values = {
            column.name: column.read(cells[column.name].take(rows)) for column in model.columns
        }
        X = _predictable(frame_of(values, rows), model.columns)
        answers = dict(model.predict(X).items())
    if half_width is not None:
        middle = answers["prediction"]
        answers |= {"low": middle - half_width, "high": middle + half_width}
    if taken := [name for name in kept if name == "row" or name in answers]:
        raise UsageError(f"the output has a column {taken[0]!r} of its own; rename the one to keep")
    predictions = in_file_order(kept | answers, table.n_rows)
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # data, whatever the console's code page
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(predictions, sys.stdout)
    else:
        write_table(predictions, output)


def _half_width(model: SavedModel, level: float) -> float:
    if not 0 < level < 1:
        raise UsageError(f"--interval is a share of rows, such as 0.9, and not {level:g}")
    if model.classes is not None:
        raise UsageError("--interval is for regression, and this model predicts classes")
    if model.errors is None:
        raise UsageError("--interval needs errors that this file lacks; save the model again")
    if model.errors.caveat:
        print_warning(model.errors.caveat)
    return model.errors.half_width(level)


def _as_written(table: Table, name: str) -> pd.Series:
    """Text stays text, so an id keeps its zeros. Parquet's whole numbers were read as floats."""
    column = table.columns[name]
    if not column.is_declared:
        return pd.Series(column.texts().cells, table.rows, object)
    numbers = pd.Series(column.numbers, table.rows)
    is_whole = (numbers.dropna() % 1 == 0).all() and numbers.abs().max() < 2**53
    return numbers.astype("Int64") if is_whole else numbers


def _predictable(X: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
    """Leave out empty rows, and any with a gap if the model never learnt to fill one."""
    gaps = X.isna()
    is_unusable = gaps.any(axis=1) if are_plain_numbers(columns) else gaps.all(axis=1)
    if is_unusable.any():
        first = is_unusable.idxmax()
        cause = f"data row {first:,} has no {listed(map(repr, X.columns[gaps.loc[first]]))}"
        if is_unusable.all():
            raise UsageError(f"no row has the values that the model needs: {cause}")
        print_warning(f"no prediction for {counted(is_unusable.sum(), 'row')} with gaps: {cause}")
    return X[~is_unusable]
