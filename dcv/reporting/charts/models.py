"""Plots with a row for each model: scores, stack weights, a race and time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from dcv.core.arrays import BoolArray, FloatArray
from dcv.reporting.charts.chart import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    WIDE,
    Chart,
    literal,
    name_rows,
    tall_enough_for,
)
from dcv.reporting.view import NothingToShow, ResultView
from dcv.reporting.wording import distinct, duration
from dcv.results.contents import split_scores
from dcv.results.inference.aggregation import must_pool
from dcv.results.inference.structure import follows_time

_MOST_MODELS = 20
_MOST_DOTS = 100
_MOST_STEPS = 500
_FAR_BEHIND = 50


def summary(view: ResultView, models: Sequence[str] | None = None) -> Chart:
    table = view.summary.loc[view.models(models, _MOST_MODELS)]
    if table["score"].isna().all():
        raise NothingToShow(f"No model has a score for {view.metric.name}; see the failures.")
    score, low, high = table[["score", "low", "high"]].to_numpy(float).T
    is_whole = table["splits"].to_numpy() == view.summary["splits"].max()
    is_far = _far_behind(np.fmin(low, score), np.fmax(high, score))
    colours = np.where(table["distinguishable"] | ~is_whole, GREY, BLUE)
    labels = [
        view.label(name) + ("" if whole else " (incomplete)")
        for name, whole in zip(table.index, is_whole, strict=True)
    ]

    def draw(ax: Axes) -> None:
        near = np.flatnonzero(~is_far)
        ax.hlines(near, low[near], high[near], colors=list(colours[near]), linewidth=2)
        ax.scatter(score[near], near, c=colours[near], s=40, zorder=3)
        _point_off_the_axis(ax, np.where(is_far, score, np.nan))
        name_rows(ax, labels)
        ax.set_xlabel(literal(f"{view.metric.name} (higher is better)"))

    caption = "Blue: the best model, and the complete ones that cannot be told apart from it."
    caption += " The comparison is paired, so it can separate models whose intervals overlap."
    title = f"Score and {view.level * 100:g}% interval{view.among(labels)}"
    is_alone = len(view.contents.records) == 1
    return Chart(title, draw, tall_enough_for(len(table)), "" if is_alone else caption)


def scores(view: ResultView, models: Sequence[str] | None = None) -> Chart:
    contents, metric = view.contents, view.metric
    if contents.splits.tests.sizes.max() == 1:
        raise NothingToShow(
            "Each split tests a single sample, so its score says little or is undefined. The "
            "summary and the plots of the predictions cover all the splits together."
        )
    in_time = follows_time(contents)
    names = view.models(models, len(COLOURS) if in_time else _MOST_MODELS)
    values = np.array([split_scores(contents, name, metric) for name in names])
    values = np.where(np.isfinite(values), values, np.nan)
    if np.isnan(values).all():
        raise NothingToShow(f"No split has a score for {metric.name}.")
    caveat = (
        "These test sets are too small, too few or too alike within for their scores to be "
        "averaged; the summary pools the predictions instead."
    ) * (len(contents.splits) > 1 and must_pool(contents, metric))
    title = f"Score on each split{view.among(names)}"
    return (_over_time if in_time else _by_model)(view, names, values, title, caveat)


def _by_model(
    view: ResultView, names: list[str], values: FloatArray, title: str, caveat: str
) -> Chart:
    """Draw ``values``, shape (n_models, n_splits), as a row of dots or a box for each model."""
    n_splits = values.shape[1]
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    is_far = _far_behind(lowest, highest)
    near = np.flatnonzero(~is_far)

    def draw(ax: Axes) -> None:
        (_dots if n_splits <= _MOST_DOTS else _boxes)(ax, values[near], near.astype(float))
        for row in range(0, len(names), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.1, linewidth=0)
        _point_off_the_axis(ax, np.where(is_far, highest, np.nan), "at most ")
        name_rows(ax, [view.label(name) for name in names])
        ax.set_xlabel(literal(view.metric.name))

    caption = (
        "A dot for each split, the first split uppermost in each row."
        if n_splits <= _MOST_DOTS
        else "Each box holds the middle half of the splits, and its whiskers all of them."
    )
    return Chart(title, draw, tall_enough_for(len(names)), caption, caveat)


def _dots(ax: Axes, values: FloatArray, rows: FloatArray) -> None:
    n_splits = values.shape[1]
    offsets = np.linspace(-0.25, 0.25, n_splits) * (n_splits > 1)
    ax.scatter(values.ravel(), (rows[:, None] + offsets).ravel(), s=18, c=BLUE, alpha=0.6, lw=0)


def _boxes(ax: Axes, values: FloatArray, rows: FloatArray) -> None:
    quartiles = [
        np.quantile(row[~np.isnan(row)], np.linspace(0, 1, 5))
        if np.isfinite(row).any()
        else row[:5]
        for row in values
    ]
    lowest, lower, median, upper, highest = np.transpose(quartiles)
    ax.hlines(rows, lowest, highest, colors=BLUE, linewidth=1)
    ax.hlines(rows, lower, upper, colors=BLUE, linewidth=9, alpha=0.45)
    ax.scatter(median, rows, marker="|", c=BLUE, s=110)


def _over_time(
    view: ResultView, names: list[str], values: FloatArray, title: str, caveat: str
) -> Chart:
    """Draw ``values``, shape (n_models, n_splits), as a line for each model."""
    labels = view.contents.split_labels
    numbers = labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels
    is_far = _far_behind(np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1))

    def draw(ax: Axes) -> None:
        marker = "o" if len(numbers) <= _MOST_DOTS else ""
        for at, (name, row) in enumerate(zip(names, values, strict=True)):
            label = view.label(name) + (" (far below)" if is_far[at] else "")
            heights = np.where(is_far[at], np.nan, row)
            (line,) = ax.plot(numbers, heights, marker=marker, ms=4, label=literal(label))
            line.set(color=COLOURS[at % len(COLOURS)], rasterized=len(row) > _MOST_STEPS)
        if isinstance(numbers, pd.DatetimeIndex):
            dates = ConciseDateFormatter(ax.xaxis.get_major_locator(), numbers.tz)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(dates)
        elif numbers.dtype.kind == "i":
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel=labels.name.capitalize(), ylabel=literal(view.metric.name))
        ax.grid(axis="y", alpha=0.3)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    caption = "The splits follow time. A trend means that the data drifts, or that more data helps."
    return Chart(title, draw, (WIDE, 3.2), caption, caveat)


def _far_behind(low: FloatArray, high: FloatArray) -> BoolArray:
    """Mark the models to leave off the axis, such as one that diverged.

    They lie so far below the better half that those would be drawn as one dot. ``low`` and ``high``
    are the ends of what is drawn for each model.
    """
    is_known = ~np.isnan(high)
    better = is_known & (high >= np.median(high[is_known]))
    floor = low[better].min()
    span = high[better].max() - floor
    return np.asarray((span > 0) & (high < floor - _FAR_BEHIND * span))


def _point_off_the_axis(ax: Axes, values: FloatArray, bound: str = "") -> None:
    """Write each row's value, unless it is NaN, beside an arrow at the left edge."""
    for row in np.flatnonzero(~np.isnan(values)).tolist():
        text = f"← {bound}{values[row]:.4g}".replace("-", "−")
        ax.text(0.005, row, text, transform=ax.get_yaxis_transform(), va="center", color=GREY)


_MOST_MEMBERS = 20


def stacks(view: ResultView) -> list[str]:
    """List the models that are assessed stacks, best first."""
    records = view.contents.records
    return [name for name in view.ranking if records[name].stack_weights is not None]


def weights(view: ResultView, model: str | None = None) -> Chart:
    name = next(iter(stacks(view)), None) if model is None else view.model(model)
    by_split = None if name is None else view.contents.records[name].stack_weights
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
    title = f"Weights of {view.label(name)}{part}"
    return Chart(title, draw, tall_enough_for(len(means)), caption)


def race(view: ResultView) -> Chart:
    records = {name: record for name, record in view.contents.records.items() if record.race}
    if not records:
        raise NothingToShow("This run was no race; pass race=True to evaluate.")
    stages = pd.DataFrame({name: dict(record.race) for name, record in records.items()})
    behind = stages.sub(stages.max(axis=1), axis=0).sort_index()
    finishers = [name for name, record in records.items() if not record.is_dropped]
    named = behind[finishers].iloc[-1].nlargest(len(COLOURS)).index

    def draw(ax: Axes) -> None:
        for name in behind.columns.difference(named):
            line = behind[name].dropna()
            marker = "x" if records[name].is_dropped else None
            ax.plot(line, color=GREY, linewidth=0.7, marker=marker, markevery=slice(-1, None))
        for name, colour in zip(named, COLOURS, strict=False):
            ax.plot(behind[name].dropna(), ".-", color=colour, label=view.label(name))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Splits run", ylabel="Score less the leader's")
        # Hopeless models would squeeze the close contest into a line.
        later = behind.iloc[1:].stack()
        if (later < 0).any():
            ax.set_yscale("symlog", linthresh=-later[later < 0].median())
        ax.legend(loc="lower right", frameon=False)

    caption = "Each line is a model's score so far. A cross marks where it was dropped."
    title = f"The race: {len(finishers):,} of {len(records):,} models finished"
    return Chart(title, draw, (WIDE, 4.2), caption)


def work(view: ResultView) -> Chart:
    seconds = {
        name: (record.fit_seconds.sum(), record.score_seconds.sum())
        for name, record in view.contents.records.items()
    }
    names = sorted(seconds, key=lambda name: -sum(seconds[name]))[:_MOST_MODELS]
    fitting, scoring = np.array([seconds[name] for name in names]).T

    def draw(ax: Axes) -> None:
        rows = np.arange(len(names))
        ax.barh(rows, fitting, height=0.7, color=BLUE, label="Fit")
        ends = ax.barh(rows, scoring, 0.7, fitting, color=ORANGE, label="Predict and score")
        ax.bar_label(ends, [duration(total) for total in fitting + scoring], padding=4)
        name_rows(ax, [view.label(name) for name in names])
        ax.set(xlabel="Seconds", xlim=(0, 1.12 * (fitting + scoring).max() or 1))
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    caption = (
        "Summed over the splits that succeeded, so with several workers the run took less. "
        "Splits restored from a store count for what they first took."
    )
    title = f"Time, slowest first{view.among(names)}"
    return Chart(title, draw, tall_enough_for(len(names)), caption)
