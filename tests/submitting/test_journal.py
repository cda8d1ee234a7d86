"""A run goes on from any point of its journal, and a replay of the journal gives its result."""

import inspect
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

import dcv
from dcv.engine.journal import Journal
from dcv.engine.run import Replay
from dcv.evaluation.plan import Plan
from tests.submitting.held import assert_same


class Counted(Ridge):
    n_fits = 0

    def fit(self, X, y):
        Counted.n_fits += 1
        return super().fit(X, y)


def plan_of(*given, **keywords):
    bound = inspect.signature(dcv.evaluate).bind(*given, n_jobs=1, **keywords)
    bound.apply_defaults()
    return Plan.of(SimpleNamespace(**bound.arguments))


def run_on(plan, entries=()):
    """Return the result, the new entries, and the number of fits."""
    journal, Counted.n_fits = Journal(pickle.loads(pickle.dumps(entries))), 0
    with plan.open(journal) as run:
        result = plan.evaluation(run).complete()
    return result, journal.take_new(), Counted.n_fits, run.notes


def replayed(plan, entries, notes):
    with Replay(plan.workload, plan.options, journal=Journal(entries, notes)) as run:
        result = plan.evaluation(run).complete()
        assert run.is_complete
    return result


def n_in(entries):
    return sum(saved.outcome.n_settled for _, saved in entries)


RACERS = {"good": Counted(), "near": Counted(2), "poor": Counted(1e6)}
CASES = {
    "race": (RACERS, {"cv": 10, "race": True, "keep_models": True}),
    "nested": (GridSearchCV(Counted(), {"alpha": [1, 1e3]}, cv=2), {"cv": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_successor_makes_only_the_missing_fits(case, X, y_real):
    models, keywords = CASES[case]
    plan = plan_of(models, X, y_real, X_new=X[:3], **keywords)
    expected, entries, n_fits, notes = run_on(plan)
    assert n_fits == n_in(entries) == {"race": n_fits, "nested": 10}[case] < 30
    for cut in 1, len(entries) // 2, len(entries):
        result, rest, n_more, _ = run_on(plan, entries[:cut])
        assert n_more == n_fits - n_in(entries[:cut])
        assert_same(replayed(plan, entries[:cut] + rest, notes), expected)
        np.testing.assert_allclose(result.new(result.models[0]), expected.new(result.models[0]))


@pytest.mark.parametrize("has_new", [False, True])
def test_a_race_takes_its_stages_from_outcomes_that_span_them(X, y_real, has_new):
    keywords = {"cv": 10, "X_new": X[:3] if has_new else None}
    _, entries, _, _ = run_on(plan_of(RACERS, X, y_real, **keywords))
    race = plan_of(RACERS, X, y_real, race=True, **keywords)
    expected, _, _, notes = run_on(race)
    _, rest, n_fits, _ = run_on(race, entries)
    assert bool(n_fits) == has_new  # a sum over splits cannot be taken apart
    assert_same(replayed(race, entries + rest, notes), expected)


def test_the_rebalanced_round_is_kept_apart(X, y_binary):
    plan = plan_of(
        GaussianNB(), X[:12], y_binary[:12], cv="loo", scoring="roc_auc", shortcuts="off"
    )
    expected, entries, _, notes = run_on(plan)
    assert n_in(entries) == 24
    found = replayed(plan, entries, notes)
    assert_same(found, expected)
    assert found.pooled("neg_log_loss").equals(expected.pooled("neg_log_loss"))
    assert repr(found) == repr(expected)  # which ranks by the rebalanced round, and fits nothing


def test_a_replay_of_nothing_is_an_empty_result(X, y_real):
    plan = plan_of(DummyRegressor(), X, y_real)
    with Replay(plan.workload, plan.options, journal=Journal()) as run:
        (evaluation := plan.evaluation(run)).fit()
        assert not run.is_complete
    assert evaluation.partial().summary()["splits"].tolist() == [0]
    for use in dcv.Result.oof, dcv.Result.fitted, dcv.finalize, dcv.stack, dcv.importance:
        with pytest.raises(ValueError, match="no fit had finished"):
            use(evaluation.partial())
