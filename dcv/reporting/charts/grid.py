"""A matrix as coloured cells, each with its text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from dcv.core.arrays import FloatArray
from dcv.reporting.charts.chart import literal

_LETTERS_PER_INCH = 10


def label_cells(
    image: AxesImage, texts: Sequence[Sequence[str]], rows: Sequence[str], columns: Sequence[str]
) -> None:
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
