"""The report's plots of predictions against the truth, of shared errors and of stack weights."""

from dcv.reporting import charts
from dcv.reporting.blocks import (
    Details,
    PageBlock,
    Row,
    Text,
    aside,
    picture,
)
from dcv.reporting.charts.models import stacks
from dcv.reporting.view import OofView, ResultView, output_names
from dcv.reporting.wording import distinct, shortened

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
