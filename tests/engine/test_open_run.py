"""Rounds that are submitted and cancelled while a run is under way."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.options import RunOptions
from dcv.engine.preparing import prepare
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from tests.learners import Mean, logged_fits, refit_loop

RESPONSES = Outputs(responses=True)


def set_up(X, y, cv=3, **options):
    options = RunOptions(**options)
    setup = prepare(Dataset.of(X, y, "regression"), [], cv, options)
    return Run(setup.workload, options), setup.splits


def tree(depth):
    return Model(f"tree {depth}", DecisionTreeRegressor(max_depth=depth, random_state=0))


def deepen(run, splits, deepest):
    """Submit each deeper tree only once the one before has finished."""
    rounds = [Round([tree(1)], splits, RESPONSES)]
    run.submit(rounds[0])
    for round, _ in run.as_completed():
        if round is rounds[-1] and round.records[0].done.all() and len(rounds) < deepest:
            rounds.append(Round([tree(len(rounds) + 1)], splits, RESPONSES))
            run.submit(rounds[-1])
    return rounds


def assert_as_refitted(rounds, X, y):
    for round in rounds:
        expected = refit_loop(round.models[0].estimator, X, y, KFold(3).split(X))
        np.testing.assert_array_equal(round.records[0].responses["predict"], expected)


def test_a_later_round_brings_its_own_models(X, y_real, place):
    run, splits = set_up(X, y_real, **place)
    with run:
        rounds = deepen(run, splits, 4)
    assert len(rounds) == 4
    assert_as_refitted(rounds, X, y_real)


@pytest.mark.slow
def test_later_models_reach_isolated_fits(X, y_real):
    run, splits = set_up(X, y_real, n_jobs=1, timeout=60)
    with run:
        assert_as_refitted(deepen(run, splits, 3), X, y_real)


class Counted(list):
    """Rows that write a line to a file each time they are pickled whole."""

    log = None

    def __reduce__(self):
        with Path(self.log).open("a") as log:
            log.write("0\n")
        return list, (list(self),)


@pytest.mark.usefixtures("no_small_jobs")
@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.slow
def test_further_rounds_neither_send_nor_fingerprint_the_data_again(X, y_real, tmp_path, has_store):
    def times_pickled(n_rounds):
        rows = Counted(X.tolist())
        rows.log = tmp_path / f"{n_rounds}.log"
        store = tmp_path / f"{n_rounds}.dcv" if has_store else None
        run, splits = set_up(rows, y_real, n_jobs=2, store=store)
        with run:
            assert_as_refitted(deepen(run, splits, n_rounds), X, y_real)
        return len(logged_fits(rows.log))

    assert times_pickled(4) == times_pickled(1) > 0


def test_a_cancelled_round_stops_and_the_others_finish(X, y_real, place, tmp_path):
    run, splits = set_up(X, y_real, cv="loo", **place)
    slow = Round([Model("slow", Mean(0.1, log=tmp_path / "fits"))], splits, RESPONSES)
    other = Round([Model("ridge", Ridge())], splits, RESPONSES)
    seen = 0
    with run:
        run.submit(slow, other)
        for round, _ in run.as_completed():
            if round is slow:
                seen += 1
                run.cancel(slow)
    assert seen == 1
    assert len(logged_fits(tmp_path / "fits")) < len(splits)
    assert other.records[0].done.all()


def test_the_data_is_freed_on_return_without_the_garbage_collector(y_real, place):
    gc.collect()
    gc.disable()
    try:
        X = np.random.default_rng(0).normal(size=(len(y_real), 3))
        alive = weakref.ref(X)
        dcv.cross_val_score(Mean(), X, y_real, **place)
        del X
        assert alive() is None
    finally:
        gc.enable()
