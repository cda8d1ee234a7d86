"""The plots of the report, one at a time.

Each function takes a ``Result``, draws on ``ax`` or else on a new pyplot figure, and returns the
axes. ``model`` is a model's name, by default the best. ``models`` is a list of names, by default
the best few. ``output`` is the name or position of an output, such as a column of y, if there
are several.

Predictions are taken one per (split, sample), and weighted by the result's ``score_weights``.
"""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes

from dcv.core.errors import warn
from dcv.reporting import charts
from dcv.reporting.view import OofView, ResultView, output_position
from dcv.results.result import Result, contents_of

__all__ = [
    "calibration",
    "confusion",
    "error_correlation",
    "predictions",
    "race",
    "residuals",
    "roc",
    "scores",
    "splits",
    "summary",
    "weights",
    "work",
]


def summary(
    result: Result,
    scoring: Any = None,
    level: float = 0.95,
    *,
    models: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the scores and intervals of ``result.summary``. A clearly worse model is grey."""
    return _drawn(charts.summary(ResultView.of(result, scoring, level), models), ax)


def scores(
    result: Result,
    scoring: Any = None,
    *,
    models: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the score on each split: as dots, as boxes past 100 splits, or as lines over time."""
    return _drawn(charts.scores(ResultView.of(result, scoring), models), ax)


def splits(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the samples that each split trains on and tests, above their targets and groups."""
    return _drawn(charts.splits(contents_of(result)), ax)


def confusion(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix, coloured by row. Of many classes it shows the most confused."""
    return _of_model(charts.confusion, result, model, output, ax)


def roc(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the pooled ROC curve of the second class, or of each large class against the rest.

    To compare models, call it again with the same axes.
    """
    return _of_model(charts.roc, result, model, output, ax)


def calibration(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot frequency against probability in ten bins, for the second or the likeliest class.

    To compare models, call it again with the same axes.
    """
    return _of_model(charts.calibration, result, model, output, ax)


def predictions(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the truth against a regressor's predictions."""
    return _of_model(charts.predictions, result, model, output, ax)


def residuals(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the truth less a regressor's prediction against the prediction, with a running mean."""
    return _of_model(charts.residuals, result, model, output, ax)


def error_correlation(
    result: Result, *, models: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the correlation of the models' residuals, or for classifiers of being wrong."""
    return _drawn(charts.error_correlation(ResultView.of(result), models), ax)


def weights(result: Result, model: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the weights that the stack in a result of ``assess_stack`` had on each split."""
    return _drawn(charts.weights(ResultView.of(result), model), ax)


def race(result: Result, *, ax: Axes | None = None) -> Axes:
    """Draw how far each model of a race trailed the leader, and where it was dropped."""
    return _drawn(charts.race(ResultView.of(result)), ax)


def work(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the seconds that the slowest models spent on fitting, and on predicting and scoring."""
    return _drawn(charts.work(ResultView.of(result)), ax)


def _of_model(
    chart_of: Callable[[OofView, str], charts.Chart],
    result: Result,
    model: str | None,
    output: Any,
    ax: Axes | None,
) -> Axes:
    view = ResultView.of(result)
    position, name = output_position(view.contents, output), view.model(model)
    return _drawn(chart_of(OofView.of(view.contents, name, position), view.label(name)), ax)


def _drawn(chart: charts.Chart, ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, since it picks a backend

        ax = pyplot.figure(figsize=chart.inches, layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}.")
    if chart.caveat:
        warn(chart.caveat)
    return chart.on(ax)
