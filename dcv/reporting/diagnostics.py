"""The report's sections on predictions: plots against the truth, and the worst errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.reporting import charts
from dcv.reporting.blocks import (
    Details,
    PageBlock,
    PageTable,
    Row,
    TableColumn,
    Text,
    aside,
    picture,
)
from dcv.reporting.charts.models import stacks
from dcv.reporting.view import OofView, ResultView, output_names
from dcv.reporting.wording import distinct, number_format, shortened
from dcv.results.contents import ResultContents

_MOST_PANELS = 3
_THIRD_OF_A_ROW = 3.07, 3.2


def diagnostics(view: ResultView) -> list[PageBlock]:
    """Give a panel of plots for each of the best models, or for the best one's first outputs."""
    contents, outputs = view.contents, output_names(view.contents)
    if len(outputs) == 1:
        names = view.models(None, _MOST_PANELS)
        panels = [(shortened(name, 120), name, 0) for name in names]
        rest = "models" * (len(names) < len(view.working))
    else:
        name = view.model(None)
        panels = [
            (f"{shortened(name, 120)}, output {shortened(output, 60)}", name, at)
            for at, output in enumerate(outputs[:_MOST_PANELS])
        ]
        rest = "models and outputs" * (len(outputs) > _MOST_PANELS or len(view.working) > 1)
    blocks: list[PageBlock] = [Text(_introduction(view))]
    for at, (title, name, output) in enumerate(panels):
        pictures = _pictures(OofView.of(contents, name, output))
        blocks.append(Details(title, pictures, is_open=at == 0))
    return [*blocks, *[aside(f"dcv.plot draws these for the other {rest}.")] * bool(rest)]


def correlation(view: ResultView) -> list[PageBlock]:
    return [picture(charts.error_correlation, view)] if len(view.working) > 1 else []


def weights(view: ResultView) -> list[PageBlock]:
    return [picture(charts.weights, view, name) for name in stacks(view)[:_MOST_PANELS]]


def _introduction(view: ResultView) -> str:
    contents, text = view.contents, "A sample's prediction comes from the split that tested it."
    if contents.splits.test_counts.max() > 1:
        text += " A sample that several splits tested counts once in all."
    if contents.score_weights is not None:
        text += " Counts, rates and means use the samples' weights."
    return text


def _pictures(oof: OofView) -> list[PageBlock]:
    """Put one panel's plots in a row, followed by the reasons for any that do not apply."""
    kinds, size = [charts.predictions, charts.residuals], None
    if oof.contents.target.has_classes:
        kinds = [charts.confusion, charts.roc, charts.calibration]
        size = _THIRD_OF_A_ROW if len(oof.classes) <= 3 else None
    label = distinct([oof.model], 18)[0]  # the panel's title has it in full
    blocks = [picture(kind, oof, label, inches=size) for kind in kinds]
    reasons = dict.fromkeys(block for block in blocks if isinstance(block, Text))
    return [Row([block for block in blocks if not isinstance(block, Text)]), *reasons]


_MOST_SAMPLES = 15


def worst(view: ResultView) -> list[PageBlock]:
    """List the samples with the highest loss under the best model, with its predictions."""
    contents, outputs = view.contents, output_names(view.contents)
    model = view.model(None)
    everything, name = OofView.of(contents, model, 0), shortened(model, 120)
    places, columns = _worst_predictions(everything, len(outputs))
    if not len(places):
        return [aside(f"{name} predicted every tested sample correctly.")]
    rows = everything.rows[places]
    cells = [OofView(contents, model, c, np.array([r])) for r, c in zip(rows, columns, strict=True)]
    table = [
        *_identifiers(contents, everything.samples[places]),
        *[TableColumn("Output", [outputs[at] for at in columns], False)] * (len(outputs) > 1),
        *(_of_classes(cells) if contents.target.has_classes else _of_numbers(cells)),
    ]
    return [Text(f"By {name}. {_explanation(contents, len(outputs))}"), PageTable.of(table)]


def _worst_predictions(oof: OofView, n_outputs: int) -> tuple[IntArray, IntArray]:
    """Find the samples of highest mean loss, and the worst prediction of each.

    Return its place in ``oof.rows`` and its output, both of shape (n_listed,).
    """
    total, highest = np.zeros((2, len(oof.rows)))
    columns = np.zeros(len(oof.rows), np.intp)
    for output in range(n_outputs):
        loss = _loss(OofView(oof.contents, oof.model, output, oof.rows), n_outputs > 1)
        columns[loss > highest] = output
        total, highest = total + loss, np.maximum(highest, loss)
    means = np.bincount(oof.samples, total) / np.maximum(np.bincount(oof.samples), 1)
    samples = np.argsort(-means, kind="stable")[:_MOST_SAMPLES]
    tests = (np.flatnonzero(oof.samples == sample) for sample in samples[means[samples] > 0])
    places = np.array([among[highest[among].argmax()] for among in tests], np.intp)
    return places, columns[places]


def _loss(oof: OofView, needs_scale: bool) -> FloatArray:
    """Return each row's loss: its absolute residual, or for a wrong class 2 - P(true class).

    With ``needs_scale``, residuals are in standard deviations of y, so that outputs can be added.
    """
    if not oof.contents.target.has_classes:
        scale = (oof.truth.astype(np.float64).std() or 1) if needs_scale else 1
        return np.where(np.isnan(oof.residuals), np.inf, np.abs(oof.residuals) / scale)
    is_wrong = oof.true_codes != oof.predicted_codes
    if oof.has("predict_proba"):
        return np.asarray(is_wrong * (2 - np.nan_to_num(_proba_of_truth(oof))))
    return np.asarray(is_wrong, np.float64)


def _proba_of_truth(oof: OofView) -> FloatArray:
    return oof.by_class("predict_proba")[np.arange(len(oof.rows)), oof.true_codes]


def _identifiers(contents: ResultContents, samples: IntArray) -> list[TableColumn]:
    """Return the columns by which a reader finds these samples: position, index and group."""
    columns = [TableColumn("Position", samples.tolist())]
    if contents.index is not None and list(contents.index[samples]) != samples.tolist():
        columns.append(
            TableColumn(str(contents.index.name or "Index"), list(contents.index[samples]), False)
        )
    if contents.groups is not None:
        columns.append(TableColumn("Group", list(contents.groups[samples]), False))
    return columns


def _of_classes(cells: Sequence[OofView]) -> list[TableColumn]:
    """Return the columns for a classifier. Each of ``cells`` is a view of one prediction."""
    columns = [
        TableColumn("True", [cell.truth[0] for cell in cells], False),
        TableColumn("Predicted", [cell.predicted[0] for cell in cells], False),
    ]
    if cells[0].has("predict_proba"):
        proba = [f"{_proba_of_truth(cell)[0]:.3f}" for cell in cells]
        columns.append(TableColumn("Probability of the truth", proba))
    if len(cells[0].contents.records) > 1:
        columns.append(TableColumn("Models wrong", [_models_wrong(cell) for cell in cells]))
    return columns


def _models_wrong(cell: OofView) -> str:
    """Count the models that are wrong, of those that predicted this sample on this split."""
    contents = cell.contents
    position = np.searchsorted(contents.splits.tests.offsets, cell.rows[0], side="right") - 1
    y_pred = [
        OofView(contents, name, cell.output, cell.rows).predicted[0]
        for name, record in contents.records.items()
        if record.done[position] and "predict" in record.responses
    ]
    return f"{sum(label != cell.truth[0] for label in y_pred):,} of {len(y_pred):,}"


def _of_numbers(cells: Sequence[OofView]) -> list[TableColumn]:
    """Return the columns for a regressor, with enough digits to show each residual."""
    lines: list[Any] = []
    for cell in cells:
        values: Array = np.concatenate([cell.truth, cell.predicted, cell.residuals]).astype(float)
        lines.append(
            list(map(number_format(max(abs(values[0]), abs(values[2])), abs(values[2])), values))
        )
    headings = "True", "Predicted", "True − predicted"
    return [
        TableColumn(heading, [line[at] for line in lines]) for at, heading in enumerate(headings)
    ]


def _explanation(contents: ResultContents, n_outputs: int) -> str:
    text = "Positions count from 0. Look here first for mistakes in the data."
    if n_outputs > 1:
        scaled = "" if contents.target.has_classes else ", each in units of its own spread"
        text += f" Errors are summed over the outputs{scaled}, and the worst output is shown."
    if contents.splits.test_counts.max() > 1:
        text += " A sample is ranked by the mean of its errors, and shown with the worst of them."
    return text
