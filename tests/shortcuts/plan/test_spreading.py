"""Sharing leaves no worker without work."""

import pytest
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dcv.shortcuts.parsing import step_keys as keys
from tests.shortcuts.sharing_harness import Case, regression

X, y = regression()


def sizes(prefix, final, slots, count=12):
    models = [make_pipeline(*prefix, final(alpha=0.01 * (1 + i))) for i in range(count)]
    case = Case(models, X, y)
    case.checked(slots)
    return [len(job.strategy.models) for job in case.jobs(slots)]


@pytest.mark.parametrize(
    ("slots", "expected"), [(1, [12]), (3, [12]), (4, [6, 6]), (12, [3] * 4), (100, [1] * 12)]
)
def test_a_prefix_is_repeated_only_to_occupy_slots_that_the_splits_leave_idle(slots, expected):
    assert sizes([StandardScaler(), Nystroem(n_components=9)], Lasso, slots) == expected


def test_a_mere_scaler_does_not_tie_models_into_long_tasks():
    assert sizes([StandardScaler()], Lasso, slots=1) == [12]
    assert sizes([StandardScaler()], Lasso, slots=2) == [2] * 6


def test_a_grid_that_one_fit_answers_is_cut_only_if_all_its_fits_can_run_at_once():
    assert sizes([StandardScaler()], Ridge, slots=35) == [12]
    assert sizes([StandardScaler()], Ridge, slots=36) == [1] * 12


def test_models_are_compared_once_for_all_rounds(monkeypatch):
    cloned = []
    monkeypatch.setattr(keys, "clone", lambda step, **how: cloned.append(step) or clone(step))
    case = Case([make_pipeline(StandardScaler(), Lasso(alpha)) for alpha in (1, 2, 3)], X, y)
    assert [job.strategy for job in case.jobs()] == [job.strategy for job in case.jobs()]
    assert len(cloned) == 3
