"""Refuses a file that would not fit in memory."""

from functools import cache
from pathlib import Path

import duckdb
import psutil
from dask.utils import format_bytes, parse_bytes

from dcv.cli.messages import UsageError

BYTES_PER_TEXT_CELL = 48


def check_memory(path: Path, needed: float) -> None:
    available = min(_memory_limit(), psutil.virtual_memory().available)
    if needed > available:
        raise UsageError(
            f"{path} would need about {format_bytes(int(needed))} of memory, and "
            f"{format_bytes(available)} is available; use a sample of its rows or fewer columns"
        )


@cache
def _memory_limit() -> int:
    """Return DuckDB's memory limit, which heeds that of a container or a batch job."""
    with duckdb.connect() as database:
        return parse_bytes(database.sql("SELECT current_setting('memory_limit')").fetchall()[0][0])
