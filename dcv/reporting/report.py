"""Writing one HTML file that says which model to choose, and shows why."""

import os
from collections.abc import Callable, Iterator

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dcv import __version__
from dcv.core.docstrings import with_shared_text
from dcv.reporting import diagnostics, leaderboard, run_details
from dcv.reporting.atomic_write import replacing
from dcv.reporting.blocks import PageBlock, Section, aside
from dcv.reporting.charts.columns import check_importance
from dcv.reporting.importance import importance as importance_blocks
from dcv.reporting.view import NothingToShow, ResultView
from dcv.results.result import Result

_TEMPLATES = Environment(
    loader=PackageLoader("dcv.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_SECTIONS: dict[str, tuple[str, Callable[[ResultView], list[PageBlock]]]] = {
    "models": ("Models", leaderboard.models),
    "scores": ("Scores per split", run_details.scores),
    "splits": ("Splits", run_details.splits),
    "predictions": ("Out-of-fold predictions", diagnostics.diagnostics),
    "worst": ("Worst-predicted samples", diagnostics.worst),
    "errors": ("Shared errors", diagnostics.correlation),
    "stack": ("Stack weights", diagnostics.weights),
    "time": ("Time", run_details.time),
    "failures": ("Failures", run_details.failures),
    "methods": ("Methods", run_details.methods),
}


@with_shared_text
def report(
    result: Result, path: str | os.PathLike[str], *, importance: pd.DataFrame | None = None
) -> None:
    """Write a result as one HTML file, which needs no network to be read.

    It says which model to choose, and shows the scores, the splits, the predictions, the time
    taken, any failures, and a paragraph on the methods. ``dcv.plot`` draws its plots one at a time.

    Parameters
    ----------
    {result}
    path : str or path
        The file to write. Its folder must exist. A file that is already there is replaced once the
        report is whole.
    importance : DataFrame, default=None
        A table from ``dcv.importance``, for a section on which columns matter.

    Examples
    --------
    {regression_result}
    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dcv.report(result, f"{folder}/report.html")
    ...     os.listdir(folder)
    ['report.html']
    """
    view = ResultView.of(result)
    if importance is not None:
        check_importance(importance)
    with replacing(path) as file:
        page = _TEMPLATES.get_template("report.html").render(
            target=run_details.target_name(view.contents),
            facts=run_details.facts(view.contents),
            verdict=leaderboard.verdict(view),
            sections=list(_sections(view, importance)),
            version=__version__,
        )
        file.write(page)


def _sections(view: ResultView, importance: pd.DataFrame | None) -> Iterator[Section]:
    for anchor, (title, blocks_of) in _SECTIONS.items():
        try:
            blocks = blocks_of(view)
        except NothingToShow as reason:
            blocks = [aside(reason)]
        if blocks:
            yield Section(anchor, title, blocks)
        if anchor == "models" and importance is not None:
            yield Section("importance", "Importance of the columns", importance_blocks(importance))
