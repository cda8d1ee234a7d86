"""Each exported name has a docstring whose examples run, and a place in the API page."""

import doctest

import pytest

import dcv
from tests.pages import ROOT


@pytest.mark.parametrize("name", dcv.__all__)
def test_docstring_examples_run(name):
    exported = getattr(dcv, name)
    assert exported.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(exported, name):
        runner.run(example)
    assert runner.failures == 0


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    members = [name for name in vars(dcv.Result) if not name.startswith("_")]
    assert [name for name in [*dcv.__all__, *members] if f"`{name}" not in page] == []
