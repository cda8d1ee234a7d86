"""A plot whose numbers are ready, and what plots have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes

from dcv.reporting.wording import shortened

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = BLUE, ORANGE, *_ = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
GREY = "#8a939e"
WIDE, SQUARE = 9.6, (4.7, 4.2)


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Axes], None]
    inches: tuple[float, float]
    caption: str
    """How to read it, for the report."""
    caveat: str = ""
    """A reason to doubt it, which must reach whoever sees it."""

    def on(self, ax: Axes) -> Axes:
        self.draw(ax)
        ax.set_title(literal(self.title), wrap=True)
        return ax


def literal(label: object) -> str:
    """Matplotlib reads what is between dollars as TeX, and hides a legend entry after a "_"."""
    text = shortened(label, 120)
    if matplotlib.rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def tall_enough_for(n_rows: int) -> tuple[float, float]:
    return WIDE, 1.05 + 0.27 * max(n_rows, 2)


def name_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Row ``i`` is at height ``i``, and the first is on top."""
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", alpha=0.3)
    ax.set_axisbelow(True)


def next_colour(ax: Axes) -> str:
    """So that a second call on the same axes can be told from the first."""
    return COLOURS[len(ax.get_legend_handles_labels()[0]) % len(COLOURS)]
