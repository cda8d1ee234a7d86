"""The flags as plain values, grouped by the part of the command that reads them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dcv.cli.messages import UsageError

TaskName = Literal["classification", "regression"]


@dataclass(frozen=True)
class FileFormat:
    """How to read a file, where its content does not settle that."""

    encoding: str = "utf-8"
    decimal: str | None = None
    separator: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    has_header: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (".", ",", None):
            raise UsageError(f"--decimal is . or , and not {self.decimal!r}")
        if self.separator == r"\t":  # as a shell passes it on
            object.__setattr__(self, "separator", "\t")
        if self.separator not in (None, "whitespace") and not re.fullmatch(
            r'[^"\r\n]', str(self.separator)
        ):
            raise UsageError(f"--separator is one character or whitespace, not {self.separator!r}")


@dataclass(frozen=True)
class ColumnRoles:
    """What the columns are for, under the names that the user typed."""

    target: str
    task: TaskName | None
    group: str | None
    drop: list[str]
    categorical: list[str]
    trust: list[str] = field(default_factory=list)
    """Columns to accept although they look like a leak."""
    target_na: Literal["class", "gap"] | None = None


@dataclass(frozen=True)
class Timing:
    """The column of each row's time, and the arguments of a ``TimeSplit`` as they were typed."""

    column: str | None = None
    start: str | None = None
    horizon: str | None = None
    gap: str | None = None
    window: str | None = None


@dataclass(frozen=True)
class Experiment:
    """Which models to compare, on which splits and by which metrics."""

    models: list[str]
    cv: str | None
    scoring: list[str]
    positive: str | None
    seed: int
    stack: bool
    race: bool
    timing: Timing
    pilot: int | None
    importance: bool


@dataclass(frozen=True)
class Decision:
    """How the final classifier is to turn its scores into probabilities and classes."""

    threshold: str | None
    calibrate: str | None

    @property
    def is_wanted(self) -> bool:
        return self.threshold is not None or self.calibrate is not None


@dataclass(frozen=True)
class Outputs:
    """The files to write, and whether to print JSON."""

    oof: Path | None
    report: Path | None
    save: Path | None
    json: bool


def entries(values: list[str] | None) -> list[str]:
    """List the entries of a flag that may be repeated, and may hold several between commas."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return list(dict.fromkeys(part for part in parts if part))
