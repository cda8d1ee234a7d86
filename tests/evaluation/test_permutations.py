"""The permutation test, and what it permutes."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
)
from sklearn.naive_bayes import GaussianNB

import dcv
from dcv.core.dataset import Target
from dcv.evaluation.permutation import choose_shuffle
from tests.learners import Mean, numbered_rows

SUBJECTS = np.tile(np.arange(10), 6)
DIAGNOSES = SUBJECTS % 2


def assert_same_test(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert_allclose(our, their, strict=True)


def test_it_equals_scikit_learns(place, X, y_binary):
    arguments, options = (GaussianNB(), X[::-1], y_binary), {"n_permutations": 30}
    ours = dcv.permutation_test_score(*arguments, **options, **place)
    assert_same_test(ours, model_selection.permutation_test_score(*arguments, **options))


@pytest.mark.parametrize(
    "cv",
    [
        lambda: GroupKFold(3),
        lambda: StratifiedKFold(3, shuffle=True, random_state=1),
        lambda: ShuffleSplit(3, random_state=np.random.RandomState(0)),
        lambda: KFold(3).split(SUBJECTS),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.slow
def test_with_groups_it_permutes_within_them_as_scikit_learn_does(X, y_binary, cv):
    ours, theirs = (
        home.permutation_test_score(
            GaussianNB(), X, y_binary, groups=SUBJECTS, cv=cv(), n_permutations=8, scoring="f1"
        )
        for home in (dcv, model_selection)
    )
    assert_same_test(ours, theirs)


@pytest.fixture
def by_subject(X):
    features = X + 5 * DIAGNOSES[:, None]
    return lambda **options: dcv.permutation_test_score(
        LogisticRegression(), features, DIAGNOSES, cv=LeaveOneGroupOut(), **options
    )


def test_permuting_one_label_within_each_subject_gets_a_warning(by_subject):
    with pytest.warns(UserWarning, match="permute='groups'"):
        score, null, pvalue = by_subject(groups=SUBJECTS, permute="within_groups")
    assert (score, pvalue, set(null)) == (1, 1, {1})


@pytest.mark.slow
def test_subjects_with_one_label_each_are_permuted_whole(by_subject):
    score, null, pvalue = by_subject(groups=SUBJECTS, n_permutations=19)
    assert (score, pvalue) == (1, 0.05)
    with config_context(enable_metadata_routing=True):
        routed = by_subject(params={"groups": SUBJECTS}, n_permutations=19)
    assert_array_equal(routed[1], null)


def test_rows_can_be_permuted_although_splits_go_by_group(X, y_real):
    splits, options = list(GroupKFold(3).split(X, groups=SUBJECTS)), {"n_permutations": 5}
    ours = dcv.permutation_test_score(
        Ridge(), X, y_real, groups=SUBJECTS, cv=GroupKFold(3), permute="rows", **options
    )
    theirs = model_selection.permutation_test_score(Ridge(), X, y_real, cv=splits, **options)
    assert_same_test(ours, theirs)


def orders(y, groups, count=300):
    shuffle = choose_shuffle("groups", Target(np.array(y), "regression"), groups)
    generator = np.random.RandomState(0)
    return {tuple(np.array(y)[shuffle(generator)]) for _ in range(count)}


def test_groups_of_different_sizes_swap_their_one_value():
    found = orders([1, 2, 1, 3, 1, 2], list("abacab"))
    assert len(found) == 6
    assert all(y[0] == y[2] == y[4] and y[1] == y[5] and set(y) == {1, 2, 3} for y in found)


def test_groups_of_one_size_swap_their_series():
    assert orders([1, 2, 3, 4], list("abab")) == {(1, 2, 3, 4), (2, 1, 4, 3)}


def test_groups_that_cannot_be_swapped_are_refused(X, y_real):
    with pytest.raises(ValueError, match="one value in each, or if they have one size"):
        orders([1, 2, 3], list("aab"))
    with pytest.raises(ValueError, match="needs groups"):
        dcv.permutation_test_score(Ridge(), X, y_real, permute="groups")


def test_a_nan_score_has_a_nan_p_value(X, y_real):
    with pytest.warns(UserWarning, match=r"so is the p-value.*1 sample.*can pool"):
        *_, pvalue = dcv.permutation_test_score(
            Ridge(),
            X[:5],
            y_real[:5],
            cv=LeaveOneOut(),
            scoring=lambda *_: np.nan,
            n_permutations=2,
        )
    assert np.isnan(pvalue)


def test_permutations_without_a_score_do_not_count_as_worse():
    def first_if_even(fitted, X, y):
        return np.nan if y[0] % 2 else y[0]

    split = [(np.arange(1, 10), np.arange(1))]
    with pytest.warns(UserWarning, match="leaves out"):
        _, null, pvalue = dcv.permutation_test_score(
            Mean(), *numbered_rows(10), cv=split, scoring=first_if_even, n_permutations=20
        )
    assert np.isnan(null).any()
    assert pvalue == 1


def test_a_failed_fit_raises():
    with pytest.raises(ArithmeticError):
        dcv.permutation_test_score(Mean(fail_without=0), *numbered_rows(10))


@pytest.mark.parametrize("scoring", ["r2", dcv.pooled("r2")], ids=repr)
@pytest.mark.slow
def test_memory_does_not_grow_with_permutations(scoring):
    def peak(count):
        tracemalloc.start()
        dcv.permutation_test_score(Mean(), *data, cv=2, n_permutations=count, scoring=scoring)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    data = numbered_rows(20_000)
    assert peak(200) < 1.5 * peak(40)
