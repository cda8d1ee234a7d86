"""A plot whose numbers are ready, and the drawing that plots have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from dcv.core.arrays import Array, FloatArray
from dcv.reporting.wording import shortened

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = BLUE, ORANGE, *_ = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
GREY = "#8a939e"
WIDE, SQUARE = 9.6, (4.7, 4.2)


@dataclass(frozen=True)
class Chart:
    """A plot whose numbers are computed. ``draw`` puts it on any axes."""

    title: str
    draw: Callable[[Axes], None]
    inches: tuple[float, float]
    caption: str
    """How to read it, for the report."""
    caveat: str = ""
    """A reason to doubt it. The report prints this, and ``dcv.plot`` warns with it."""

    def on(self, ax: Axes) -> Axes:
        self.draw(ax)
        ax.set_title(literal(self.title), wrap=True)
        return ax


def literal(label: object) -> str:
    """Escape a label. Matplotlib reads $...$ as TeX, and hides a legend entry after a "_"."""
    text = shortened(label, 120)
    if matplotlib.rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def tall_enough_for(n_rows: int) -> tuple[float, float]:
    """Return the size in inches of a plot with so many labelled rows."""
    return WIDE, 1.05 + 0.27 * max(n_rows, 2)


def name_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Label the rows. Row ``i`` is at height ``i``, and the first is on top."""
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", alpha=0.3)
    ax.set_axisbelow(True)


def next_colour(ax: Axes) -> str:
    """Pick a colour by which a second call on the same axes differs from the first."""
    return COLOURS[len(ax.get_legend_handles_labels()[0]) % len(COLOURS)]


_LETTERS_PER_INCH = 10


def label_cells(
    image: AxesImage, texts: Sequence[Sequence[str]], rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Write a text in each cell of a matrix, and name its rows and columns."""
    ax: Axes = image.axes
    colours: FloatArray = image.to_rgba(np.ma.asarray(image.get_array()))
    is_dark = (colours[..., :3] @ [0.3, 0.6, 0.1] < 0.55) & (colours[..., 3] > 0)
    size = "medium" if len(columns) <= 6 else "small"
    for row, line in enumerate(texts):
        for column, text in enumerate(line):
            if text:
                ink = "white" if is_dark[row, column] else "black"
                cell = ax.text(column, row, text, ha="center", va="center", color=ink, size=size)
                cell.set_in_layout(False)
    ax.set_yticks(range(len(rows)), [literal(label) for label in rows])
    ax.set_xticks(range(len(columns)), [literal(label) for label in columns])
    if max(map(len, columns)) * len(columns) > _LETTERS_PER_INCH * ax.bbox.width / ax.figure.dpi:
        for label in ax.get_xticklabels():
            label.set(rotation=35, ha="right", rotation_mode="anchor")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def binned_means(
    x: FloatArray, y: Array, weights: FloatArray, edges: FloatArray
) -> tuple[Array, Array, Array]:
    """Cut x at ``edges``; return the mean x, mean y and share of the weight in each filled bin."""
    bins = np.searchsorted(edges, x)
    sizes, x_sums, y_sums = (np.bincount(bins, weights * values) for values in (1, x, y))
    filled = sizes > 0
    sizes = sizes[filled]
    return x_sums[filled] / sizes, y_sums[filled] / sizes, sizes / sizes.sum()
