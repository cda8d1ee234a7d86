"""Whether the models go wrong on the same samples."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from matplotlib.axes import Axes

from dcv.core.arrays import FloatArray
from dcv.reporting.answers import Answers, output_names
from dcv.reporting.charts.chart import WIDE, Chart
from dcv.reporting.charts.grid import label_cells
from dcv.reporting.subject import NothingToShow, Subject
from dcv.reporting.wording import MISSING
from dcv.results.contents import ResultContents

_MOST_MODELS = 12
_MOST_OUTPUTS = 20


def error_correlation(subject: Subject, models: Sequence[str] | None = None) -> Chart:
    contents = subject.contents
    n_outputs = len(output_names(contents))
    names = subject.models(models, len(contents.records))
    if models is None:
        names = [n for n in names if "predict" in contents.records[n].responses][:_MOST_MODELS]
    if len(names) < 2:
        raise NothingToShow("Errors can be compared only between two models with predictions.")
    by_output = np.array(
        [_correlations(contents, names, output) for output in range(min(n_outputs, _MOST_OUTPUTS))]
    )
    matrix = np.ma.masked_invalid(by_output).mean(axis=0).filled(np.nan)
    labels = [subject.label(name) for name in names]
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
    title = f"Correlation of errors{subject.among(names)}"
    if n_outputs > _MOST_OUTPUTS:
        title += f", in the first {_MOST_OUTPUTS} of {n_outputs:,} outputs"
    return Chart(title, draw, (width, 1.2 + 0.36 * len(names)), caption)


def _correlations(contents: ResultContents, names: Sequence[str], output: int) -> FloatArray:
    errors = [_errors(Answers.of(contents, name, output)) for name in names]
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


def _errors(answers: Answers) -> FloatArray:
    """An entry for each tested row, which is NaN where the model has no answer."""
    errors = np.full(len(answers.contents.splits.tests.values), np.nan)
    if answers.contents.target.has_classes:
        errors[answers.rows] = answers.true_codes != answers.predicted_codes
    else:
        errors[answers.rows] = answers.residuals
    return errors


def _pearson(x: FloatArray, y: FloatArray, weights: FloatArray | None) -> float:
    if not len(x) or x.min() == x.max() or y.min() == y.max():
        return np.nan
    x, y = x - np.average(x, weights=weights), y - np.average(y, weights=weights)
    wx, wy = (x, y) if weights is None else (weights * x, weights * y)
    with np.errstate(all="ignore"):
        scale = np.sqrt(wx @ x) * np.sqrt(wy @ y)
        return float(wx @ y / scale) if np.isfinite(scale) else np.nan
