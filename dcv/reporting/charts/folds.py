"""The plot of which samples each split trains on and tests."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.splits import Splits
from dcv.core.timeline import Timeline
from dcv.reporting.charts.chart import BLUE, WIDE, Chart
from dcv.results.contents import ResultContents

_MOST_SPLITS = 25
_MOST_SAMPLES = 600
_UNUSED, _TRAIN, _TEST = range(3)
_ROLES = {"Unused": "#ffffff", "Train": "#c9d7e4", "Test": BLUE}


def splits(contents: ResultContents) -> Chart:
    """Draw a row of colours for each split, above rows for the target and the groups."""
    whole = contents.splits
    order = (contents.time or Timeline.of_positions(whole.n_samples)).in_order(
        np.arange(whole.n_samples)
    )
    positions, samples = (
        _evenly_spaced(len(whole), _MOST_SPLITS),
        _evenly_spaced(whole.n_samples, _MOST_SAMPLES),
    )
    roles = np.array([_roles(whole, position, order, samples) for position in positions])
    strips = _strips(contents, order[samples])
    in_order_of = "the data" if contents.time is None else "time"
    image = np.array([*to_rgba_array(list(_ROLES.values()))[roles], *strips.values()])
    labels = [*(f"{number:,}" for number in whole.numbers[positions]), *strips]

    def draw(ax: Axes) -> None:
        right, bottom = whole.n_samples - 0.5, len(image) - 0.5
        ax.imshow(image, aspect="auto", interpolation="none", extent=(-0.5, right, bottom, -0.5))
        ax.hlines(np.arange(len(image) - 1) + 0.5, -0.5, right, colors="white", linewidth=2)
        ax.set_yticks(range(len(labels)), labels)
        ax.tick_params(axis="y", length=0)
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        ax.set(xlabel=f"Sample, in the order of {in_order_of}", ylabel="Split")
        keys = [Patch(fc=colour, ec="#c9d7e4", label=role) for role, colour in _ROLES.items()]
        keys = [key for role, key in enumerate(keys) if role in roles]
        ax.legend(handles=keys[::-1], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    title = "Splits" + f" ({len(positions)} of {len(whole):,})" * (len(positions) < len(whole))
    caption = f"Of the samples, {len(samples)} evenly spaced ones are drawn. " * (
        len(samples) < whole.n_samples
    )
    if strips:
        caption += f"Below the splits, each sample is coloured by its {' and its '.join(strips)}."
    return Chart(title, draw, (WIDE, 1.1 + 0.19 * max(len(image), 4)), caption)


def _evenly_spaced(count: int, most: int) -> IntArray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _roles(splits: Splits, position: int, order: IntArray, samples: IntArray) -> Array:
    """Return whether one split trains on, tests or skips each of the samples ``order[samples]``."""
    roles, test = np.full(splits.n_samples, _UNUSED, np.int8), splits.test(position)
    roles[splits.train(position)], roles[test] = _TRAIN, _TEST
    drawn = roles[order[samples]]
    if _TEST not in drawn:  # a small test set can fall between the samples that are drawn
        drawn[np.flatnonzero(roles[order] == _TEST) * len(samples) // splits.n_samples] = _TEST
    return drawn


def _strips(contents: ResultContents, samples: IntArray) -> dict[str, FloatArray]:
    """Colour these samples by their target and their group, as RGBA of shape (n_drawn, 4)."""
    target, strips = contents.target, {}
    if target.is_single_label:
        strips["class"] = colormaps["Set2"](target.codes[samples] % 8)
    elif target.task == "regression" and target.values.ndim == 1:
        ranks = pd.Series(target.values[samples], dtype=float).rank(pct=True)
        strips["target"] = colormaps["YlOrBr"](ranks.to_numpy())
    if contents.groups is not None and contents.groups.size == contents.splits.n_samples:
        codes = pd.factorize(contents.groups.ravel()[samples])[0]
        strips["group"] = colormaps["tab20"](codes % 20)
    return strips
