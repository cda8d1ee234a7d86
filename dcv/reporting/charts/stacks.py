"""What an assessed stack made of its members."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dcv.reporting.charts.chart import BLUE, Chart, name_rows, tall_enough_for
from dcv.reporting.subject import NothingToShow, Subject
from dcv.reporting.wording import distinct

_MOST_MEMBERS = 20
_MOST_DOTS = 100


def stacks(subject: Subject) -> list[str]:
    """The models that are assessed stacks, best first."""
    records = subject.contents.records
    return [name for name in subject.ranking if records[name].stack_weights is not None]


def weights(subject: Subject, model: str | None = None) -> Chart:
    name = next(iter(stacks(subject)), None) if model is None else subject.model(model)
    by_split = None if name is None else subject.contents.records[name].stack_weights
    if name is None or by_split is None:
        raise NothingToShow("Only an assessed stack has weights; plot dcv.assess_stack(result).")
    if not by_split:
        raise NothingToShow(
            f"Model {name!r} has no weights: its meta-model is not a weighted mean, or it failed."
        )
    table = pd.DataFrame(list(by_split.values()))
    means = table.mean().sort_values(ascending=False, kind="stable").head(_MOST_MEMBERS)
    dots = table[means.index].head(_MOST_DOTS).to_numpy()
    rows = np.arange(len(means))

    def draw(ax: Axes) -> None:
        ax.barh(rows, means, height=0.7, color=BLUE, alpha=0.35)
        offsets = np.linspace(-0.22, 0.22, len(dots)) * (len(dots) > 1)
        ax.scatter(dots, rows + offsets[:, None], s=12, c=BLUE, linewidths=0, clip_on=False)
        labels = zip(distinct(means.index, 40), means, strict=True)
        name_rows(ax, [f"{label} ({mean:.2f})" for label, mean in labels])
        ax.set(xlabel="Weight", xlim=(0, None))

    part = f" (the heaviest {len(means)} of {table.shape[1]:,})" * (len(means) < table.shape[1])
    caption = (
        "The weights were fitted anew for each split, without its test samples. A bar is their "
        f"mean, and a dot is one split{f' of the first {len(dots)}' * (len(dots) < len(table))}."
        " The final stack is fitted on all the predictions, so its weights differ from these."
    )
    title = f"Weights of {subject.label(name)}{part}"
    return Chart(title, draw, tall_enough_for(len(means)), caption)
