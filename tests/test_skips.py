"""In CI, every way of skipping is a failure, but for the listed reasons."""

import pytest

TESTS = """
import unittest
import pytest

@pytest.mark.skipif(True, reason="needs another version")
def test_by_a_mark(): pass

@pytest.fixture
def browser(): pytest.skip("needs a browser")

def test_in_a_fixture(browser): pass

def test_by_an_import(): pytest.importorskip("no_such_library")

def test_as_scikit_learn_does(): raise unittest.SkipTest("needs pandas")

def test_for_a_listed_reason(): pytest.skip("cannot make network namespaces: not permitted")

@pytest.mark.xfail
def test_expected_to_fail(): assert False
"""


@pytest.mark.parametrize(
    ("ci", "outcomes"),
    [("", {"skipped": 6}), ("true", {"skipped": 1, "errors": 3, "failed": 2})],
)
def test_a_skip_fails_only_in_ci(pytester, monkeypatch, ci, outcomes):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        test_some=TESTS, test_whole_file="import pytest; pytest.importorskip('no_such_library')"
    )
    result = pytester.runpytest("-p", "tests.skips", "--continue-on-collection-errors")
    result.assert_outcomes(xfailed=1, **outcomes)
