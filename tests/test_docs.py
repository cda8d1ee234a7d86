"""Each page's Python examples run, top to bottom, and its links lead somewhere."""

import re

import pytest

from tests.pages import ROOT, examples, run_examples

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("cluster/**/*.md")]
# test_worked_examples.py runs that page, and checks its numbers too.
RUNNABLE = [page for page in PAGES if examples(page) and page.name != "examples.md"]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_links_lead_to_files():
    broken = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken == []
