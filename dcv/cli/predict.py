"""``dcv predict``: a saved model's predictions for the rows of a file."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError, as_usage_errors, listed, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.saved import SavedModel
from dcv.cli.tables.columns import Column, are_plain_numbers, frame_of
from dcv.cli.tables.table import Table, read_table
from dcv.cli.tables.totals import without_totals
from dcv.cli.writing import check_outputs, check_table_name, in_file_order, write_csv, write_table
from dcv.core.class_columns import on_classes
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
        if level is not None:
            _check_interval(model, level)
        wanted = [*(column.name for column in model.columns), *keep]
        table = read_table(file, file_format, wanted, trusted=wanted)
        kept = {name: _as_written(table, name) for name in table.names_of(keep)}
        answers = dict(_answers(model, _features(model, table), level).items())
    if taken := [name for name in kept if name == "row" or name in answers]:
        raise UsageError(f"the output has a column {taken[0]!r} of its own; rename the one to keep")
    predictions = in_file_order(kept | answers, table.n_rows)
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # data, whatever the console's code page
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(predictions, sys.stdout)
    else:
        write_table(predictions, output)


def _check_interval(model: SavedModel, level: float) -> None:
    if not 0 < level < 1:
        raise UsageError(f"--interval is a share of rows, such as 0.9, and not {level:g}")
    if model.classes is not None:
        raise UsageError("--interval is for regression, and this model predicts classes")
    if model.final._intervals is None:
        raise UsageError("--interval needs errors that this file lacks; save the model again")


def _answers(model: SavedModel, X: pd.DataFrame, level: float | None) -> pd.DataFrame:
    """Tabulate the predictions, with the bounds or the probabilities that the model gives."""
    final = model.final
    answers = {"prediction": np.ravel(final.predict(X))}
    if level is not None:
        answers["low"], answers["high"] = final.predict_interval(X, level).T
    if model.classes is not None and hasattr(final, "predict_proba"):
        found = on_classes(np.array(model.classes), final.predict_proba(X), "predict_proba", final)
        titles = [f"probability:{label}" for label in model.classes]
        answers |= dict(zip(titles, np.minimum(found, 1, dtype=float).T, strict=True))
    return pd.DataFrame(answers, X.index)


def _features(model: SavedModel, table: Table) -> pd.DataFrame:
    """Read the model's columns as the training file's were read, in the rows that it can take."""
    known = [*(column.name for column in model.columns), model.target]
    found = [(column, table.cells(table.stand_in(column.name, known))) for column in model.columns]
    rows = without_totals(table, model.target, dropped=())
    values = {column.name: column.read(cells.take(rows)) for column, cells in found}
    return _without_unusable_rows(frame_of(values, rows), model.columns)


def _as_written(table: Table, name: str) -> pd.Series:
    """Return a column to copy to the output. Text stays text, so that an id keeps its zeros.

    Parquet's whole numbers were read as floats, and become whole again.
    """
    column = table.columns[name]
    if not column.is_typed:
        return pd.Series(column.texts().cells, table.rows, object)
    numbers = pd.Series(column.numbers, table.rows)
    is_whole = (numbers.dropna() % 1 == 0).all() and numbers.abs().max() < 2**53
    return numbers.astype("Int64") if is_whole else numbers


def _without_unusable_rows(X: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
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
