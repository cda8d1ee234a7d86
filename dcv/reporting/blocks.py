"""The blocks that a page is made of. The template lays out each kind, and escapes its text."""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from dcv.reporting.charts import Chart
from dcv.reporting.view import NothingToShow
from dcv.reporting.wording import shortened

_LONGEST_CELL = 160


class PageBlock:
    """A part of a page. The template chooses its layout by ``kind``."""

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Text(PageBlock):
    text: str
    role: str = "plain"
    """Its style: "plain", "lead", "aside", "caution" or "code"."""


@dataclass(frozen=True)
class PageTable(PageBlock):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]

    @classmethod
    def of(cls, columns: Sequence["TableColumn"]) -> "PageTable":
        cells = [[shortened(cell, _LONGEST_CELL) for cell in column.cells] for column in columns]
        headings = [shortened(column.heading, 40) for column in columns]
        rows = list(zip(*cells, strict=True))
        return cls(headings, rows, [column.is_numeric for column in columns])


@dataclass(frozen=True)
class TableColumn:
    heading: str
    cells: Sequence[Any]
    is_numeric: bool = True


@dataclass(frozen=True)
class Picture(PageBlock):
    chart: Chart
    source: str = field(repr=False)
    """The drawn chart, as a data URI."""


@dataclass(frozen=True)
class Row(PageBlock):
    """Sets its blocks side by side where there is room."""

    blocks: Sequence[PageBlock]


@dataclass(frozen=True)
class Details(PageBlock):
    """Folds its blocks away under a title."""

    title: str
    blocks: Sequence[PageBlock]
    is_open: bool = False


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[PageBlock]


def picture(
    chart_of: Callable[..., Chart], *arguments: Any, inches: tuple[float, float] | None = None
) -> PageBlock:
    """Draw the chart, or give the reason why there is none."""
    try:
        chart = chart_of(*arguments)
    except NothingToShow as reason:
        return aside(reason)
    chart = replace(chart, inches=inches or chart.inches)
    return Picture(chart, as_data_uri(chart))


def aside(text: object) -> Text:
    return Text(shortened(text, 1000), "aside")


def caution(text: object) -> Text:
    return Text(shortened(text, 1000), "caution")


def long_table(columns: Sequence[TableColumn], shown: int, most: int, noun: str) -> list[PageBlock]:
    """Show the first ``shown`` rows, and fold away the rest, up to ``most`` rows in all."""

    def part(rows: slice) -> PageTable:
        return PageTable.of([replace(column, cells=column.cells[rows]) for column in columns])

    total = len(columns[0].cells)
    if total <= shown:
        return [part(slice(None))]
    rest = min(total, most) - shown
    title = f"The next {rest:,} of {total:,} {noun}" if total > most else f"The other {rest:,}"
    return [part(slice(shown)), Details(title, [part(slice(shown, most))])]


_INK, _RULE = "#1f2933", "#b8c0c9"
_STYLE: dict[str, Any] = {
    "font.size": 9.5,
    # Laid out in the first, which comes with Matplotlib, and shown in the reader's own fonts.
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "dcv",
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _RULE,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": _RULE,
    "ytick.color": _RULE,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "legend.edgecolor": "none",
}
_FONTS = (
    b"<style>text{font-family:system-ui,'Segoe UI',Helvetica,Arial,sans-serif!important}</style>"
)
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# Matplotlib reads its settings from one global table, which two threads would leave changed.
_SETTINGS = threading.Lock()


def as_data_uri(chart: Chart) -> str:
    """Draw an SVG for an ``img`` element, in which it can run no script and load nothing."""
    svg = _as_svg(chart).replace(b"</defs>", _FONTS + b"</defs>", 1)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _as_svg(chart: Chart) -> bytes:
    with _SETTINGS, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure(chart.inches, layout="constrained"), io.BytesIO()
        chart.on(figure.add_subplot())
        figure.savefig(file, format="svg", dpi=160, metadata=_NO_METADATA)
        return file.getvalue()
