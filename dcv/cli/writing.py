"""Output files: their paths checked before the work, and tables written as data."""

import csv
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from dcv.cli.messages import UsageError, print_message
from dcv.cli.tables.parquet import connect
from dcv.reporting.atomic_write import drafting

_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)\s*[-+=@]|[\t\r]")


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Check that each output, given by its flag, is writable and overwrites no file in use."""
    taken = {path.resolve(): "an input" for path in inputs}
    for flag, path in outputs.items():
        if path is None:
            continue
        for other, owner in taken.items():
            is_link = path.exists() and other.exists() and path.samefile(other)
            if is_link or path.resolve() == other:
                raise UsageError(f"{flag} {path} would overwrite {owner}; choose another path")
        taken[path.resolve()] = f"the file of {flag}"
        _check_writable(flag, path)


def check_table_name(flag: str, path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise UsageError(f"{flag} {path} must end in .csv, .tsv or .parquet")


def check_column_names(names: Iterable[str], path: Path | None) -> None:
    """Refuse Parquet columns that differ only in letter case, since DuckDB would rename one."""
    if path is None or path.suffix.lower() != ".parquet":
        return
    seen: dict[bytes, str] = {}
    for name in names:
        if (other := seen.setdefault(name.encode().lower(), name)) != name:
            raise UsageError(
                f"{path} cannot have both the columns {other!r} and {name!r}, which differ only "
                "in letter case; write .csv or .tsv instead"
            )


@contextmanager
def announced(path: Path, remark: str = "") -> Iterator[None]:
    """Say that a file was written. If it was in use, the writer has said where the new one went."""
    old = path.stat() if path.exists() else None
    yield
    if old is None or not os.path.samestat(old, path.stat()):
        print_message(f"wrote {path}{remark}")


def in_file_order(columns: dict[str, pd.Series], n_rows: int) -> pd.DataFrame:
    """Make a table of the file's rows, numbered from 1, with gaps where a column has no entry."""
    # Whole labels would become floats beside a gap.
    kept = {name: c.astype("Int64") if c.dtype.kind in "iu" else c for name, c in columns.items()}
    table = pd.DataFrame({name: c.reindex(range(1, n_rows + 1)) for name, c in kept.items()})
    table.insert(0, "row", table.index)
    return table


def write_table(table: pd.DataFrame, path: Path) -> None:
    check_column_names(table.columns, path)
    suffix = path.suffix.lower()
    with announced(path), drafting(path) as draft:
        if suffix == ".parquet":
            with connect() as database:
                database.from_df(table).write_parquet(str(draft))
        else:
            write_csv(table, draft, "\t" if suffix == ".tsv" else ",")


def write_csv(table: pd.DataFrame, to: Path | IO[str], separator: str = ",") -> None:
    """Write CSV with text in quotes, so that a spreadsheet finds no formula inside a cell."""
    texts = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: texts[name].map(_as_text) for name in texts})
    safe.rename(columns=_as_text).to_csv(
        to, sep=separator, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _check_writable(flag: str, path: Path) -> None:
    folder = path.resolve().parent
    if not folder.is_dir():
        raise UsageError(f"no folder {str(path.parent)!r} for {flag}; create it first")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise UsageError(f"{flag} {path} is not a file that can be written; choose another path")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write {flag} {path}: {error.strerror}") from error
