"""Plots of errors: a regressor's residuals, and how the errors of models correlate."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from dcv.core.arrays import FloatArray
from dcv.core.errors import counted
from dcv.reporting.charts.chart import (
    BLUE,
    GREY,
    ORANGE,
    SQUARE,
    WIDE,
    Chart,
    binned_means,
    label_cells,
)
from dcv.reporting.view import NothingToShow, OofView, ResultView, output_names
from dcv.reporting.wording import MISSING
from dcv.results.contents import ResultContents

_MOST_DOTS = 3000
_MOST_BINS, _FEWEST_IN_A_BIN = 20, 20
# From a blue that shows on white, so that a lone outlier is not lost.
_DENSITY = ListedColormap(colormaps["Blues"](np.linspace(0.35, 1, 64)))


def predictions(oof: OofView, label: str) -> Chart:
    predicted, truth, _, caveat = _finite(oof)

    def draw(ax: Axes) -> None:
        _scatter_or_density(ax, predicted, truth)
        ends = [truth.min(), truth.max()]
        ax.plot(ends, ends, color=GREY, linewidth=0.8, linestyle="--")
        ax.set(xlabel="Predicted", ylabel="True")

    caption = f"Perfect predictions would lie on the dashed line.{_how_drawn(truth)}"
    return Chart(f"Predictions: {oof.titled(label)}", draw, SQUARE, caption, caveat)


def residuals(oof: OofView, label: str) -> Chart:
    predicted, truth, weights, caveat = _finite(oof)
    n_bins = int(np.clip(len(truth) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
    edges = np.quantile(predicted, np.linspace(0, 1, n_bins + 1)[1:-1])
    trend = binned_means(predicted, truth - predicted, weights, edges)[:2]

    def draw(ax: Axes) -> None:
        _scatter_or_density(ax, predicted, truth - predicted)
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
        ax.plot(*trend, color=ORANGE, marker="o", markersize=3)
        ax.set(xlabel="Predicted", ylabel="True − predicted")

    caption = "The orange line is the mean residual: where it leaves zero, the model is biased."
    title = f"Residuals: {oof.titled(label)}"
    return Chart(title, draw, SQUARE, caption + _how_drawn(truth), caveat)


def _finite(oof: OofView) -> tuple[FloatArray, FloatArray, FloatArray, str]:
    """Return the predictions, truth and weights that can be drawn, and a note on the others."""
    if oof.contents.target.has_classes:
        raise NothingToShow("This plot is for regressors; for classifiers, plot confusion.")
    kept = np.isfinite(oof.residuals)
    if not kept.any():
        raise NothingToShow(f"The predictions of model {oof.model!r} are all NaN or infinite.")
    lost = np.count_nonzero(~kept)
    caveat = f"Not drawn, being NaN or infinite: {counted(int(lost), 'prediction')}." * bool(lost)
    predicted, truth = (x[kept].astype(np.float64) for x in (oof.predicted, oof.truth))
    return predicted, truth, oof.weights[kept], caveat


def _scatter_or_density(ax: Axes, x: FloatArray, y: FloatArray) -> None:
    if len(x) <= _MOST_DOTS:
        alpha = 0.7 if len(x) <= 500 else 0.35
        ax.scatter(x, y, s=14, c=BLUE, alpha=alpha, linewidths=0, rasterized=True)
    else:
        ax.hexbin(x, y, gridsize=60, mincnt=1, cmap=_DENSITY, norm=LogNorm(), lw=0, rasterized=True)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _how_drawn(values: FloatArray) -> str:
    return " Darker cells hold more predictions, on a log scale." * (len(values) > _MOST_DOTS)


_MOST_MODELS = 12
_MOST_OUTPUTS = 20


def error_correlation(view: ResultView, models: Sequence[str] | None = None) -> Chart:
    contents = view.contents
    n_outputs = len(output_names(contents))
    names = view.models(models, len(contents.records))
    if models is None:
        names = [n for n in names if "predict" in contents.records[n].responses][:_MOST_MODELS]
    if len(names) < 2:
        raise NothingToShow("Errors can be compared only between two models with predictions.")
    by_output = np.array(
        [_correlations(contents, names, output) for output in range(min(n_outputs, _MOST_OUTPUTS))]
    )
    matrix = np.ma.masked_invalid(by_output).mean(axis=0).filled(np.nan)
    labels = [view.label(name) for name in names]
    texts = [[MISSING if np.isnan(r) else f"{r:z.2f}" for r in row] for row in matrix]

    def draw(ax: Axes) -> None:
        image = ax.imshow(matrix, "RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="none")
        # Long names are written once, down the side.
        if max(map(len, labels)) > 12:
            numbers = [str(at) for at in range(1, len(labels) + 1)]
            rows = [f"{label}  [{n}]" for label, n in zip(labels, numbers, strict=True)]
            label_cells(image, texts, rows, [f"[{n}]" for n in numbers])
        else:
            label_cells(image, texts, labels, labels)

    what = "being wrong" if contents.target.has_classes else "the residuals"
    caption = (
        f"Pearson's correlation of {what}, on the predictions that both models have"
        f"{', averaged over the outputs' * (n_outputs > 1)}. Near 1, two models make the same "
        "mistakes; good models that make different ones are worth stacking."
        f"{' A dash means that the errors do not vary.' * bool(np.isnan(matrix).any())}"
    )
    width = min(WIDE, 2.5 + 0.07 * max(map(len, labels)) + 0.6 * len(names))
    title = f"Correlation of errors{view.among(names)}"
    if n_outputs > _MOST_OUTPUTS:
        title += f", in the first {_MOST_OUTPUTS} of {n_outputs:,} outputs"
    return Chart(title, draw, (width, 1.2 + 0.36 * len(names)), caption)


def _correlations(contents: ResultContents, names: Sequence[str], output: int) -> FloatArray:
    """Return the correlations of the models' errors on one output, shape (n_models, n_models)."""
    errors = [_errors(OofView.of(contents, name, output)) for name in names]
    known = [np.isfinite(values) for values in errors]
    weights = contents.score_weights
    weights = None if weights is None else weights[contents.splits.tests.values]
    matrix = np.empty((len(names), len(names)))
    for a, b in combinations_with_replacement(range(len(names)), 2):
        both = known[a] & known[b]
        rows = slice(None) if both.all() else both
        shares = None if weights is None else weights[rows]
        matrix[a, b] = matrix[b, a] = _pearson(errors[a][rows], errors[b][rows], shares)
    return matrix


def _errors(oof: OofView) -> FloatArray:
    """Return the error of each tested row, which is NaN where the model has no prediction."""
    errors = np.full(len(oof.contents.splits.tests.values), np.nan)
    if oof.contents.target.has_classes:
        errors[oof.rows] = oof.true_codes != oof.predicted_codes
    else:
        errors[oof.rows] = oof.residuals
    return errors


def _pearson(x: FloatArray, y: FloatArray, weights: FloatArray | None) -> float:
    """Return the weighted correlation, or NaN if either side is empty or constant."""
    if not len(x) or x.min() == x.max() or y.min() == y.max():
        return np.nan
    x, y = x - np.average(x, weights=weights), y - np.average(y, weights=weights)
    wx, wy = (x, y) if weights is None else (weights * x, weights * y)
    with np.errstate(all="ignore"):
        scale = np.sqrt(wx @ x) * np.sqrt(wy @ y)
        return float(wx @ y / scale) if np.isfinite(scale) else np.nan
