import warnings

import numpy as np
import pytest
from sklearn.metrics import make_scorer

from dcv.execution import progress
from tests.results.runs import Says, interrupted, noisy, run


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.slow
def test_many_long_names_fit_a_terminal(y_real, scale):
    y = y_real * scale
    models = {f"{'long ' * 40}{at}": Says(noisy(y, scale, seed=at)) for at in range(30)}
    result = interrupted(run(models, y, scoring="neg_mean_squared_error"), **{min(models): [0, 1]})
    lines = repr(result).splitlines()
    assert max(map(len, lines)) <= 100 and len(lines) < 30
    assert float(lines[2].split()[-5]) == pytest.approx(result.summary().score.iloc[0], rel=1e-3)
    assert "And 10 more: see summary()." in lines


def test_it_shows_caveats_without_warning(y_real):
    correlation = make_scorer(lambda y, said: np.sum((y - y.mean()) * said) / (said.std() or 1))
    result = run(Says(y_real), y_real, cv="loo", scoring=correlation)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert "biased down" in repr(result)
    assert not caught


def test_it_runs_no_bootstrap(y_real):
    calls = []
    scoring = make_scorer(lambda y, said: calls.append(1) or 0.25)
    result = run(Says(y_real), y_real, cv="loo", scoring=scoring)
    calls.clear()
    assert "0.2500" in repr(result) and len(calls) <= 5  # the score, and a probe for ranking


@pytest.mark.filterwarnings("ignore")
def test_it_names_the_models_with_gaps_and_escapes_them(y_real):
    result = run({"<b>": Says(y_real + 1, needs=0), "fine": Says(y_real + 1)}, y_real)
    assert "<b>: No score on 1 of 5 splits." in repr(result)
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cv", [5, "loo"])
def test_it_survives_having_no_score(y_real, cv):
    text = repr(run(Says(y_real * np.nan), y_real, cv=cv))
    assert "No score on" in text and "fails" not in text


@pytest.mark.parametrize(("wanted", "is_shown"), [(None, True), (False, False)])
def test_a_long_bootstrap_shows_progress(y_real, wanted, is_shown, monkeypatch, capsys):
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv="loo", progress=wanted)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    result.summary()
    assert ("1,000 of 1,000 resamples" in capsys.readouterr().err) == is_shown
    repr(result)
    assert capsys.readouterr().err == ""
