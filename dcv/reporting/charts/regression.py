"""A regressor's predictions and residuals."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from dcv.core.arrays import Array, FloatArray
from dcv.core.errors import counted
from dcv.reporting.answers import Answers
from dcv.reporting.charts.chart import BLUE, GREY, ORANGE, SQUARE, Chart
from dcv.reporting.subject import NothingToShow

_MOST_DOTS = 3000
_MOST_BINS, _FEWEST_IN_A_BIN = 20, 20
# From a blue that shows on white, so that a lone outlier is not lost.
_DENSITY = ListedColormap(colormaps["Blues"](np.linspace(0.35, 1, 64)))


def predictions(answers: Answers, label: str) -> Chart:
    predicted, truth, _, caveat = _finite(answers)

    def draw(ax: Axes) -> None:
        _cloud(ax, predicted, truth)
        ends = [truth.min(), truth.max()]
        ax.plot(ends, ends, color=GREY, linewidth=0.8, linestyle="--")
        ax.set(xlabel="Predicted", ylabel="True")

    caption = f"Perfect predictions would lie on the dashed line.{_how_drawn(truth)}"
    return Chart(f"Predictions: {answers.titled(label)}", draw, SQUARE, caption, caveat)


def residuals(answers: Answers, label: str) -> Chart:
    predicted, truth, weights, caveat = _finite(answers)
    trend = _running_mean(predicted, truth - predicted, weights)

    def draw(ax: Axes) -> None:
        _cloud(ax, predicted, truth - predicted)
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
        ax.plot(*trend, color=ORANGE, marker="o", markersize=3)
        ax.set(xlabel="Predicted", ylabel="True − predicted")

    caption = "The orange line is the mean residual: where it leaves zero, the model is biased."
    title = f"Residuals: {answers.titled(label)}"
    return Chart(title, draw, SQUARE, caption + _how_drawn(truth), caveat)


def _finite(answers: Answers) -> tuple[FloatArray, FloatArray, FloatArray, str]:
    if answers.contents.target.has_classes:
        raise NothingToShow("This plot is for regressors; for classifiers, plot confusion.")
    kept = np.isfinite(answers.residuals)
    if not kept.any():
        raise NothingToShow(f"The predictions of model {answers.model!r} are all NaN or infinite.")
    lost = np.count_nonzero(~kept)
    caveat = f"Not drawn, being NaN or infinite: {counted(int(lost), 'prediction')}." * bool(lost)
    predicted, truth = (x[kept].astype(np.float64) for x in (answers.predicted, answers.truth))
    return predicted, truth, answers.weights[kept], caveat


def _cloud(ax: Axes, x: FloatArray, y: FloatArray) -> None:
    if len(x) <= _MOST_DOTS:
        alpha = 0.7 if len(x) <= 500 else 0.35
        ax.scatter(x, y, s=14, c=BLUE, alpha=alpha, linewidths=0, rasterized=True)
    else:
        ax.hexbin(x, y, gridsize=60, mincnt=1, cmap=_DENSITY, norm=LogNorm(), lw=0, rasterized=True)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _how_drawn(values: FloatArray) -> str:
    return " Darker cells hold more predictions, on a log scale." * (len(values) > _MOST_DOTS)


def _running_mean(x: FloatArray, y: FloatArray, weights: FloatArray) -> tuple[Array, Array]:
    """The means of x and of y within bins of x that hold about as many rows each."""
    n_bins = int(np.clip(len(x) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
    bins = np.searchsorted(np.quantile(x, np.linspace(0, 1, n_bins + 1)[1:-1]), x)
    sizes, across, upwards = (np.bincount(bins, weights * values) for values in (1, x, y))
    filled = sizes > 0
    return across[filled] / sizes[filled], upwards[filled] / sizes[filled]
