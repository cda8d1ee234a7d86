"""Each page's examples run and print what the page shows, and its links lead somewhere."""

import pytest
import sklearn

from docs.examples import PAGES, ROOT, has_examples, pictures, run_page
from tests.pages import broken_links, equal_but_for_rounding, links
from tests.versions import needs_scikit_learn

NEEDS = {"boosters.md": needs_scikit_learn("1.9")}  # for a TargetEncoder with a splitter
RUNNABLE = [
    pytest.param(page, id=page.relative_to(ROOT).as_posix(), marks=NEEDS.get(page.name, ()))
    for page in PAGES
    if has_examples(page) or pictures(page)
]


@pytest.mark.parametrize("page", RUNNABLE)
@pytest.mark.slow
def test_examples_run_and_their_outputs_are_current(page, tmp_path):
    fresh = run_page(page, tmp_path).text
    assert {picture.name for picture in pictures(page)} <= {f.name for f in tmp_path.iterdir()}
    if not sklearn.__version__.startswith("1.9."):
        pytest.skip("the examples ran, but the outputs shown are those of scikit-learn 1.9")
    shown = page.read_text("utf-8")
    if not equal_but_for_rounding(shown, fresh):
        assert shown == fresh, "run `make examples`"  # for pytest to show the difference


@pytest.mark.parametrize(
    ("printed", "is_current"),
    [
        ("5 splits: [ 0.47  0.   12.5]", True),
        ("5 splits: [0.46 -0. 12.4]", True),
        ("5 splits: [0.49 0. 12.5]", False),
        ("5 splits: [0.5 0. 12.5]", False),
        ("5 splits: [-0.47 0. 12.5]", False),
        ("5 splits: [0.47 0.]", False),
        ("6 splits: [0.47 0. 12.5]", False),
        ("5 folds: [0.47 0. 12.5]", False),
    ],
)
def test_only_a_last_decimal_may_differ(printed, is_current):
    assert equal_but_for_rounding("5 splits: [0.47 0. 12.5]", printed) == is_current


def test_outputs_are_replaced_added_and_removed(tmp_path):
    def text(*outputs):
        blocks = [f"```python\n{code}\n```\n" for code in ("x = 1", "print(x)", "print(x + 1)")]
        shown = [f"\n```text\n{output}\n```\n" if output else "" for output in outputs]
        return "\nWords.\n\n".join(map("".join, zip(blocks, shown, strict=True)))

    page = tmp_path / "page.md"
    page.write_text(text("stale", "stale", ""))
    assert run_page(page, tmp_path).text == text("", "1", "2")


def test_links_lead_to_files_and_headings():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `time=` does\n```sh\n# comment\n```\n"
        "[a](#what-time-does) [b](page.md#comment) [c](gone.md) [d](page.md)"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]


def test_the_contents_page_leads_to_every_page():
    index = ROOT / "docs" / "index.md"
    listed = {index, *(path for path, _ in links(index))}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def test_every_picture_is_shown():
    shown = {picture for page in PAGES for picture in pictures(page)}
    assert set(ROOT.glob("docs/images/*.png")) == shown
