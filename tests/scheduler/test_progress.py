"""A bar where it can be drawn, a line now and then elsewhere, and silence on request."""

import re

import pytest

from dcv.scheduler import progress
from tests.scheduler.faulty import Faulty, leave_one_out


@pytest.fixture(autouse=True)
def short_minutes(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0.1)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.2)


@pytest.fixture
def shown(capsys):
    def shown(**options):
        leave_one_out(Faulty(seconds=0.05), 20, n_jobs=1, **options)
        output, errors = capsys.readouterr()
        assert output == ""
        return errors

    return shown


def test_a_log_file_gets_lines(shown):
    lines = shown().splitlines()
    assert 1 <= len(lines) < 20
    assert all(re.fullmatch(r"dcv: \d+ of 20 fits in [\d:]+, about [\d:]+ left", x) for x in lines)


def test_a_terminal_gets_a_bar(shown, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert re.search(r"\rdcv: 100%.*20/20 \[[\d:]+<[\d:]+", shown())


def test_a_bar_can_be_asked_for(shown):
    assert "20/20" in shown(progress=True)


def test_silence_can_be_asked_for(shown):
    assert shown(progress=False) == ""
