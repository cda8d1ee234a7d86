import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold

import dcv
from tests.results.runs import Says, noisy, run


def evaluate(X, y, models=None, **options):
    return dcv.evaluate(Ridge() if models is None else models, X, y, n_jobs=1, **options)


def test_it_equals_one_run_of_all_the_models(y_real):
    models = {name: Says(noisy(y_real, 1, seed=at)) for at, name in enumerate("abc")}
    together = run(models, y_real)
    combined = dcv.combine(*(run({name: model}, y_real) for name, model in models.items()))
    pd.testing.assert_frame_equal(combined.summary(), together.summary())
    pd.testing.assert_frame_equal(combined.oof_matrix(), together.oof_matrix())
    assert combined.best() == together.best()


def test_features_may_differ(X, y_real):
    index = pd.RangeIndex(100, 160)
    narrow = evaluate(X[:, :1], y_real, X_new=X[:4, :1])
    wide = evaluate(pd.DataFrame(X, index), y_real, X_new=X[:4])
    combined = dcv.combine(narrow=narrow, wide=wide)
    assert list(combined.summary().index) == ["wide/ridge", "narrow/ridge"]
    assert combined.oof_matrix().index.equals(index)
    assert_allclose(combined.new_matrix(), np.column_stack([narrow.new(), wide.new()]))


def test_names_that_clash_are_numbered_and_keep_their_parameters(X, y_real):
    plain, taken = evaluate(X, y_real), evaluate(X, y_real, {"ridge-1": Ridge()})
    assert dcv.combine(plain, plain, taken).models == ["ridge-2", "ridge-3", "ridge-1"]
    grid = evaluate(X, y_real, dcv.grid(Ridge(), {"alpha": [1, 99]}))
    assert list(dcv.combine(grid, grid).summary().param_alpha) == [1, 1, 99, 99]


def test_scorers_that_share_only_a_name_are_not_mixed(X, y_real):
    one = evaluate(X, y_real, scoring=make_scorer(lambda y, said: 1))
    two = evaluate(X, y_real, scoring=make_scorer(lambda y, said: 2))
    assert set(dcv.combine(one, two).scores()["score"]) == {1}
    assert set(two.scores()["score"]) == {2}


def test_a_scorer_that_takes_the_model_must_be_in_every_run(X, y_real):
    scoring = {"size": lambda model, X, y: model.coef_[0], "r2": "r2"}
    both, plain = evaluate(X, y_real, scoring=scoring), evaluate(X, y_real)
    assert list(dcv.combine(both, both).scores()) == ["size", "r2"]
    assert list(dcv.combine(both, plain).scores()) == ["r2"]
    ones, twos = (evaluate(X, y_real, scoring=lambda *_, n=n: n) for n in (1, 2))
    with pytest.raises(ValueError, match="no score in common"):
        dcv.combine(ones, twos)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 3}, "splits differ .fingerprints.*5 splits against 3"),
        ({"cv": KFold(5, shuffle=True, random_state=0)}, "test rows of split 0.*random_state"),
        ({"cv": [(a[::-1], b) for a, b in KFold(5).split(range(60))]}, "in the training rows"),
        ({"score_weights": np.arange(60)}, "only one has score_weights"),
        ({"X_new": np.zeros((3, 3))}, "X_new differs: it has 2 rows against 3"),
    ],
)
def test_a_difference_in_the_run_is_named(X, y_real, options, message):
    with pytest.raises(ValueError, match=f"result 1 with 'other': .*{message}"):
        dcv.combine(evaluate(X, y_real, X_new=X[:2]), other=evaluate(X, y_real, **options))


def test_a_difference_in_the_data_is_named(X, y_real):
    first, groups = evaluate(X, y_real), np.arange(60) // 12
    with pytest.raises(ValueError, match="y differs in 1 row, first in row 7"):
        dcv.combine(first, evaluate(X, y_real + (np.arange(60) == 7)))
    with pytest.raises(ValueError, match="60 and 50 samples"):
        dcv.combine(first, evaluate(X[:50], y_real[:50]))
    cv = list(KFold(5).split(X))
    grouped = [evaluate(X, y_real, cv=cv, groups=g) for g in (groups, groups // 2)]
    with pytest.raises(ValueError, match="result 2 with result 3: the groups differ"):
        dcv.combine(first, *grouped)


def test_it_takes_only_results(X, y_real):
    with pytest.raises(TypeError, match="got list"):
        dcv.combine([evaluate(X, y_real)])
    with pytest.raises(ValueError, match="at least one"):
        dcv.combine()


def test_unlike_score_methods_are_not_ranked_together(X):
    inertia, likelihood = (dcv.evaluate(m, X, n_jobs=1) for m in (KMeans(2), GaussianMixture()))
    assert len(dcv.combine(inertia, inertia).summary()) == 2
    with pytest.raises(ValueError, match="no score in common"):
        dcv.combine(inertia, likelihood)


def test_different_indexes_are_remarked_on(X, y_real):
    frames = pd.DataFrame(X), pd.DataFrame(X).rename(index=str)
    with pytest.warns(UserWarning, match="different indexes"):
        dcv.combine(*(dcv.evaluate(Ridge(), frame, y_real, n_jobs=1) for frame in frames))


def test_rows_in_another_order_are_refused_though_y_is_equal(X):
    y, frame = np.arange(len(X)) // 30, pd.DataFrame(X)
    shuffled = frame.groupby(y).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="same index labels in different orders"):
        dcv.combine(*(dcv.evaluate(Ridge(), rows, y, n_jobs=1) for rows in (frame, shuffled)))
