"""Plots of a classifier's predictions: confusion matrix, ROC curve and calibration."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.reporting.charts.chart import (
    COLOURS,
    GREY,
    SQUARE,
    WIDE,
    Chart,
    binned_means,
    label_cells,
    literal,
    next_colour,
)
from dcv.reporting.view import NothingToShow, OofView
from dcv.reporting.wording import distinct, shortened
from dcv.results.rebalancing import pooled_ranking_caveat
from dcv.scoring.metric import Metric

_MOST_CLASSES = 12
_MOST_IN_A_SQUARE = 4


def confusion(oof: OofView, label: str) -> Chart:
    n_classes, shown = len(oof.classes), _most_confused(oof)
    counts = _counts(oof, shown)
    rows = distinct(oof.classes[shown], 20)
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
    return Chart(f"Confusion: {oof.titled(label)}{part}", draw, inches, caption)


def _most_confused(oof: OofView) -> IntArray:
    """Pick all the classes if they fit, or else those of the commonest mistakes."""
    n_classes = len(oof.classes)
    if n_classes <= _MOST_CLASSES:
        return np.arange(n_classes)
    truth, y_pred = oof.true_codes, oof.predicted_codes
    wrong = truth != y_pred
    pairs = pd.Series(oof.weights[wrong]).groupby([truth[wrong], y_pred[wrong]]).sum()
    worst = pairs.sort_values(ascending=False, kind="stable").index.to_frame().to_numpy(np.intp)
    in_order = pd.unique(np.concatenate([worst[worst >= 0], np.arange(n_classes)]))
    return np.sort(in_order[:_MOST_CLASSES])


def _counts(oof: OofView, shown: IntArray) -> FloatArray:
    """Return the weighted confusion matrix of the k classes shown, shape (k, k + 1).

    The last column counts the predictions of any other class.
    """
    size = len(shown) + 1
    places = np.full(len(oof.classes) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    cells = places[oof.true_codes] * size + places[oof.predicted_codes]
    counts = np.bincount(cells, oof.weights, size * size).astype(np.float64)
    return counts.reshape(size, size)[:-1]


def _cell(count: float, share: float, has_room: bool) -> str:
    text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    if not count:
        return text if has_room else ""
    return f"{text}\n{share:.1%}" if has_room else text


_STEPS_OF_A_CURVE = 400
_LINE_STYLES = "-", "-.", ":"  # for more curves than there are colours
_BINS = 10

Curve = tuple[Array, Array, float]
"""A ROC curve's false and true positive rates, and its area."""


def roc(oof: OofView, label: str) -> Chart:
    classes, oof = oof.classes, oof.rebalanced()
    if len(classes) == 2:
        return _roc_chart({label: _mean_curve(oof)}, oof, _positive(classes))
    sizes = np.bincount(oof.true_codes, oof.weights)
    codes = sorted(np.argsort(-sizes, kind="stable")[: len(COLOURS)].tolist())
    curves = dict(zip(distinct(classes[codes], 20), _curves(oof, codes), strict=True))
    part = f"\n(the {len(codes)} largest of {len(classes):,} classes)" * (len(codes) < len(classes))
    return _roc_chart(curves, oof, label + part)


def roc_of_models(oofs: Mapping[str, OofView]) -> Chart:
    """Draw a curve for each model, by its label. One model alone gets one for each class."""
    label, first = next(iter(oofs.items()))
    if len(oofs) == 1:
        return roc(first, label)
    classes = first.classes
    curves = {label: _mean_curve(oof.rebalanced()) for label, oof in oofs.items()}
    part = _positive(classes) if len(classes) == 2 else "mean over the classes"
    return _roc_chart(curves, first.rebalanced(), part)


def _positive(classes: Array) -> str:
    return f"{shortened(classes[1], 20)} as positive"


def _curves(oof: OofView, codes: Iterable[int]) -> list[Curve | None]:
    """Return the curve of each of these classes against the rest."""
    has_margins = oof.has("decision_function") and not oof.has("predict_proba")
    y_score = oof.by_class("decision_function" if has_margins else "predict_proba")
    return [_curve(oof.true_codes == code, y_score[:, code], oof.weights) for code in codes]


def _mean_curve(oof: OofView) -> Curve | None:
    """Return the second class's curve or, of more classes, the mean of their curves and areas."""
    n_classes = len(oof.classes)
    curves = [c for c in _curves(oof, [1] if n_classes == 2 else range(n_classes)) if c]
    if len(curves) < 2:
        return next(iter(curves), None)
    false = np.linspace(0, 1, _STEPS_OF_A_CURVE + 1)
    true = np.mean([np.interp(false, *curve[:2]) for curve in curves], axis=0)
    return np.r_[0, false], np.r_[0, true], float(np.mean([curve[2] for curve in curves]))


def _roc_chart(found: Mapping[str, Curve | None], oof: OofView, part: str) -> Chart:
    curves = {name: curve for name, curve in found.items() if curve is not None}
    if not curves:
        raise NothingToShow("A ROC curve needs predictions for samples of two classes.")

    def draw(ax: Axes) -> None:
        _diagonal(ax, "False positive rate", "True positive rate")
        for name, (false, true, area) in curves.items():
            n_drawn = len(ax.get_legend_handles_labels()[0])
            style = _LINE_STYLES[n_drawn // len(COLOURS) % len(_LINE_STYLES)]
            label = literal(f"{name} (AUC {area:.3f})")
            ax.plot(false, true, color=next_colour(ax), linestyle=style, label=label)
        ax.legend(loc="lower right", fontsize="small")

    caption = "Each class against the rest. " * (len(oof.classes) > 2)
    caption += "The splits are pooled, so the area can differ from the mean of theirs."
    caption += " The predictions are those of the rebalanced splits." * oof.contents.is_rebalanced
    caveat = pooled_ranking_caveat(oof.contents, Metric.of("roc_auc"))
    return Chart(f"ROC: {oof.titled(part)}", draw, SQUARE, caption, caveat)


def calibration(oof: OofView, label: str) -> Chart:
    classes, probabilities = oof.classes, oof.by_class("predict_proba")
    if len(classes) == 2:
        y_score, happened = probabilities[:, 1], oof.true_codes == 1
        event = shortened(classes[1], 20)
    else:
        y_score = probabilities.max(axis=1)
        happened, event = probabilities.argmax(axis=1) == oof.true_codes, "the likeliest class"
    known = np.isfinite(y_score)
    if not known.any():
        raise NothingToShow(f"The probabilities of model {oof.model!r} are all missing.")
    edges = np.linspace(0, 1, _BINS + 1)[1:-1]
    predicted, observed, shares = binned_means(
        y_score[known], happened[known], oof.weights[known], edges
    )

    def draw(ax: Axes) -> None:
        _diagonal(ax, "Predicted probability", "Observed frequency")
        colour = next_colour(ax)
        ax.plot(predicted, observed, color=colour, linewidth=1, label=literal(label))
        ax.scatter(predicted, observed, s=6 + 300 * shares, color=colour, zorder=3, clip_on=False)
        ax.legend(loc="best", fontsize="small")

    caption = (
        "On the diagonal, probabilities mean what they say. A dot's area shows how many "
        "predictions it holds; small dots are noisy."
    )
    return Chart(f"Calibration: {oof.titled(event)}", draw, SQUARE, caption)


def _curve(is_positive: BoolArray, y_score: FloatArray, weights: FloatArray) -> Curve | None:
    """Return a ROC curve, or None if a class is absent.

    The curve is thinned to a few hundred points. The area is that of the whole curve.
    """
    # A model that never saw a class has no decision value for it, and so ranks it last.
    y_score = np.nan_to_num(y_score.astype(np.float64), nan=-1e300, neginf=-1e300, posinf=1e300)
    if is_positive.all() or not is_positive.any():
        return None
    order = np.argsort(y_score)  # which makes the stable sort in roc_curve several times quicker
    false, true, _ = roc_curve(is_positive[order], y_score[order], sample_weight=weights[order])
    steps = np.floor((false + true) * _STEPS_OF_A_CURVE / 2)
    moves_on = np.diff(steps) > 0
    kept = np.r_[True, moves_on] | np.r_[moves_on, True]
    return false[kept], true[kept], float(auc(false, true))


def _diagonal(ax: Axes, across: str, upwards: str) -> None:
    """Draw the unit square's diagonal, and label the x and the y axis."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=across, ylabel=upwards)
