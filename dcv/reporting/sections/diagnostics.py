"""The best models' out-of-fold predictions against the truth, and what joins the models."""

from dcv.reporting import charts
from dcv.reporting.answers import Answers, output_names
from dcv.reporting.blocks import Block, Fold, Row, Text, aside, picture
from dcv.reporting.charts.stacks import stacks
from dcv.reporting.subject import Subject
from dcv.reporting.wording import distinct, shortened

_MOST_PANELS = 3
_THIRD_OF_A_ROW = 3.07, 3.2


def diagnostics(subject: Subject) -> list[Block]:
    contents, outputs = subject.contents, output_names(subject.contents)
    if len(outputs) == 1:
        names = subject.models(None, _MOST_PANELS)
        panels = [(shortened(name, 120), name, 0) for name in names]
        rest = "models" * (len(names) < len(subject.working))
    else:
        name = subject.model(None)
        panels = [
            (f"{shortened(name, 120)}, output {shortened(output, 60)}", name, at)
            for at, output in enumerate(outputs[:_MOST_PANELS])
        ]
        rest = "models and outputs" * (len(outputs) > _MOST_PANELS or len(subject.working) > 1)
    blocks: list[Block] = [Text(_introduction(subject))]
    for at, (title, name, output) in enumerate(panels):
        pictures = _pictures(Answers.of(contents, name, output))
        blocks.append(Fold(title, pictures, is_open=at == 0))
    return [*blocks, *[aside(f"dcv.plot draws these for the other {rest}.")] * bool(rest)]


def correlation(subject: Subject) -> list[Block]:
    return [picture(charts.error_correlation, subject)] if len(subject.working) > 1 else []


def weights(subject: Subject) -> list[Block]:
    return [picture(charts.weights, subject, name) for name in stacks(subject)[:_MOST_PANELS]]


def _introduction(subject: Subject) -> str:
    contents, text = subject.contents, "A sample's prediction comes from the split that tested it."
    if contents.splits.test_counts.max() > 1:
        text += " A sample counts once for each split that tested it."
    if contents.score_weights is not None:
        text += " Counts, rates and means use the samples' weights."
    return text


def _pictures(answers: Answers) -> list[Block]:
    kinds, size = [charts.predictions, charts.residuals], None
    if answers.contents.target.has_classes:
        kinds = [charts.confusion, charts.roc, charts.calibration]
        size = _THIRD_OF_A_ROW if len(answers.classes) <= 3 else None
    label = distinct([answers.model], 18)[0]  # the panel's title has it in full
    blocks = [picture(kind, answers, label, inches=size) for kind in kinds]
    reasons = dict.fromkeys(block for block in blocks if isinstance(block, Text))
    return [Row([block for block in blocks if not isinstance(block, Text)]), *reasons]
