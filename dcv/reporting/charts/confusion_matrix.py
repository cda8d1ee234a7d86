"""Which classes are taken for which."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dcv.core.arrays import FloatArray, IntArray
from dcv.reporting.answers import Answers
from dcv.reporting.charts.chart import SQUARE, WIDE, Chart
from dcv.reporting.charts.grid import label_cells
from dcv.reporting.wording import distinct

_MOST_CLASSES = 12
_MOST_IN_A_SQUARE = 4


def confusion(answers: Answers, label: str) -> Chart:
    n_classes, shown = len(answers.classes), _most_confused(answers)
    counts = _counts(answers, shown)
    rows = distinct(answers.classes[shown], 20)
    columns = [*rows, "(any other)"] if counts[:, -1].any() else rows
    counts = counts[:, : len(columns)]
    with np.errstate(invalid="ignore"):
        shares = counts / counts.sum(axis=1, keepdims=True)
    is_small = len(columns) <= _MOST_IN_A_SQUARE
    texts = [
        [_cell(count, share, is_small) for count, share in zip(*row, strict=True)]
        for row in zip(counts, shares, strict=True)
    ]

    def draw(ax: Axes) -> None:
        image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        label_cells(image, texts, rows, columns)
        ax.set(xlabel="Predicted", ylabel="True")

    part = f" (the {len(shown)} most confused of {n_classes:,} classes)" * (len(shown) < n_classes)
    inches = SQUARE if is_small else (WIDE, 1.8 + 0.3 * len(rows))
    caption = "Counts of predictions, coloured by their share of the true class."
    return Chart(f"Confusion: {answers.titled(label)}{part}", draw, inches, caption)


def _most_confused(answers: Answers) -> IntArray:
    """All the classes if they fit, or else those of the commonest mistakes."""
    n_classes = len(answers.classes)
    if n_classes <= _MOST_CLASSES:
        return np.arange(n_classes)
    truth, said = answers.true_codes, answers.predicted_codes
    wrong = truth != said
    pairs = pd.Series(answers.weights[wrong]).groupby([truth[wrong], said[wrong]]).sum()
    worst = pairs.sort_values(ascending=False, kind="stable").index.to_frame().to_numpy(np.intp)
    in_order = pd.unique(np.concatenate([worst[worst >= 0], np.arange(n_classes)]))
    return np.sort(in_order[:_MOST_CLASSES])


def _counts(answers: Answers, shown: IntArray) -> FloatArray:
    """A row and a column for each class shown, and a last column for all the others."""
    size = len(shown) + 1
    places = np.full(len(answers.classes) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    cells = places[answers.true_codes] * size + places[answers.predicted_codes]
    counts = np.bincount(cells, answers.weights, size * size).astype(np.float64)
    return counts.reshape(size, size)[:-1]


def _cell(count: float, share: float, has_room: bool) -> str:
    text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    if not count:
        return text if has_room else ""
    return f"{text}\n{share:.1%}" if has_room else text
