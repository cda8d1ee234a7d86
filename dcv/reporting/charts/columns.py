"""The plot of the columns' importances."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dcv.reporting.charts.chart import BLUE, GREY, Chart, literal, name_rows, tall_enough_for
from dcv.reporting.view import NothingToShow
from dcv.reporting.wording import distinct

FIGURES = ["importance", "low", "high"]
DONE_TO_A_COLUMN = {"permute": "permuted", "drop": "dropped"}
_MOST_COLUMNS = 20


def check_importance(table: Any) -> None:
    if not (isinstance(table, pd.DataFrame) and set(FIGURES) <= set(table.columns)):
        raise TypeError(
            "Expected the table of dcv.importance, with its columns importance, low and high; "
            f"got {type(table).__name__}."
        )


def importance(table: pd.DataFrame) -> Chart:
    check_importance(table)
    shown, about = table.head(_MOST_COLUMNS), table.attrs
    value, low, high = shown[FIGURES].to_numpy(float).T
    if np.isnan(value).all():
        raise NothingToShow("The table has no importance to draw.")
    colours, rows = list(np.where(low > 0, BLUE, GREY)), np.arange(len(shown))
    label = "Importance"
    if {"metric", "method"} <= about.keys():  # which some operations on a table lose
        label = f"Fall in {about['metric']} when {DONE_TO_A_COLUMN[about['method']]}"

    def draw(ax: Axes) -> None:
        ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
        ax.hlines(rows, low, high, colors=colours, linewidth=2)
        ax.scatter(value, rows, c=colours, s=40, zorder=3)
        name_rows(ax, distinct(shown.index, 44))
        ax.set_xlabel(literal(label))

    title = "Importance" + (f": {distinct([about['model']], 44)[0]}" if "model" in about else "")
    title += f" ({len(shown)} of {len(table):,} columns)" * (len(shown) < len(table))
    caption = "Blue: the whole interval is above zero. Grey does not show that a column is useless."
    return Chart(title, draw, tall_enough_for(len(shown)), caption)
