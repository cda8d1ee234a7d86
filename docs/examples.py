"""Run the examples in the docs, and write what they print and draw back into the pages.

``python -m docs.examples`` updates every page, and ``python -m docs.examples PAGE...`` only those.

A page's ``python`` blocks run from top to bottom as one script, in an empty folder. What a block
prints goes into a ``text`` block right after it. A picture that the page shows is copied from the
file of the same name that the script saved. A ``py`` block is only shown, and is never run.
"""

import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("cluster/**/*.md")),
]

_LINES = r"(?:(?!```).*\n)*"
_EXAMPLE = re.compile(
    rf"^(?P<block>```python\n(?P<code>{_LINES})```\n)(?:\n```text\n{_LINES}```\n)?", re.MULTILINE
)
_PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")
# Otherwise pandas fits its tables to the terminal, and the output depends on who runs this.
_DISPLAY = ("display.width", 100, "display.max_columns", 20)


@dataclass
class PageRun:
    """The page's text with fresh outputs, and the variables that its examples left behind."""

    text: str
    variables: dict[str, Any]


def has_examples(page: Path) -> bool:
    return _EXAMPLE.search(page.read_text("utf-8")) is not None


def pictures(page: Path) -> list[Path]:
    """Return the paths of the pictures that a page shows."""
    return [(page.parent / path).resolve() for path in _PICTURE.findall(page.read_text("utf-8"))]


def run_page(page: Path, folder: Path) -> PageRun:
    """Run a page's examples in ``folder``, which gets the files that they write."""
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}

    def with_output(example: re.Match[str]) -> str:
        # The padding makes a traceback give the line's number in the page.
        code = "\n" * text.count("\n", 0, example.start("code")) + example["code"]
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), variables)
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return example["block"] + (f"\n```text\n{output}```\n" if output else "")

    matplotlib.use("agg")
    with chdir(folder), pd.option_context(*_DISPLAY), pyplot.style.context("default"):
        fresh = _EXAMPLE.sub(with_output, text)
    pyplot.close("all")
    return PageRun(fresh, variables)


def update(page: Path, folder: Path) -> None:
    """Replace the outputs and the pictures of a page with fresh ones."""
    page.write_text(run_page(page, folder).text, "utf-8", newline="\n")
    for picture in pictures(page):
        shutil.copyfile(folder / picture.name, picture)


def main() -> None:
    pages = [Path(name).resolve() for name in sys.argv[1:]] or PAGES
    # The folders stay until the end, since the local cluster keeps running in one of them.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for page in filter(has_examples, pages):
            print(page.relative_to(ROOT), flush=True)
            update(page, Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main()
