"""A report whose every name is awkward, opened in headless Chromium with no network."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import dcv
from tests.reporting.reading import Page

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td>&amp;{{ 1 }}"
CLASSES = ["$5 to $10", "<b>日本</b>", r"_a\$^$"]
MODELS = [r"$\bad{$ & <i>", "_second\x00"]
SECTIONS = ["models", "scores", "splits", "predictions", "worst", "errors", "stack", "time"]


class Refusing(GaussianNB):
    def fit(self, X, y):
        raise ValueError(f"</pre>{MARKUP}")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    X, y = load_iris(return_X_y=True)
    index = pd.Index([f"<u>{at}" for at in range(len(y))], name="<s>")
    y = pd.Series(np.array(CLASSES)[y], index, name="</title><q>$y$")
    models = dict(zip(MODELS, [GaussianNB(), GaussianNB(var_smoothing=0.5)], strict=True))
    with warnings.catch_warnings(action="ignore"):
        result = dcv.evaluate({**models, MARKUP: Refusing()}, X, y, cv=3, n_jobs=1)
        assessed = dcv.assess_stack(result)
    path = tmp_path_factory.mktemp("report") / "report.html"
    with warnings.catch_warnings(action="error"):
        dcv.report(assessed, path)
    return path


@pytest.fixture(scope="module")
def visit(path):
    """The open page, with what it asked for and what it complained of."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path=chromium, args=[no_names])
        # Without the page's own policy, which would hide a request or a script by blocking it.
        page = browser.new_context(offline=True, bypass_csp=True).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        for fold in page.locator("details:not([open]) > summary").element_handles():
            fold.click()
        yield page, requests, complaints
        browser.close()


def test_nothing_is_fetched_but_the_file(visit, path):
    _, requests, complaints = visit
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert complaints == []


def test_every_section_is_there_and_its_pictures_show_under_the_pages_policy(visit, path):
    page = visit[0].context.browser.new_context(offline=True).new_page()
    page.goto(path.as_uri())
    links = page.eval_on_selector_all("nav a", "links => links.map(link => link.hash.slice(1))")
    assert links == [*SECTIONS, "failures", "methods"]
    for section in set(SECTIONS) - {"worst"}:
        widths = page.eval_on_selector_all(f"#{section} img", "all => all.map(i => i.naturalWidth)")
        assert min(widths) > 200
    assert page.evaluate("getComputedStyle(document.body).maxWidth") != "none"


def test_names_stay_text_in_the_page(visit):
    page = visit[0]
    assert page.title() == "Cross-validation report: </title><q>$y$"
    assert page.locator("script, b, i, q, s, u, [onerror]").count() == 0
    assert MARKUP in page.inner_text("#models table")
    assert f"</pre>{MARKUP}" in page.inner_text("#failures pre")
    assert CLASSES[1] in page.inner_text("#worst table")


def test_names_stay_text_in_the_pictures(path):
    pictures = Page(path).pictures
    words = {
        (section, word.strip("\u200b").partition(" (")[0])
        for section in pictures
        for picture in pictures[section].values()
        for word in picture
    }
    assert {("predictions", label) for label in CLASSES} <= words
    for section in "models", "scores", "predictions", "stack", "time":
        assert {(section, MODELS[0]), (section, "_second\ufffd")} <= words


@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_fits_the_screen(visit, width):
    page = visit[0]
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
