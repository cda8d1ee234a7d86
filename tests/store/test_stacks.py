"""Stacks with a store, and blends from the store alone."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import KFold
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

import dcv
from tests.learners import Mean, logged_fits
from tests.store.checks import assert_same, assert_same_numbers, computed

pytestmark = pytest.mark.usefixtures("unchecked_store")


class Margins(RidgeClassifier):
    """It has no probabilities, so the kinds of meta-model read different responses of it."""

    def __init__(self, log=None):
        super().__init__()
        self.log = log

    def fit(self, X, y):
        Mean(log=self.log).fit(X, [0])
        return super().fit(X, y)


def members(log=None):
    return {"margins": Margins(log), "tree": ExtraTreeClassifier(max_depth=1, random_state=0)}


FINALS = [LogisticRegression(), dcv.ConvexWeights(), dcv.GreedyWeights(n_steps=3)]


def test_another_meta_model_costs_a_stacking_estimator_only_its_refit(store, log, X, y_binary):
    for number, final in enumerate(FINALS, start=1):
        stored, plain = (
            dcv.StackingClassifier(list(models.items()), final, store=where).fit(X, y_binary)
            for models, where in [(members(log), store), (members(), None)]
        )
        assert_same(stored.predict_proba(X), plain.predict_proba(X))
        assert len(logged_fits(log)) == 5 + number


def test_an_unseeded_stacking_estimator_resumes(store, log, X, y_real):
    models = [("mean", Mean(log=log)), ("tree", ExtraTreeRegressor())]
    stack = dcv.StackingRegressor(models, ExtraTreeRegressor(), cv=KFold(shuffle=True), store=store)
    assert_same(stack.fit(X, y_real).predict(X + 1), stack.fit(X, y_real).predict(X + 1))
    assert len(logged_fits(log)) == 5 + 2


@pytest.mark.slow
def test_another_meta_model_is_assessed_without_a_fit(run, store, log, X, y_binary):
    plain = run(members(), X, y_binary, cv=4, store=None)
    for final in FINALS:
        assessed = dcv.assess_stack(run(members(log), X, y_binary, cv=4), final)
        assert_same_numbers(assessed, dcv.assess_stack(plain, final))
        assert len(logged_fits(log)) == 4 + 6


def test_assessing_on_merged_folds_resumes_and_is_not_the_latest_result(run, store, log, X, y_real):
    live = run([Mean(log=log), Ridge()], X[:20], y_real[:20], cv="loo")
    for _ in range(2):
        with pytest.warns(UserWarning, match="on 10 folds"):
            dcv.assess_stack(live)
        assert len(logged_fits(log)) == 20 + 10 + 45
    assert_same_numbers(dcv.load(store), live)


def test_a_store_can_be_given_to_the_assessment_alone(run, store, log, X, y_real):
    live = run([Mean(log=log), Ridge()], X, y_real, cv=3, store=None)
    for _ in range(2):
        dcv.assess_stack(live, store=store)
    assert len(logged_fits(log)) == 3 + 3


def test_a_loaded_result_says_how_to_stack_it_and_that_works(run, store, X, y_real):
    models, final = [Ridge(), ExtraTreeRegressor()], ExtraTreeRegressor()
    first = dcv.stack(run(models, X, y_real), final)
    for call in (dcv.stack, dcv.assess_stack):
        with pytest.raises(ValueError, match="repeat each evaluate with the same store"):
            call(dcv.load(store))
    again = run(models, X, y_real)
    assert computed(again) == [0, 0]
    assert_same(dcv.stack(again, final).predict(X + 1), first.predict(X + 1))


@pytest.mark.parametrize("final", [*FINALS, ExtraTreeClassifier()], ids=str)
def test_runs_of_different_days_are_blended_from_the_store_alone(run, store, X, y_binary, final):
    y, cv = np.array(["no", "yes"])[y_binary], KFold(4, shuffle=True)
    monday = run(ExtraTreeClassifier(), X, y, cv=cv, X_new=X + 1, run_name="monday")
    friday = run(members(), X[:, :2], y, cv=cv, X_new=X[:, :2] + 1, run_name="friday")
    loaded = dcv.load(store, "monday"), dcv.load(store, "friday")
    for ours, theirs in [(loaded[0], monday), (dcv.combine(*loaded), dcv.combine(monday, friday))]:
        for method in ("predict", "predict_proba"):
            assert_same(dcv.blend(ours, final).new(method), dcv.blend(theirs, final).new(method))


def test_greedy_weights_ask_for_a_scorer_that_the_store_lacks(run, store, X, y_real):
    scorer = make_scorer(lambda y, found: -max_error(y, found))
    live = run([Ridge(), Mean()], X, y_real, scoring=scorer)
    with pytest.raises(ValueError, match="a store holds no code"):
        dcv.blend(dcv.load(store), dcv.GreedyWeights())
    given = dcv.blend(dcv.load(store), dcv.GreedyWeights(scorer))
    assert_same(given.weights, dcv.blend(live, dcv.GreedyWeights()).weights)
