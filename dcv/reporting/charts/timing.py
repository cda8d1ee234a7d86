"""Where the time went."""

import numpy as np
from matplotlib.axes import Axes

from dcv.reporting.charts.chart import BLUE, ORANGE, Chart, name_rows, tall_enough_for
from dcv.reporting.subject import Subject
from dcv.reporting.wording import duration

_MOST_MODELS = 20


def work(subject: Subject) -> Chart:
    seconds = {
        name: (record.fit_seconds.sum(), record.score_seconds.sum())
        for name, record in subject.contents.records.items()
    }
    names = sorted(seconds, key=lambda name: -sum(seconds[name]))[:_MOST_MODELS]
    fitting, scoring = np.array([seconds[name] for name in names]).T

    def draw(ax: Axes) -> None:
        rows = np.arange(len(names))
        ax.barh(rows, fitting, height=0.7, color=BLUE, label="Fit")
        ends = ax.barh(rows, scoring, 0.7, fitting, color=ORANGE, label="Predict and score")
        ax.bar_label(ends, [duration(total) for total in fitting + scoring], padding=4)
        name_rows(ax, [subject.label(name) for name in names])
        ax.set(xlabel="Seconds", xlim=(0, 1.12 * (fitting + scoring).max() or 1))
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    caption = (
        "Summed over the splits that succeeded, so with several workers the run took less. "
        "Splits restored from a store count for what they first took."
    )
    title = f"Time, slowest first{subject.among(names)}"
    return Chart(title, draw, tall_enough_for(len(names)), caption)
