"""One HTML file that says which model to choose, and shows why."""

import os

from jinja2 import Environment, PackageLoader, StrictUndefined

from dcv.reporting.destination import replacing
from dcv.results.result import Result, study_of

_TEMPLATES = Environment(
    loader=PackageLoader("dcv.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result as one HTML file, which needs no network to be read.

    Parameters
    ----------
    result : Result
    path : path
        Its folder must exist. A file that is already there is replaced once the report is whole.
    """
    study_of(result)
    with replacing(path) as file:
        tables = {"Models": result.summary(), "Time": result.work, "Failures": result.failures}
        file.write(_TEMPLATES.get_template("report.html").render(tables=tables))
