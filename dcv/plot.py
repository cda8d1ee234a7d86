"""Draw the plots of the report, one at a time.

Each function takes a ``Result``, or for ``importance`` a table, draws on Matplotlib axes in your
own style, and returns them. A plot that does not apply, such as ``confusion`` for a regressor,
raises a ``ValueError``.

Predictions are taken one per (split, sample), and weighted by the result's ``score_weights``.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import warn
from dcv.reporting import charts
from dcv.reporting.view import OofView, ResultView, output_position
from dcv.results.result import Result, contents_of

__all__ = [
    "calibration",
    "confusion",
    "error_correlation",
    "importance",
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


@with_shared_text
def summary(
    result: Result,
    scoring: Any = None,
    level: float = 0.95,
    *,
    models: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each model's score with its confidence interval, as ``Result.summary`` gives them.

    A model that is clearly worse than the best, or that lacks some scores, is grey.

    Parameters
    ----------
    {result, metric, level}
    models : list of str, default=None
        The names of the models to draw, in order. By default they are the best 20.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.summary(result).get_title()
    'Score and 95% interval'
    """
    return _drawn(charts.summary(ResultView.of(result, scoring, level), models), ax)


@with_shared_text
def scores(
    result: Result,
    scoring: Any = None,
    *,
    models: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the score on each split: as dots, as boxes past 100 splits, or as lines over time.

    Leave-one-out has no such plot, since the score of one sample says little.

    Parameters
    ----------
    {result, metric}
    models : list of str, default=None
        The names of the models to draw, in order. By default they are the best 20, or over time the
        best 6.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.scores(result).get_title()
    'Score on each split'
    """
    return _drawn(charts.scores(ResultView.of(result, scoring), models), ax)


@with_shared_text
def splits(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the samples that each split trains on and tests, above their targets and groups.

    It draws at most 25 splits and 600 samples, evenly spaced.

    Parameters
    ----------
    {result, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {classification_result}
    >>> dcv.plot.splits(result).get_xlabel()
    'Sample, in the order of the data'
    """
    return _drawn(charts.splits(contents_of(result)), ax)


@with_shared_text
def confusion(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot a classifier's confusion matrix, coloured by each count's share of the true class.

    Of more than 12 classes it shows those of the commonest mistakes.

    Parameters
    ----------
    {result, plotted_model, output, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {classification_result}
    >>> dcv.plot.confusion(result, "bayes").get_title()
    'Confusion: bayes'
    """
    return _of_model(charts.confusion, result, model, output, ax)


@with_shared_text
def roc(
    result: Result,
    model: str | Sequence[str] | None = None,
    *,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the pooled ROC curve of the second class, or of each large class against the rest.

    It is made from probabilities, or else from decision values. Its area can differ from the mean
    of the splits' areas. Under leave-one-out it shows the rebalanced round, which is fitted if the
    result lacks it.

    Parameters
    ----------
    {result}
    model : str or list of str, default=None
        A model's name, by default the best model's; or several names, for a curve of each. With
        more than two classes, each of several models gets the mean of its classes' curves.
    {output, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {classification_result}
    >>> ax = dcv.plot.roc(result, "bayes")
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['0 (AUC 1.000)', '1 (AUC 0.991)', '2 (AUC 0.991)']
    >>> ax = dcv.plot.roc(result, ["bayes", "near"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['bayes (AUC 0.994)', 'near (AUC 0.988)']
    """
    view = ResultView.of(result)
    position, names = output_position(view.contents, output), view.models(model, 1)
    oofs = {view.label(name): OofView.of(view.contents, name, position) for name in names}
    return _drawn(charts.roc_of_models(oofs), ax)


@with_shared_text
def calibration(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot frequency against probability in ten bins, for the second or the likeliest class.

    Probabilities that mean what they say lie on the diagonal. A dot's area shows how many
    predictions it holds. To compare models, call it again with the same axes.

    Parameters
    ----------
    {result, plotted_model, output, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {classification_result}
    >>> ax = dcv.plot.calibration(result, "bayes")
    >>> dcv.plot.calibration(result, "near", ax=ax).get_title()
    'Calibration: the likeliest class'
    """
    return _of_model(charts.calibration, result, model, output, ax)


@with_shared_text
def predictions(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the truth against a regressor's predictions.

    Past 3,000 predictions it shows their density.

    Parameters
    ----------
    {result, plotted_model, output, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.predictions(result).get_title()
    'Predictions: ridge'
    """
    return _of_model(charts.predictions, result, model, output, ax)


@with_shared_text
def residuals(
    result: Result, model: str | None = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the truth less a regressor's prediction against the prediction, with a running mean.

    Where the running mean leaves zero, the model is biased.

    Parameters
    ----------
    {result, plotted_model, output, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.residuals(result, "near").get_title()
    'Residuals: near'
    """
    return _of_model(charts.residuals, result, model, output, ax)


@with_shared_text
def error_correlation(
    result: Result, *, models: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the correlation of the models' residuals, or for classifiers of being wrong.

    Good models that make different mistakes are worth stacking.

    Parameters
    ----------
    {result}
    models : list of str, default=None
        The names of two or more models to draw, in order. By default they are the best 12.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.error_correlation(result).get_title()
    'Correlation of errors'
    """
    return _drawn(charts.error_correlation(ResultView.of(result), models), ax)


@with_shared_text
def importance(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the importance of the first 20 columns of a table, with their intervals.

    A column whose interval reaches zero is grey.

    Parameters
    ----------
    table : DataFrame
        What ``dcv.importance`` returned, or some of its rows.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.importance(dcv.importance(result)).get_xlabel()
    'Fall in r2 when permuted'
    """
    return _drawn(charts.importance(table), ax)


@with_shared_text
def weights(result: Result, model: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the weights that an assessed stack had on each split, and their mean.

    ``stack`` fits its weights on all the splits, so they differ a little from these.

    Parameters
    ----------
    result : Result
        It must have a stack from ``assess_stack`` whose meta-model is ``ConvexWeights`` or
        ``GreedyWeights``.
    model : str, default=None
        The stack's name; by default the best stack's.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.weights(dcv.assess_stack(result)).get_title()
    'Weights of stack'
    """
    return _drawn(charts.weights(ResultView.of(result), model), ax)


@with_shared_text
def race(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot how far each model of a race trailed the leader, and where it was dropped.

    Parameters
    ----------
    result : Result
        It must come from a run with ``race=True``.
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {diabetes}
    >>> models = dcv.grid(Ridge(), {"alpha": [0.1, 10, 1000]})
    >>> result = dcv.evaluate(models, X, y, cv=10, race=True, shortcuts="off", n_jobs=1)
    >>> dcv.plot.race(result).get_title()
    'The race: 1 of 3 models finished'
    """
    return _drawn(charts.race(ResultView.of(result)), ax)


@with_shared_text
def work(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the seconds that the 20 slowest models spent on fitting, and on predicting and scoring.

    The seconds are summed over the splits, so with several workers the run took less.

    Parameters
    ----------
    {result, ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {regression_result}
    >>> dcv.plot.work(result).get_title()
    'Time, slowest first'
    """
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
