"""A bar where it can be drawn, a line now and then elsewhere, and silence on request."""

import re

import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

import dcv
from dcv.execution import progress
from tests.execution.faulty import Faulty, leave_one_out
from tests.learners import Mean, numbered_rows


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


@pytest.mark.slow
def test_a_log_file_gets_lines(shown):
    lines = shown().splitlines()
    assert 1 <= len(lines) < 20
    assert all(re.fullmatch(r"dcv: \d+ of 20 fits in [\d:]+, about [\d:]+ left", x) for x in lines)


@pytest.mark.slow
def test_a_terminal_gets_a_bar(shown, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert re.search(r"\rdcv: 100%.*20/20 \[[\d:]+<[\d:]+", shown())


@pytest.mark.slow
def test_a_bar_can_be_asked_for(shown):
    assert "20/20" in shown(progress=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_long_run_says_early_what_fails_and_what_cost_a_shortcut(capsys, monkeypatch):
    models = {"failing": Mean(fail_without=0), "ridge": make_pipeline(PowerTransformer(), Ridge())}
    dcv.evaluate(models, *numbered_rows(100), cv="loo", n_jobs=1)
    assert "failing" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_ESTIMATE", 0)
    monkeypatch.setattr(progress, "_LONG_WAIT", -1)
    dcv.evaluate(models, *numbered_rows(100), cv="loo", n_jobs=1)
    said = capsys.readouterr().err
    assert said.count("dcv: failing: failed on split 0: ") == 1
    assert said.count("dcv: ridge: no shortcut: the step PowerTransformer is not covered") == 1
    assert "none is known" not in said


@pytest.mark.slow
def test_silence_can_be_asked_for(shown):
    assert shown(progress=False) == ""
