"""Sharing leaves no worker without work."""

import heapq
import itertools

import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dcv.fitting.job import Job
from dcv.fitting.refit import Refit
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
@pytest.mark.slow
def test_a_prefix_is_repeated_only_to_occupy_slots_that_the_splits_leave_idle(slots, expected):
    assert sizes([StandardScaler(), Nystroem(n_components=9)], KernelRidge, slots) == expected


@pytest.mark.slow
def test_a_mere_scaler_does_not_tie_models_into_long_tasks():
    assert sizes([StandardScaler()], KernelRidge, slots=1) == [12]
    assert sizes([StandardScaler()], KernelRidge, slots=2) == [2] * 6


@pytest.mark.slow
def test_a_grid_that_one_fit_answers_is_cut_only_if_all_its_fits_can_run_at_once():
    assert sizes([StandardScaler()], Ridge, slots=35) == [12]
    assert sizes([StandardScaler()], Ridge, slots=36) == [1] * 12


def test_models_are_compared_once_for_all_rounds(monkeypatch):
    cloned = []
    monkeypatch.setattr(keys, "clone", lambda step, **how: cloned.append(step) or clone(step))
    case = Case([make_pipeline(StandardScaler(), KernelRidge(alpha)) for alpha in (1, 2, 3)], X, y)
    assert [job.strategy for job in case.jobs()] == [job.strategy for job in case.jobs()]
    assert len(cloned) == 3


def makespan(jobs, seconds, slots):
    """Give each split of each job to the slot that is free first. ``seconds`` is told if that has
    been idle so far."""
    ends = [0] * slots
    for job in jobs:
        for _ in job.splits.numbers:
            heapq.heapreplace(ends, ends[0] + seconds(job.strategy.models, ends[0] == 0))
    return max(ends)


@pytest.mark.parametrize("slots", [2, 4, 8, 16, 64])
@pytest.mark.parametrize(("n_sizes", "n_limits"), [(3, 1), (8, 1), (1, 4), (1, 16), (3, 6), (2, 7)])
def test_a_grid_keeps_the_slots_as_busy_as_separate_fits_do(n_sizes, n_limits, slots):
    """The worst case: no limit serves another, and each slot makes the audit's fit."""
    grid = [(1 + size, 2 + limit) for limit in range(n_limits) for size in range(n_sizes)]
    case = Case([LGBMRegressor(n_estimators=n, num_leaves=limit) for n, limit in grid], X, y, cv=5)

    def seconds(models, audits):
        longest = {grid[model][1]: grid[model][0] for model in sorted(models)}
        return sum(longest.values()) + (audits and len(models) > len(longest))

    jobs, separate = case.jobs(slots), [Job(Refit(m), case.round) for m in range(len(grid))]
    covered = [(m, s) for job in jobs for m in job.strategy.models for s in job.splits.numbers]
    assert sorted(covered) == list(itertools.product(range(len(grid)), range(5)))
    assert makespan(jobs, seconds, slots) <= makespan(separate, seconds, slots)


def test_only_the_split_that_would_leave_a_slot_idle_is_cut_and_by_the_last_parameter():
    grid = list(itertools.product([1, 2], [2, 3, 4, 5], [3, 4]))
    models = [
        LGBMRegressor(n_estimators=n, num_leaves=leaves, max_depth=depth, n_jobs=1, verbose=-1)
        for n, leaves, depth in grid
    ]
    case = Case(models, X, y)
    found = [
        ({grid[model][2] for model in job.strategy.models}, job.splits.numbers.tolist())
        for job in case.jobs(slots=2)
    ]
    assert found == [({3}, [0]), ({4}, [0]), ({3, 4}, [1, 2])]
    case.checked(slots=2)
