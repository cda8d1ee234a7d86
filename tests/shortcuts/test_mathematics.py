"""The docstrings of the shortcuts and the page of their mathematics agree on equation numbers."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/internals/mathematics.md").read_text("utf-8")


def test_every_equation_that_is_cited_has_one_definition():
    defined = re.findall(r"  \((\d+\.\d+)\)$", PAGE, re.MULTILINE)
    assert len(defined) == len(set(defined))
    sources = [file.read_text("utf-8") for file in (ROOT / "dcv/shortcuts").rglob("*.py")]
    cited = re.findall(r"(?<=[\s(])\(([1-9]\d?\.\d+)\)", "\n".join([PAGE, *sources]))
    assert set(cited) <= set(defined)


def test_the_code_is_where_the_page_says():
    paths = re.findall(r"`((?:base|linalg|models|run|steps)/[\w/.]*)`", PAGE)
    assert paths
    assert [path for path in paths if not (ROOT / "dcv/shortcuts" / path).exists()] == []
